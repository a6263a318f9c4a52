"""Decoupled A2C."""

from typing import Any

import torch as th
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule

from sb3_derl.algorithms.decoupled import DecoupledAlgorithm
from sb3_derl.algorithms.policies import ACTOR_CRITIC_POLICIES, actor_critic_defaults, is_small
from sb3_derl.common.checks import choice
from sb3_derl.common.returns import CORRECTIONS
from sb3_derl.common.settings import names_mistakes
from sb3_derl.learning.a2c import A2CLearner
from sb3_derl.rewards.registry import RewardChoice

_QUICK_RATE = 5e-3
_NARROW = 64


class DeA2C(DecoupledAlgorithm):
    """An A2C exploiter learns from the explorer's steps, corrected for being off-policy.

    :param learning_rate: a number, or a function of the progress remaining, which runs from 1 to 0. ``"auto"`` is 5e-3
        for Adam and an MLP up to 64 wide, and otherwise A2C's own 7e-4. It falls over the last 30% of ``learn``.
    :param correction: ``"auto"`` trains on the exploiter's own episodes, or is ``"selective"`` if it has none. With
        rho the exploiter's probability of an action over the behaviour's: ``"importance"`` weights
        both losses by rho, ``"truncated"`` by min(1, rho), and ``"vtrace"`` is Espeholt et al. (2018). ``"unbiased"``
        truncates only V-trace's traces. ``"optimistic"`` is that, except that an action which did better than expected
        has weight 1 in the policy loss. ``"selective"`` gives that weight only where the advantage is more than two
        standard deviations above its batch's mean.
    """

    policy_aliases = ACTOR_CRITIC_POLICIES
    main_class = A2CLearner

    @names_mistakes
    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule | str = "auto",
        n_steps: int = 32,
        gamma: float = 0.99,
        gae_lambda: float = 0.95,
        ent_coef: float = 0.01,
        vf_coef: float = 0.5,
        max_grad_norm: float = 0.5,
        rms_prop_eps: float | None = None,
        use_rms_prop: bool | None = None,
        use_sde: bool = False,
        sde_sample_freq: int = -1,
        rollout_buffer_class: type[RolloutBuffer] | None = None,
        rollout_buffer_kwargs: dict[str, Any] | None = None,
        normalize_advantage: bool = True,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        correction: str = "auto",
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
        choice("correction", correction, (*CORRECTIONS, "auto"))
        super().__init__(locals())

    def _policy_defaults(self) -> dict[str, Any]:
        return actor_critic_defaults(self._policy_choice, self.observation_space, self.policy_kwargs)

    def _add_defaults(self) -> None:
        """A2C takes one gradient step for each rollout, so it gains from long ones, which only small networks bear."""
        super()._add_defaults()
        is_narrow = is_small(self._policy_choice, self.policy_kwargs, self.observation_space, _NARROW)
        if self._main_config.has_automatic_rate and is_narrow and not (self.use_rms_prop or self.rms_prop_eps):
            self._main_config.complete(learning_rate=_QUICK_RATE)
            self._settings.show()
