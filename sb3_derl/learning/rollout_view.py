"""An on-policy learner's rollout as SB3's ``rollout_buffer``, for callbacks that read or edit it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import DictRolloutBuffer, RolloutBuffer

from sb3_derl.common.arrays import each, leaves, take
from sb3_derl.common.masks import split_masks
from sb3_derl.common.returns import Targets
from sb3_derl.learning.learner import Rollout

_READ_ONLY = ("observations", "actions", "log_probs", "values", "episode_starts")


def _task(array: np.ndarray) -> np.ndarray:
    """Of rewards, values or returns with a column for each value head, the task's."""
    return array[..., 0] if array.ndim > 2 else array


class RolloutView:
    """It exists only once someone has asked for it. As in SB3, edits count if they are to the rewards before the
    advantages are computed, or to the advantages or the returns after that.

    :param targets_of: gives the learner's targets for a whole rollout.
    """

    def __init__(self, learner: Any, targets_of: Callable[[Rollout], Targets]) -> None:
        self._learner, self._targets_of = learner, targets_of
        cls = DictRolloutBuffer if isinstance(learner.observation_space, spaces.Dict) else RolloutBuffer
        self.buffer: Any = cls(
            1, learner.observation_space, learner.action_space, learner.device, n_envs=learner.n_envs
        )
        self.buffer.compute_returns_and_advantage = self.compute  # type: ignore[method-assign]
        self.begin(np.ones(learner.n_envs, bool))

    def begin(self, starts: np.ndarray) -> None:
        learner, buffer = self._learner, self.buffer
        buffer.buffer_size, buffer.gamma, buffer.gae_lambda = learner.n_steps, learner.gamma, learner.gae_lambda
        buffer.reset()
        self._starts, self._shown = starts, dict[str, Any]()
        self._rollout: Rollout | None = None

    def add(self, rollout: Rollout) -> None:
        learner, buffer, steps = self._learner, self.buffer, rollout.steps
        first = buffer.pos
        for step in range(min(len(rollout.log_probs), buffer.buffer_size - first)):
            observations, rewards = take(steps.observations, step), _task(steps.rewards)[step].copy()
            if (cut := steps.truncated[step]).any():
                rewards[cut] += learner.gamma * learner.values(take(steps.next_observations, (step, cut)))[:, 0]
            values, log_probs = map(th.from_numpy, (learner.values(observations)[:, 0], rollout.log_probs[step]))
            buffer.add(
                each(np.copy, split_masks(observations)[0]),
                steps.actions[step],
                rewards,
                self._starts,
                values,
                log_probs,
            )
            self._starts = steps.dones[step]
        for name in (*_READ_ONLY, "rewards"):
            shown = self._shown.setdefault(name, each(np.zeros_like, getattr(buffer, name)))
            each(
                lambda old, new: np.copyto(old[first : buffer.pos], new[first : buffer.pos]),
                shown,
                getattr(buffer, name),
            )

    def finish(self, rollout: Rollout) -> None:
        """The rollout is whole."""
        if self._rollout is None:
            self._rollout = rollout
            self.compute()

    def compute(self, *_: Any, **__: Any) -> None:
        """Work out the learner's own advantages and returns, from the rewards as they now stand in the buffer."""
        if self._rollout is None:
            raise ValueError("The advantages can be computed only once the rollout is whole, in _on_rollout_end")
        rewards = self._rollout.steps.rewards.copy()
        _task(rewards)[:] += self.buffer.rewards - self._shown["rewards"]
        self.edited = replace(self._rollout, steps=replace(self._rollout.steps, rewards=rewards))
        targets = self._targets_of(self.edited)
        self._shown.update(advantages=targets.advantages, returns=_task(targets.returns))
        self.buffer.advantages, self.buffer.returns = self._shown["advantages"].copy(), self._shown["returns"].copy()

    def _now(self, name: str) -> Any:
        """``buffer.get`` lays most arrays out environment by environment."""

        def by_step(now: np.ndarray, shown: np.ndarray) -> np.ndarray:
            if self.buffer.generator_ready and name != "episode_starts":
                now = now.reshape(shown.shape[1], shown.shape[0], -1).swapaxes(0, 1)
            return np.reshape(now, shown.shape)

        return each(by_step, getattr(self.buffer, name), self._shown[name])

    def apply(self, targets: Targets) -> None:
        """Put the buffer's advantages and returns into ``targets``, if they were edited."""
        for name in _READ_ONLY:
            if not all(leaves(each(np.array_equal, self._now(name), self._shown[name]))):
                raise ValueError(
                    f"rollout_buffer.{name} was edited, which would not reach the learners. Edit rewards, advantages "
                    "or returns, or change the steps in an environment wrapper."
                )
        for name, own in [("advantages", targets.advantages), ("returns", _task(targets.returns))]:
            if not np.array_equal(now := self._now(name), self._shown[name]):
                own[:] = now
