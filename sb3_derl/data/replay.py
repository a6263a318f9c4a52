"""A replay of task rewards, kept in one of SB3's buffers, which two learners may share."""

import copy
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer

from sb3_derl.common.arrays import Observations, each, flatten, take
from sb3_derl.common.masks import split_masks
from sb3_derl.data.buffers import is_plain
from sb3_derl.data.hindsight import Hindsight
from sb3_derl.data.priorities import MIN_PRIORITY
from sb3_derl.data.replay_notes import ReplayNotes
from sb3_derl.data.storage_view import StorageView
from sb3_derl.data.transitions import Transitions


class Replay:
    """:param config: an off-policy learner's settings.
    :param model: has the environments and the device.
    :param view: says in what form steps are stored.
    """

    def __init__(self, config: Any, model: BaseAlgorithm, view: StorageView) -> None:
        self._config = config
        self._is_prioritized = getattr(config, "prioritized_replay", False)
        self._model = model
        self.view = view
        self._buffer: Any = None
        self.hindsight = Hindsight(model)
        self._demonstrated: Transitions | None = None
        self._demonstrations: Replay | None = None
        #: By how much the demonstrations' returns beat the exploiter's, from -1 to 1.
        self.demonstrators_lead = 1.0
        self._has_warned = False

    @property
    def buffer(self) -> Any:
        """Made when first needed, which a model loaded only to act never does."""
        if self._buffer is None:
            model, space = self._model, self.view.space
            cls: Any = self._config.replay_buffer_class or (
                DictReplayBuffer if isinstance(space, spaces.Dict) else ReplayBuffer
            )
            kwargs = {"device": model.device, "n_envs": model.n_envs, **self._config.replay_buffer_kwargs}
            if issubclass(cls, HerReplayBuffer):
                kwargs["env"] = model.env
            self.use(cls(self._config.buffer_size, space, model.action_space, **kwargs))
        return self._buffer

    def use(self, buffer: Any) -> None:
        """Go on with this buffer and whatever it holds. ``None`` frees the present one, and an empty one follows."""
        if buffer is None:
            self._buffer = None
            return
        if not isinstance(buffer, ReplayBuffer) or buffer.n_envs != self._model.n_envs:
            raise ValueError(f"replay_buffer must be one of SB3's, for {self._model.n_envs} environments")
        self.check_spaces(buffer.observations, buffer.actions[: buffer.size()])
        if self._is_prioritized and not is_plain(buffer):
            raise ValueError(f"prioritized_replay cannot work with {type(buffer).__name__}, which draws its own steps")
        buffer.device = self._model.device
        self.hold(buffer, self._is_prioritized)

    @property
    def relabels(self) -> bool:
        """Whether goals are relabelled in hindsight: the task has some, and the user has chosen no buffer."""
        is_ours = self._config.replay_buffer_class is None and (self._buffer is None or is_plain(self._buffer))
        return is_ours and self.view.is_for_rewards and self.hindsight.is_possible(self.view.space)

    def set_demonstrations(self, steps: Transitions | None) -> None:
        """These steps of one environment are kept beside the buffer, so that nothing pushes them out."""
        self._demonstrated, self._demonstrations = steps, None

    @property
    def demonstrations(self) -> "Replay | None":
        """A replay of their own, which is made when first needed too."""
        if self._demonstrations is None and (steps := self._demonstrated) is not None:
            space, actions = self.view.space, self._model.action_space
            cls: Any = DictReplayBuffer if isinstance(space, spaces.Dict) else ReplayBuffer
            own = self._demonstrations = copy.copy(self)
            own.set_demonstrations(None)
            own.hold(cls(len(steps.rewards), space, actions, "cpu"))
            own.add(steps, [])
        return self._demonstrations

    def hold(self, buffer: Any, is_prioritized: bool = False) -> None:
        """As :meth:`use`, without its checks."""
        self._buffer = buffer
        self._notes = ReplayNotes(buffer, is_prioritized, self._check_goals)

    def _check_goals(self, rows: np.ndarray) -> None:
        if self.relabels:
            self.hindsight.observe(self._buffer, rows)

    @property
    def demonstrations_share(self) -> float:
        """Of a batch: that of all steps, or more as far as the demonstrator beats the exploiter. At most a half."""
        count = 0 if self._demonstrated is None else len(self._demonstrated.rewards)
        share = count / (count + self.buffer.size() * self.buffer.n_envs)
        return min(max(share, self.demonstrators_lead / 2), 1 / 2)

    def check_spaces(self, observations: Observations, actions: np.ndarray) -> None:
        space: Any = self.view.space
        wanted = each(lambda part: part.shape or (1,), dict(space) if isinstance(space, spaces.Dict) else space)
        if (shapes := each(lambda array: array.shape[2:], observations)) != wanted:
            raise ValueError(f"The replay buffer holds observations of shape {shapes}, not {wanted}")
        own = self._model.action_space
        if isinstance(own, spaces.Discrete):
            fits = actions.dtype.kind in "iu" and actions.shape[2:] == (1,) and actions.max(initial=0) < own.n
        else:
            fits = actions.dtype.kind == "f" and actions.shape[2:] == (spaces.flatdim(own),)
        if not fits:
            raise ValueError(f"The replay buffer holds actions of another space than {own}")

    def is_ready(self) -> bool:
        """Whether there are steps to draw."""
        buffer = self.buffer
        if not isinstance(buffer, HerReplayBuffer):
            return buffer.size() > 0
        has_episodes = bool(buffer.ep_length[: buffer.size()].any())
        if not has_episodes and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                "HER draws from whole episodes, and none has ended, so nothing is learned yet. Give the environment a "
                "time limit, and set learning_starts above it.",
                stacklevel=2,
            )
        return has_episodes

    def current_notes(self) -> ReplayNotes:
        """Up to date with whatever a user has done to the buffer."""
        buffer = self.buffer
        if isinstance(buffer, HerReplayBuffer):
            buffer.env = self._model.env
        self._notes.catch_up()
        return self._notes

    def add(self, steps: Transitions, infos: list[Any], **extras: np.ndarray) -> None:
        """Add steps whose actions are as the environment received them."""
        mask_table = self.current_notes().mask_table
        space = self._buffer.action_space
        if isinstance(space, spaces.Box):
            scaled = 2 * (steps.actions - space.low) / np.maximum(space.high - space.low, 1e-30) - 1
            steps = replace(steps, actions=scaled)
        (before, masks), (after, next_masks) = split_masks(steps.observations), split_masks(steps.next_observations)
        if masks is not None and next_masks is not None:
            steps = replace(steps, observations=before, next_observations=after)
            extras.update(masks=masks, next_masks=next_masks)
            if mask_table is not None:
                mask_table.add(flatten(after), flatten(next_masks))
        self.write(steps, infos, extras)

    def write(self, steps: Transitions, infos: list[Any], extras: dict[str, np.ndarray]) -> None:
        """Add steps that are in the buffer's own form."""
        buffer, total = self._buffer, len(steps.rewards)
        keep = slice(-buffer.buffer_size, None)
        positions = ((buffer.pos + np.arange(total)) % buffer.buffer_size)[keep]
        dones = steps.dones

        def write(target: np.ndarray, source: np.ndarray) -> None:
            target[positions] = source[keep].reshape(len(positions), *target.shape[1:])

        if not is_plain(buffer):
            for step, own in enumerate(infos):
                own = [{**i, "TimeLimit.truncated": cut} for i, cut in zip(own, steps.truncated[step], strict=True)]
                fields = (steps.observations, steps.next_observations, steps.actions, steps.rewards, dones)
                buffer.add(*(take(field, step) for field in fields), own)
        else:
            each(write, buffer.observations, steps.observations)
            each(write, buffer.next_observations, steps.next_observations)
            write(buffer.actions, steps.actions)
            write(buffer.rewards, steps.rewards)
            write(buffer.dones, dones)
            write(buffer.timeouts, steps.truncated & buffer.handle_timeout_termination)
            buffer.full |= buffer.pos + total >= buffer.buffer_size
            buffer.pos = (buffer.pos + total) % buffer.buffer_size
        write(self._notes.ends, dones)
        self._notes.add(positions, {name: values[keep] for name, values in extras.items()})

    def forget(self) -> None:
        """The task has changed, so draw only the steps to come. The buffer keeps the others."""
        notes = self.current_notes()
        notes.n_current = 1
        if notes.priorities:
            notes.priorities.set(np.arange(self._buffer.size() * self._buffer.n_envs), MIN_PRIORITY)

    def cut(self) -> None:
        """End the episodes in progress as a time limit would, so that no return runs on into what follows."""
        if self._buffer is None or not self._buffer.size():
            return
        self._notes.catch_up()
        buffer, last = self._buffer, self._buffer.pos - 1
        if isinstance(buffer, HerReplayBuffer):
            with warnings.catch_warnings(action="ignore"):
                buffer.truncate_last_trajectory()
        buffer.timeouts[last, buffer.dones[last] == 0] = 1
        buffer.dones[last] = self._notes.ends[last] = True
