"""What learners that draw from a replay share."""

from abc import abstractmethod
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import TrainFrequencyUnit

from sb3_derl.data.replay import Replay, Sample
from sb3_derl.learning.learner import Learner, Rollout
from sb3_derl.learning.settings import OffPolicySettings


class OffPolicy(OffPolicySettings, Learner, OffPolicyAlgorithm):  # type: ignore[misc]
    """Trains every ``train_freq``. The model fills ``replay``, which two learners may share."""

    replay: Replay

    def _stock_arguments(self) -> dict[str, Any]:
        """SB3's set-up gets the smallest buffer, which is never used."""
        cls = DictReplayBuffer if isinstance(self._model.observation_space, spaces.Dict) else ReplayBuffer
        small = {"buffer_size": 1, "n_steps": 1, "replay_buffer_class": cls, "replay_buffer_kwargs": None}
        return {**super()._stock_arguments(), **small, "optimize_memory_usage": False}

    def _exported_arguments(self) -> dict[str, Any]:
        n_steps = 1 if isinstance(self.observation_space, spaces.Dict) else self.n_steps  # SB3 has no others there
        own = {"buffer_size": self.buffer_size, "n_steps": n_steps, "replay_buffer_class": None}
        return {**self._stock_arguments(), **own}

    @property
    def replay_buffer(self) -> Any:
        return self.replay.buffer if self._scratch is None else None

    @replay_buffer.setter
    def replay_buffer(self, buffer: Any) -> None:
        if self._scratch is None:
            self.replay.use(buffer)

    def restart(self) -> None:
        self._steps = self._episodes = 0

    def steps_wanted(self) -> int:
        count, unit = self.train_freq
        if unit == TrainFrequencyUnit.STEP:
            return max(count - self._steps, 0)
        if self.n_envs > 1:
            raise ValueError("A train_freq in episodes needs a single environment")
        return int(self._episodes < count)

    def observe(self, rollout: Rollout) -> None:
        self._steps += len(rollout.log_probs)
        self._episodes += int(rollout.steps.dones.sum())

    def _update(self) -> None:
        gradient_steps = self.gradient_steps if self.gradient_steps >= 0 else self._steps * self.n_envs
        self.restart()
        if self.num_timesteps > self.learning_starts:
            for _ in range(gradient_steps):
                self._step(self.replay.sample(self.batch_size, self.n_steps, self.gamma, self.random.rng))
                self._n_updates += 1

    @abstractmethod
    def _step(self, sample: Sample) -> None:
        """One gradient step."""
