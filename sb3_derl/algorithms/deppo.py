"""Decoupled PPO."""

from typing import Any

import torch as th
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule

from sb3_derl.algorithms.decoupled import DecoupledAlgorithm
from sb3_derl.algorithms.policies import ACTOR_CRITIC_POLICIES, actor_critic_defaults
from sb3_derl.common.settings import names_mistakes
from sb3_derl.learning.ppo import PPOLearner
from sb3_derl.rewards.registry import RewardChoice


class DePPO(DecoupledAlgorithm):
    """A PPO exploiter learns from the explorer's steps.

    :param correction: as for DeA2C, with PPO's ratio taken against the exploiter before the update.
        ``None`` is the paper's method: the ratio is taken against the policy that acted, and nothing is weighted.
    """

    policy_aliases = ACTOR_CRITIC_POLICIES
    main_class = PPOLearner

    @names_mistakes
    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule | str = "auto",
        n_steps: int = 128,
        batch_size: int = 256,
        n_epochs: int = 4,
        gamma: float = 0.99,
        gae_lambda: float = 0.95,
        clip_range: float | Schedule = 0.2,
        clip_range_vf: float | Schedule | None = None,
        normalize_advantage: bool = True,
        ent_coef: float = 0.01,
        vf_coef: float = 0.5,
        max_grad_norm: float = 0.5,
        use_sde: bool = False,
        sde_sample_freq: int = -1,
        rollout_buffer_class: type[RolloutBuffer] | None = None,
        rollout_buffer_kwargs: dict[str, Any] | None = None,
        target_kl: float | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        correction: str | None = "auto",
        intrinsic_reward: RewardChoice | None = "auto",
        intrinsic_reward_kwargs: dict[str, Any] | None = None,
        intrinsic_coef: float | Schedule | str = "auto",
        extrinsic_coef: float | Schedule | str = "auto",
        explorer_class: str | type = "auto",
        explorer_kwargs: dict[str, Any] | None = None,
        divergence: str = "kl",
        explorer_divergence_coef: float = 0.0,
        exploiter_divergence_coef: float = 0.0,
        exploiter_share: float | str = "auto",
        frontier_share: float | str = "auto",
        repeat_prob: float | str = "auto",
        imitation_coef: float = 1.0,
        use_masking: bool = False,
        noise_correlation: float = 0.0,
        normalize_values: bool = True,
        scale_inputs: bool | str = "auto",
    ) -> None:
        super().__init__(locals())

    def _policy_defaults(self) -> dict[str, Any]:
        return actor_critic_defaults(self._policy_choice, self.observation_space, self.policy_kwargs)
