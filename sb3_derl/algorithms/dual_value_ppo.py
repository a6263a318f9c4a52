"""PPO with separate values for the task reward and the bonus (Burda et al., 2019)."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from torch import nn

from sb3_derl.algorithms.actor_critic import PPOLearner
from sb3_derl.algorithms.base import CollectingAlgorithm
from sb3_derl.algorithms.learner import Learner, Rollout
from sb3_derl.common.checks import mapping, number
from sb3_derl.common.returns import Targets, td_errors, uncorrected
from sb3_derl.common.transitions import Observations, Transitions
from sb3_derl.rewards.registry import RewardChoice
from sb3_derl.rewards.runner import coefs


class _ReturnScaler:
    """Divides bonuses by the running standard deviation of their discounted sum."""

    def __init__(self, n_envs: int) -> None:
        self._sums = np.zeros(n_envs)
        self._stats = RunningMeanStd()

    def __call__(self, bonus: np.ndarray, gamma: float) -> np.ndarray:
        sums = np.empty(bonus.shape)
        for step, row in enumerate(bonus):
            self._sums = sums[step] = gamma * self._sums + row
        self._stats.update(sums.ravel())
        return (bonus / np.sqrt(self._stats.var + 1e-8)).astype(np.float32)

    def state_dict(self) -> dict[str, Any]:
        return {"sums": self._sums, "stats": dict(vars(self._stats))}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._sums = np.resize(state["sums"], len(self._sums))
        vars(self._stats).update(state["stats"])


class _DualValueLearner(PPOLearner):
    """Rewards and values have two columns: the task's, then the bonus's."""

    def _setup_model(self) -> None:
        super()._setup_model()
        policy = self.policy
        policy.value_net = nn.Linear(policy.mlp_extractor.latent_dim_vf, 2, device=self.device)
        if policy.ortho_init:
            policy.init_weights(policy.value_net)
        policy.optimizer = policy.optimizer_class(policy.parameters(), **{"lr": 0.0, **policy.optimizer_kwargs})

    def _targets(self, steps: Transitions, values: np.ndarray, next_values: np.ndarray, rho: Any) -> Targets:
        host = self.host
        task = super()._targets(replace(steps, rewards=steps.rewards[..., 0]), values, next_values, rho)
        own, following = values[..., 1], next_values[..., 1].copy()
        terminated, ended = steps.terminated, steps.dones
        if not host.episodic_intrinsic:
            # The stream runs on into the next episode's first state.
            terminated = ended = np.zeros_like(ended)
            following[:-1] = own[1:]
            following[-1] = self.values(host._last_obs)[:, 1]
        errors = td_errors(steps.rewards[..., 1], own, following, terminated, host.intrinsic_gamma)
        bonus = uncorrected(errors, own, np.float32(host.intrinsic_gamma * self.gae_lambda) * ~ended)
        intrinsic_coef, extrinsic_coef = coefs(host, self._current_progress_remaining)
        advantages = extrinsic_coef * task.advantages
        if host.reward_module is not None:
            advantages += intrinsic_coef * bonus.advantages
        return Targets(advantages, np.stack([task.returns, bonus.returns], axis=-1))


class DualValuePPO(CollectingAlgorithm):
    """PPO with one value head and discount for the task reward, and another for the bonus.

    It takes the arguments of ``PPO``. With ``intrinsic_reward="rnd"`` it is the standard RND agent.

    :param intrinsic_reward: a registered name, an ``IntrinsicReward`` subclass, ``"auto"``, or ``None``.
    :param intrinsic_reward_kwargs: the reward's settings.
    :param intrinsic_coef: the weight of the bonus's advantage: a number or a schedule.
    :param extrinsic_coef: the weight of the task reward's advantage.
    :param intrinsic_gamma: the bonus's discount.
    :param episodic_intrinsic: end the bonus's return with the episode, rather than run on into the next.
    """

    policy_aliases = PPO.policy_aliases
    _main_class = _DualValueLearner
    _main_defaults: ClassVar = {"n_steps": 128, "batch_size": 256, "n_epochs": 4, "gamma": 0.999, "ent_coef": 0.001}

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        *args: Any,
        intrinsic_reward: RewardChoice | None = "auto",
        intrinsic_reward_kwargs: dict[str, Any] | None = None,
        intrinsic_coef: float | Schedule = 1.0,
        extrinsic_coef: float | Schedule = 2.0,
        intrinsic_gamma: float = 0.99,
        episodic_intrinsic: bool = False,
        **kwargs: Any,
    ) -> None:
        self._adopt(
            intrinsic_reward=intrinsic_reward,
            intrinsic_reward_kwargs=mapping("intrinsic_reward_kwargs", intrinsic_reward_kwargs),
            intrinsic_coef=intrinsic_coef,
            extrinsic_coef=extrinsic_coef,
            intrinsic_gamma=number("intrinsic_gamma", intrinsic_gamma, 0, 1),
            episodic_intrinsic=episodic_intrinsic,
        )
        super().__init__(policy, env, *args, **kwargs)

    def _build_learners(self) -> dict[str, Learner]:
        self._scale = _ReturnScaler(self.n_envs)
        return {"agent": self._main}

    def _memories(self) -> dict[str, Any]:
        return {"bonus_scale": self._scale}

    def _act(self, observations: Observations) -> tuple[np.ndarray, np.ndarray]:
        return self._main.actor(observations, self._rng)

    def _distribute(self, seen: Transitions, raw: Transitions, log_probs: np.ndarray, bonus: np.ndarray) -> None:
        rewards = np.stack([seen.rewards, self._scale(bonus, self.intrinsic_gamma)], axis=-1)
        self._main.observe(Rollout(replace(seen, rewards=rewards), log_probs))
