"""A replay of task rewards, kept in one of SB3's buffers, which two learners may share."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xxhash
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer

from sb3_derl.common.arrays import Observations, as_array, each, flatten, leaves, take
from sb3_derl.common.masks import split_masks, with_masks
from sb3_derl.common.overrides import assigned_methods
from sb3_derl.data.buffers import at, chains, discounted, samples_as_in_sb3, transitions_at, transitions_in, with_rows
from sb3_derl.data.mask_table import MaskTable
from sb3_derl.data.priorities import Priorities
from sb3_derl.data.storage_view import StorageView
from sb3_derl.data.transitions import Transitions

_PLAIN = (ReplayBuffer, DictReplayBuffer)


class Shaping(NamedTuple):
    """An explorer's reward is ``extrinsic * reward + intrinsic * (bonus - centre)``.

    :param recompute: gives the present bonus of replayed steps, from those steps and what was kept beside them.
    """

    recompute: Callable[[Transitions, np.ndarray | None], np.ndarray] | None
    intrinsic: float
    extrinsic: float
    centre: float


class Sample(NamedTuple):
    """A return covers n steps, or fewer at the end of an episode or of the data. Box actions run from -1 to 1.

    :param rows: where the steps lie in the buffer, if that is known.
    :param last_discounts: for the value of ``last_observations``. It is 0 after termination.
    :param weights: 1, or 0 for a step that has no valid target.
    """

    rows: np.ndarray | None
    observations: Observations
    actions: np.ndarray
    returns: np.ndarray
    last_observations: Observations
    last_discounts: np.ndarray
    weights: np.ndarray


class Replay:
    """From SB3's plain buffers it draws n-step returns itself, by priority if asked. Any other class draws its own.

    A user may add to the buffer, or reset it, at any time.

    :param model: has the environments and the device.
    """

    def __init__(
        self,
        size: int,
        buffer_class: type[ReplayBuffer] | None,
        buffer_kwargs: dict[str, Any],
        is_prioritized: bool,
        model: BaseAlgorithm,
        view: StorageView,
    ) -> None:
        self._size = size
        self._buffer_class = buffer_class
        self._buffer_kwargs = buffer_kwargs
        self._is_prioritized = is_prioritized
        self._model = model
        self._view = view
        self._buffer: Any = None
        self._has_warned = False
        self.priorities: Priorities | None = None

    @property
    def buffer(self) -> Any:
        """Made when first needed, which a model loaded only to act never does."""
        if self._buffer is None:
            model, space = self._model, self._view.space
            cls = self._buffer_class or (DictReplayBuffer if isinstance(space, spaces.Dict) else ReplayBuffer)
            kwargs = {"device": model.device, "n_envs": model.n_envs, **self._buffer_kwargs}
            if issubclass(cls, HerReplayBuffer):
                kwargs["env"] = model.env
            self.use(cls(self._size, space, model.action_space, **kwargs))
        return self._buffer

    def use(self, buffer: Any) -> None:
        """Go on with this buffer and whatever it holds. ``None`` frees the present one, and an empty one follows."""
        if buffer is None:
            self._buffer = None
            return
        if not isinstance(buffer, ReplayBuffer) or buffer.n_envs != self._model.n_envs:
            raise ValueError(f"replay_buffer must be one of SB3's, for {self._model.n_envs} environments")
        self._check_spaces(buffer.observations, buffer.actions[: buffer.size()])
        if self._is_prioritized and not _is_plain(buffer):
            raise ValueError(f"prioritized_replay cannot work with {type(buffer).__name__}, which draws its own steps")
        buffer.device = self._model.device
        self._buffer = buffer
        self._clear()

    def _clear(self) -> None:
        self._ends = np.zeros(self._buffer.dones.shape, bool)  # the next row does not follow on from this one
        self._extras: dict[str, np.ndarray] = {}
        self._mask_table: MaskTable | None = None
        self.priorities = Priorities(self._ends.size) if self._is_prioritized else None
        self._seen = (0, False)
        self._checksum = 0

    def _check_spaces(self, observations: Observations, actions: np.ndarray) -> None:
        space: Any = self._view.space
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

    def _ends_checksum(self) -> int:
        """Of the first row and the newest that we know of. Either changes if the buffer is reset and filled again."""
        buffer, rows = self._buffer, [0, self._seen[0] - 1]
        arrays = (*leaves(buffer.observations), buffer.actions, buffer.rewards)
        return xxhash.xxh3_64_intdigest(b"".join(array[rows].tobytes() for array in arrays))

    def _catch_up(self) -> None:
        """Take in what a user has added. Each such step leads on to the next only if their observations say so."""
        buffer = self.buffer
        has_wrapped = buffer.full and (not self._seen[1] or buffer.pos < self._seen[0] or not self._seen[0])
        was_rewritten = self._seen != (0, False) and not has_wrapped and self._checksum != self._ends_checksum()
        if was_rewritten or self._seen[1] > buffer.full or (not buffer.full and buffer.pos < self._seen[0]):
            self._clear()
        if self._seen == (buffer.pos, buffer.full):
            return
        start = self._seen[0]
        count = buffer.size() if buffer.full > self._seen[1] and buffer.pos >= start else buffer.pos - start
        positions = (start + np.arange(count if count >= 0 else count + buffer.buffer_size)) % buffer.buffer_size
        self._ends[start - 1] = True
        self._ends[positions] = buffer.dones[positions] > 0
        if _is_plain(buffer):
            for after, before in zip(leaves(buffer.next_observations), leaves(buffer.observations), strict=True):
                differs = after[positions] != before[(positions + 1) % buffer.buffer_size]
                self._ends[positions] |= differs.any(axis=tuple(range(2, differs.ndim)))
        self._ends[buffer.pos - 1] = True
        self._note(positions, dict.fromkeys(self._extras, 1))

    def _note(self, positions: np.ndarray, extras: dict[str, Any]) -> None:
        buffer = self._buffer
        for name, values in extras.items():
            if name not in self._extras:
                self._extras[name] = np.empty((*self._ends.shape, *values.shape[2:]), values.dtype)
                self._extras[name][: buffer.size()] = 1
            self._extras[name][positions] = values
        if self.priorities:
            rows = (positions[:, None] * buffer.n_envs + np.arange(buffer.n_envs)).ravel()
            self.priorities.set(rows, self.priorities.highest)
        self._seen = buffer.pos, buffer.full
        self._checksum = self._ends_checksum()

    def extra(self, name: str, rows: np.ndarray) -> np.ndarray | None:
        """What was added beside these steps. It is 1 for those that came without it."""
        return at(self._extras[name], rows) if name in self._extras else None

    def add(self, steps: Transitions, infos: list[Any], **extras: np.ndarray) -> None:
        """Add steps whose actions are as the environment received them."""
        self._catch_up()
        space = self._buffer.action_space
        if isinstance(space, spaces.Box):
            scaled = 2 * (steps.actions - space.low) / np.maximum(space.high - space.low, 1e-30) - 1
            steps = replace(steps, actions=scaled)
        (before, masks), (after, next_masks) = split_masks(steps.observations), split_masks(steps.next_observations)
        if masks is not None and next_masks is not None:
            steps = replace(steps, observations=before, next_observations=after)
            extras.update(masks=masks, next_masks=next_masks)
            if self._mask_table is not None:
                self._mask_table.add(flatten(after), flatten(next_masks))
        self._write(steps, infos, extras)

    def _write(self, steps: Transitions, infos: list[Any], extras: dict[str, np.ndarray]) -> None:
        buffer, total = self._buffer, len(steps.rewards)
        keep = slice(-buffer.buffer_size, None)
        positions = ((buffer.pos + np.arange(total)) % buffer.buffer_size)[keep]
        dones = steps.dones

        def write(target: np.ndarray, source: np.ndarray) -> None:
            target[positions] = source[keep].reshape(len(positions), *target.shape[1:])

        if not _is_plain(buffer):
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
        write(self._ends, dones)
        self._note(positions, {**dict.fromkeys(self._extras, 1), **{k: v[keep] for k, v in extras.items()}})

    def cut(self) -> None:
        """End the episodes in progress as a time limit would, so that no return runs on into what follows."""
        if self._buffer is None or not self._buffer.size():
            return
        self._catch_up()
        buffer, last = self._buffer, self._buffer.pos - 1
        if isinstance(buffer, HerReplayBuffer):
            with warnings.catch_warnings(action="ignore"):
                buffer.truncate_last_trajectory()
        buffer.timeouts[last, buffer.dones[last] == 0] = 1
        buffer.dones[last] = self._ends[last] = True

    def sample(
        self,
        batch_size: int,
        n_steps: int,
        gamma: float,
        rng: np.random.Generator,
        shaping: Shaping | None = None,
        cuts: bool = False,
    ) -> Sample:
        """With ``shaping`` the returns are an explorer's, and the steps are drawn without priorities.

        With ``cuts``, a return ends before any later step whose extra ``is_greedy`` is false.
        """
        self._catch_up()
        buffer = self._buffer
        if _is_plain(buffer):
            if not buffer.size():
                raise ValueError("The replay buffer is empty")
            if self.priorities and shaping is None:
                rows = self.priorities.draw(batch_size, rng)
            else:
                rows = rng.integers(buffer.size() * buffer.n_envs, size=batch_size)
            return self._from_rows(rows, n_steps, gamma, shaping, cuts)
        if isinstance(buffer, HerReplayBuffer):
            buffer.env = self._model.env
        # The steps come raw, as a reward needs them, and are normalised here.
        if _samples_as_in_sb3(buffer):
            return self._from_batch(*with_rows(buffer, partial(buffer.sample, batch_size)), gamma, shaping)
        return self._from_batch(buffer.sample(batch_size, env=None), None, gamma, shaping)

    def _from_rows(self, rows: np.ndarray, n_steps: int, gamma: float, shaping: Shaping | None, cuts: bool) -> Sample:
        buffer, view = self._buffer, self._view
        ahead, counted = chains(buffer, rows, n_steps, self._ends)
        if cuts and "is_greedy" in self._extras:
            counted[:, 1:] &= np.logical_and.accumulate(self._extras["is_greedy"].take(ahead[:, 1:]), axis=1)
        lengths = counted.sum(axis=1)
        last = ahead[np.arange(len(rows)), lengths - 1]
        weights = np.ones(len(rows), np.float32)
        if "masks" in self._extras:
            # After a time limit the legal actions are unknown, so such a return stops one step sooner.
            is_cut = (buffer.dones.take(last) * buffer.timeouts.take(last)) > 0
            weights[is_cut & (lengths == 1)] = 0
            lengths = np.maximum(lengths - is_cut, 1)
            counted = np.arange(n_steps) < lengths[:, None]
            last = ahead[np.arange(len(rows)), lengths - 1]

        powers = np.float32(gamma) ** np.arange(n_steps + 1, dtype=np.float32)
        returns = (view.normalize_reward(buffer.rewards.take(ahead)) * counted) @ powers[:-1]
        if shaping:
            bonuses = discounted(partial(self._bonus_at, shaping), ahead, counted, powers[:-1])
            returns = shaping.extrinsic * returns + shaping.intrinsic * bonuses
        goes_on = buffer.dones.take(last) == buffer.timeouts.take(last)
        return Sample(
            rows=rows,
            observations=with_masks(view.normalize_obs(at(buffer.observations, rows)), self.extra("masks", rows)),
            actions=at(buffer.actions, rows),
            returns=returns,
            last_observations=with_masks(
                view.normalize_obs(at(buffer.next_observations, last)), self.extra("next_masks", last)
            ),
            last_discounts=powers[lengths] * goes_on * weights,
            weights=weights,
        )

    def _from_batch(self, batch: Any, rows: np.ndarray | None, gamma: float, shaping: Shaping | None) -> Sample:
        buffer, view = self._buffer, self._view
        before, after = (each(as_array, tensors) for tensors in (batch.observations, batch.next_observations))
        returns = view.normalize_reward(as_array(batch.rewards).ravel())
        discounts = gamma if batch.discounts is None else as_array(batch.discounts).ravel()
        discounts = discounts * (1 - as_array(batch.dones).ravel())

        masks = next_masks = None
        if rows is not None:
            n_steps = vars(buffer).get("n_steps", 1)
            ahead, counted = chains(buffer, rows, n_steps, self._ends)
            masks = self.extra("masks", rows)
            next_masks = self.extra("next_masks", ahead[np.arange(len(rows)), counted.sum(axis=1) - 1])
        elif "masks" in self._extras:
            next_masks = self._masks_of(after)
        weights = np.ones(len(returns), np.float32)
        if next_masks is not None:
            weights[~next_masks.any(axis=1) & (discounts > 0)] = 0

        if shaping and rows is not None:
            powers = np.float32(gamma) ** np.arange(n_steps, dtype=np.float32)
            bonuses = discounted(partial(self._bonus_at, shaping), ahead, counted, powers)
            returns = shaping.extrinsic * returns + shaping.intrinsic * bonuses
        elif shaping:
            returns = shaping.extrinsic * returns + shaping.intrinsic * self._bonus_in(shaping, batch)
        before, after = with_masks(view.normalize_obs(before), masks), with_masks(view.normalize_obs(after), next_masks)
        return Sample(rows, before, as_array(batch.actions), returns, after, np.float32(discounts) * weights, weights)

    def _masks_of(self, observations: Observations) -> np.ndarray:
        if self._mask_table is None:
            size = self._buffer.size()
            self._mask_table = MaskTable(self._ends.size, self._extras["next_masks"].shape[-1])
            own = take(self._buffer.next_observations, slice(size))
            self._mask_table.add(flatten(own), flatten(self._extras["next_masks"][:size]))
        return self._mask_table.look_up(observations)

    def _bonus_at(self, shaping: Shaping, rows: np.ndarray) -> np.ndarray:
        if shaping.recompute is None:
            return np.zeros(len(rows), np.float32)
        if not self._view.is_for_rewards:  # the replay lacks what the reward sees, and so has the bonus itself
            stored = self.extra("bonus", rows)
            return np.zeros(len(rows), np.float32) if stored is None else stored - shaping.centre
        return shaping.recompute(transitions_at(self._buffer, rows), self.extra("kept", rows)) - shaping.centre

    def _bonus_in(self, shaping: Shaping, batch: Any) -> np.ndarray:
        """Nothing is known of these steps' episodes, so each counts as new to its own."""
        if shaping.recompute is None:
            return np.zeros(len(batch.rewards), np.float32)
        if not self._view.is_for_rewards:
            name = type(self._buffer).__name__
            raise ValueError(f"{name} draws its own steps, so VecNormalize must be outside any frame stack")
        return shaping.recompute(transitions_in(self._buffer, batch), None) - shaping.centre

    def state(self) -> dict[str, Any]:
        """The steps, oldest first, as the fields of :class:`Transitions`. A buffer of another class is kept whole."""
        self._catch_up()
        buffer = self._buffer
        if not _is_plain(buffer):
            return {"buffer": buffer, "extras": self._extras}
        order = np.roll(np.arange(buffer.size()), -buffer.pos) if buffer.full else slice(buffer.pos)
        terminated = buffer.dones[order] > buffer.timeouts[order]
        priorities = self.priorities.priorities[: self._ends.size] if self.priorities else np.ones(self._ends.size)
        return {
            "observations": take(buffer.observations, order),
            "actions": buffer.actions[order],
            "next_observations": take(buffer.next_observations, order),
            "rewards": buffer.rewards[order],
            "terminated": terminated,
            "truncated": self._ends[order] & ~terminated,
            "priorities": priorities.reshape(self._ends.shape)[order],
            "extras": take(self._extras, order),
        }

    def load(self, state: dict[str, Any]) -> None:
        """Replace the steps with those of :meth:`state`, which may come from another number of environments."""
        if "buffer" in state:
            self.use(state["buffer"])
            self._catch_up()
            self._extras = state["extras"]
            return
        fields = {name: state[name] for name in (*Transitions.__dataclass_fields__, "priorities")}
        fields["extras"] = state.get("extras", {})
        self._check_spaces(fields["observations"], fields["actions"])
        self._buffer, n_envs = None, self._model.n_envs
        buffer = self.buffer
        if not fields["rewards"].size:
            return
        if fields["rewards"].shape[1] != n_envs:
            fields = _regrouped(fields, n_envs)
        priorities, extras = fields.pop("priorities")[-buffer.buffer_size :], fields.pop("extras")
        self._write(Transitions(**fields), [[{}] * n_envs] * len(fields["rewards"]), extras)
        if self.priorities:
            positions = (buffer.pos - len(priorities) + np.arange(len(priorities))) % buffer.buffer_size
            self.priorities.set((positions[:, None] * n_envs + np.arange(n_envs)).ravel(), priorities.ravel())
            self.priorities.highest = max(float(priorities.max()), 1.0)


def _samples_as_in_sb3(buffer: ReplayBuffer) -> bool:
    return samples_as_in_sb3(buffer) and not assigned_methods(buffer)


def _is_plain(buffer: ReplayBuffer) -> bool:
    return type(buffer) in _PLAIN and not buffer.optimize_memory_usage and not vars(buffer).keys() & {"add", "sample"}


def _regrouped(fields: dict[str, Any], n_envs: int) -> dict[str, Any]:
    """Lay the environments' histories end to end, and cut that into ``n_envs`` columns."""
    length, old_envs = fields["rewards"].shape
    new_length = -(-length * old_envs // n_envs)
    places = np.arange(new_length * n_envs).reshape(n_envs, new_length).T % (length * old_envs)  # repeats pad the end
    fields = {name: take(field, (places % length, places // length)) for name, field in fields.items()}
    fields["truncated"] |= (places % length == length - 1) & ~fields["terminated"]
    return fields
