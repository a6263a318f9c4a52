"""What learners that draw from a replay share."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import TrainFrequencyUnit
from torch.optim.swa_utils import get_ema_multi_avg_fn

from sb3_derl.data.replay import Bonus, Replay, Sample
from sb3_derl.learning.learner import Learner, Rollout
from sb3_derl.learning.settings import OffPolicySettings


class OffPolicy(OffPolicySettings, Learner, OffPolicyAlgorithm):  # type: ignore[misc]
    """Trains every ``train_freq``. The model fills ``replay``, which two learners may share."""

    replay: Replay
    #: An explorer's: gives the bonus of replayed rows, its weight, and that of the task reward.
    shaping: Callable[[], tuple[Bonus | None, float, float]] | None = None

    def _stock_arguments(self) -> dict[str, Any]:
        """SB3's set-up gets the smallest buffer, which is never used."""
        cls = DictReplayBuffer if isinstance(self._model.observation_space, spaces.Dict) else ReplayBuffer
        small = {"buffer_size": 1, "n_steps": 1, "replay_buffer_class": cls, "replay_buffer_kwargs": None}
        return {**super()._stock_arguments(), **small, "optimize_memory_usage": False}

    def _exported_arguments(self) -> dict[str, Any]:
        n_steps = 1 if isinstance(self.observation_space, spaces.Dict) else self.n_steps  # SB3 has no others there
        own = {
            "buffer_size": self.buffer_size,
            "n_steps": n_steps,
            "replay_buffer_class": None,
        }  # HER would need an env
        return {**self._stock_arguments(), **own}

    @property
    def replay_buffer(self) -> Any:
        return self.replay.buffer if self._scratch is None else None

    @replay_buffer.setter
    def replay_buffer(self, buffer: Any) -> None:
        if self._scratch is None:
            self.replay.use(buffer)

    def restart(self) -> None:
        super().restart()
        self._episodes = 0

    def steps_wanted(self) -> int:
        count, unit = self.train_freq
        if unit == TrainFrequencyUnit.STEP:
            return max(count - self._steps, 0)
        if self.n_envs > 1:
            raise ValueError("A train_freq in episodes needs a single environment")
        return int(self._episodes < count)

    def observe(self, rollout: Rollout) -> None:
        super().observe(rollout)
        self._episodes += int(rollout.steps.dones.sum())

    def take_due(self) -> int:
        """The gradient steps that are due. The wait for the next ones starts now."""
        gradient_steps = self.gradient_steps if self.gradient_steps >= 0 else self._steps * self.n_envs
        self.restart()
        return gradient_steps if self.num_timesteps > self.learning_starts and len(self.replay) else 0

    def update(self) -> None:
        if gradient_steps := self.take_due():
            self.train(gradient_steps, self.batch_size)

    def train(self, gradient_steps: int, batch_size: int = 64) -> None:
        self._due = gradient_steps, batch_size
        super().update()

    def _update(self) -> None:
        gradient_steps, batch_size = self._due
        bonus, intrinsic_coef, extrinsic_coef = self.shaping() if self.shaping else (None, 0.0, 1.0)
        for _ in range(gradient_steps):
            sample = self.replay.sample(batch_size, self.n_steps, self.gamma, self.random.rng, bonus, self._is_explorer)
            self._step(sample, extrinsic_coef * sample.returns + intrinsic_coef * sample.bonus_returns)
            self._n_updates += 1

    @abstractmethod
    def _step(self, sample: Sample, returns: np.ndarray) -> None:
        """One gradient step, on this learner's own ``returns``."""


def follow_softly(targets: list[Any], sources: list[Any], tau: float) -> None:
    """``target += tau * (source - target)``."""
    if targets:
        get_ema_multi_avg_fn(1 - tau)(targets, sources, None)
