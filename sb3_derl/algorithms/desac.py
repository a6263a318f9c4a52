"""Decoupled SAC."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import SAC
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule

from sb3_derl.algorithms.policies import NORMED_RELU, extractor_defaults
from sb3_derl.algorithms.replaying import ReplayingAlgorithm
from sb3_derl.common.settings import names_mistakes
from sb3_derl.learning.sac import SACLearner
from sb3_derl.rewards.registry import RewardChoice

_WIDEST_BOUND = 1e18  # the square of a larger number is infinite in float32


class DeSAC(ReplayingAlgorithm):
    """Two SAC learners share one replay. The explorer's bonus is worked out whenever a step is replayed."""

    policy_aliases = SAC.policy_aliases
    main_class = SACLearner

    @names_mistakes
    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule | str = "auto",
        buffer_size: int = 1_000_000,
        learning_starts: int = 100,
        batch_size: int = 128,
        tau: float = 0.02,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] = 8,
        gradient_steps: int = 4,
        action_noise: ActionNoise | None = None,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int = 5,
        ent_coef: str | float = "auto_relative",
        target_update_interval: int = 1,
        target_entropy: str | float = "auto",
        use_sde: bool = False,
        sde_sample_freq: int = -1,
        use_sde_at_warmup: bool = False,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        policy_delay: int = 2,
        intrinsic_reward: RewardChoice | None = "auto",
        intrinsic_reward_kwargs: dict[str, Any] | None = None,
        intrinsic_coef: float | Schedule | str = "auto",
        extrinsic_coef: float | Schedule | str = "auto",
        explorer_class: str | type = "sac",
        explorer_kwargs: dict[str, Any] | None = None,
        divergence: str = "kl",
        explorer_divergence_coef: float = 0.0,
        exploiter_divergence_coef: float = 0.0,
        exploiter_share: float | str = "auto",
        frontier_share: float | str = "auto",
        repeat_prob: float | str = "auto",
        imitation_coef: float = 0.0,
        noise_correlation: float = 0.9,
        normalize_values: bool = True,
        scale_inputs: bool | str = "auto",
    ) -> None:
        super().__init__(locals())

    def _check_spaces(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        if not isinstance(action_space, spaces.Box):
            raise ValueError(f"DeSAC supports only Box actions, not {action_space}. Use DePPO.")
        if max(np.abs(action_space.low).max(), np.abs(action_space.high).max()) > _WIDEST_BOUND:
            raise ValueError(f"SAC spreads its actions between their bounds, so give real ones, unlike {action_space}")
        super()._check_spaces(observation_space, action_space)

    def _policy_defaults(self) -> dict[str, Any]:
        extractor = extractor_defaults(self._policy_choice, self.observation_space, self.policy_kwargs)
        return {"net_arch": [128, 128], "activation_fn": NORMED_RELU, **extractor}
