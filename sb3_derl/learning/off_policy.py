"""What DQN and SAC share: drawing from a replay, every ``train_freq``."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import TrainFrequencyUnit
from torch import nn

from sb3_derl.common.arrays import in_place
from sb3_derl.data.hindsight import ACHIEVED, with_goals
from sb3_derl.data.replay import Replay
from sb3_derl.data.rollout import Rollout
from sb3_derl.data.sampling import Sample, Sampler, Shaping
from sb3_derl.data.transitions import Transitions
from sb3_derl.learning.config import OffPolicyConfig
from sb3_derl.learning.learner import Learner, NetworkT, Task

ConfigT = TypeVar("ConfigT", bound=OffPolicyConfig)
_POPART_EVERY = 8  # gradient steps
_POPART_RATE = 0.03


class OffPolicyLearner(Learner[ConfigT, NetworkT]):
    """The model fills ``replay``, which two learners may share."""

    replay: Replay
    #: An explorer's: says how the bonus joins the replayed rewards.
    shaping: Callable[[], Shaping] | None = None
    _shown_buffer: ReplayBuffer | None = None

    @abstractmethod
    def update(self, gradient_steps: int = 1, batch_size: int = 64) -> None:
        """So many gradient steps, each on a new sample."""

    def sample(self, batch_size: int) -> Sample:
        """Steps with this learner's own n-step returns. The exploiter's include some of any demonstrations."""
        shaping = self.shaping() if self.shaping else None
        config, replay, rng = self.config, self.replay, self.random.rng
        settings = config.n_steps, config.gamma, shaping, self.cuts_returns, config.normalize_values
        if shaping or not replay.demonstrations:
            return Sampler(replay, *settings).draw(batch_size, rng)
        count = min(rng.binomial(batch_size, replay.demonstrations_share), batch_size - 1)
        own = Sampler(replay, *settings).draw(batch_size - count, rng)
        return own.followed_by(Sampler(replay.demonstrations, *settings).draw(count, rng)) if count else own

    @property
    def cuts_returns(self) -> bool:
        """Whether a return ends before an action that was not this learner's greedy one."""
        return False

    def update_value_normalization(self, targets: np.ndarray) -> None:
        if self.n_updates % _POPART_EVERY == 0 and self.normalizes_values:
            self.network.popart.update(targets, _POPART_RATE)

    def restart(self) -> None:
        super().restart()
        self._episodes_observed = 0

    def steps_wanted(self) -> int:
        count, unit = self.config.train_freq
        if unit == TrainFrequencyUnit.STEP:
            return max(count - self.steps_observed, 0)
        if self.algorithm.n_envs > 1:
            raise ValueError("A train_freq in episodes needs a single environment")
        return int(self._episodes_observed < count)

    def observe(self, rollout: Rollout) -> None:
        super().observe(rollout)
        self._episodes_observed += int(rollout.steps.dones.sum())

    def count(self, steps: Transitions) -> None:
        if self.shaping is None and self.replay.relabels:
            # The inputs' scales must fit the relabelled goals too, which may lie far from any that the task sets.
            seen, every_second = steps.observations, slice(self.steps_observed % 2, None, 2)
            steps = replace(steps, observations=with_goals(seen, every_second, seen[ACHIEVED][every_second]))
        super().count(steps)

    def take_due(self) -> dict[str, int] | None:
        super().take_due()
        config = self.config
        gradient_steps = config.gradient_steps
        if gradient_steps < 0:
            gradient_steps = self.steps_observed * self.algorithm.n_envs
        elif config.train_freq.unit == TrainFrequencyUnit.STEP:  # it may have had to wait for an episode's end
            gradient_steps *= max(self.steps_observed // config.train_freq.frequency, 1)
        self.restart()
        if not gradient_steps or self.num_timesteps <= config.learning_starts or not self.replay.is_ready():
            return None
        return {"gradient_steps": gradient_steps, "batch_size": config.batch_size}

    def show_buffer(self) -> None:
        self._adopt_buffer()
        self.algorithm.replay_buffer = self._shown_buffer = self.replay.buffer

    def _adopt_buffer(self) -> None:
        """Use a buffer that a script has assigned to the stock algorithm."""
        if self.algorithm.replay_buffer is not self._shown_buffer:
            self._shown_buffer = self.algorithm.replay_buffer
            self.replay.use(self._shown_buffer)

    def follow(self, num_timesteps: int, progress_remaining: float, logger: Logger) -> None:
        super().follow(num_timesteps, progress_remaining, logger)
        self._adopt_buffer()

    @classmethod
    def build_algorithm(cls, config: ConfigT, policy: str | type[BasePolicy], task: Task) -> BaseAlgorithm:
        algorithm = super().build_algorithm(config, policy, task)
        vars(algorithm)["replay_buffer"] = None
        return algorithm

    @classmethod
    def set_up_arguments(cls, task: Task) -> dict[str, Any]:
        return {"buffer_size": 1, "n_steps": 1, "replay_buffer_class": None, "replay_buffer_kwargs": None}

    def exported_arguments(self) -> dict[str, Any]:
        # SB3 has no n-step returns for a Dict, and HER's buffer would need an environment to load.
        n_steps = 1 if isinstance(self.algorithm.observation_space, spaces.Dict) else self.config.n_steps
        buffer = {"n_steps": n_steps, "replay_buffer_class": None, "replay_buffer_kwargs": None}
        return {**super().exported_arguments(), **buffer}


class TargetNetwork:
    """A network and the copy that follows it."""

    def __init__(self, online: nn.Module, target: nn.Module) -> None:
        self._online: list[th.Tensor] = list(online.parameters())
        self._target: list[th.Tensor] = list(target.parameters())
        self._online_statistics = [buffer for name, buffer in online.named_buffers() if "running_" in name]
        self._target_statistics = [buffer for name, buffer in target.named_buffers() if "running_" in name]

    @th.no_grad()
    def polyak_update(self, tau: float) -> None:
        """``target += tau * (online - target)``. As in SB3, batch norm's statistics are copied."""
        in_place("lerp_", self._target, self._online, tau)
        if self._online_statistics:
            in_place("copy_", self._target_statistics, self._online_statistics)
