"""What the callback and the wrapper share: the change that a bonus makes to the rewards of a VecEnv."""

from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv

from sb3_derl.common.arrays import Observations
from sb3_derl.data.recorder import Recorder, raw_observation_space
from sb3_derl.rewards.registry import RewardChoice
from sb3_derl.rewards.runner import RewardRunner


class Shaper:
    """Records the steps of ``env``, and turns them into what must be added to their rewards."""

    recorder: Recorder

    def __init__(
        self,
        env: VecEnv,
        reward: RewardChoice,
        kwargs: dict[str, Any] | None,
        gamma: float,
        device: th.device | str,
        seed: int | None,
    ) -> None:
        self._env = env
        space = raw_observation_space(env)
        self.runner = RewardRunner(reward, kwargs, space, env.action_space, env.num_envs, gamma, device, seed)
        self._intrinsic_coef = 0.0
        self.last_observations: Observations = None

    def start(self, observations: Observations, timestep: int) -> None:
        self.recorder = Recorder(self._env, observations, timestep)

    def changes(self, intrinsic_coef: float, extrinsic_coef: float) -> tuple[np.ndarray, np.ndarray]:
        """What to add for the recorded steps: to the rewards that the agent got, and to the raw ones."""
        seen, raw = self.recorder.take()
        self._intrinsic_coef = intrinsic_coef
        bonus = intrinsic_coef * self.runner.bonus(raw)
        return bonus + (extrinsic_coef - 1) * seen.rewards, bonus + (extrinsic_coef - 1) * raw.rewards

    def change_stored_reward(self, raw_change: np.ndarray) -> None:
        """Under ``VecNormalize``, a replay buffer stores the raw reward rather than the one returned."""
        normalizer = self.recorder.normalizer
        if normalizer is not None:
            normalizer.old_reward = normalizer.old_reward + raw_change

    def record(self, logger: Logger) -> None:
        self.runner.record(logger, self._intrinsic_coef)
