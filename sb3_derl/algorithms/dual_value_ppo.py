"""PPO with separate values for the task reward and the bonus (Burda et al., 2019)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from torch import nn

from sb3_derl.algorithms.base import Algorithm
from sb3_derl.algorithms.collector import Collected, Collector
from sb3_derl.algorithms.method import Method, Outcome, Parts
from sb3_derl.common.checks import number, switch
from sb3_derl.common.returns import Targets, td_errors, uncorrected
from sb3_derl.common.settings import names_mistakes, setting
from sb3_derl.data.episodes import EpisodeLog
from sb3_derl.data.rollout import Rollout, Sequences
from sb3_derl.data.transitions import Transitions, join_steps
from sb3_derl.exploration.behaviour import Decision
from sb3_derl.exploration.config import ModelConfig
from sb3_derl.learning.config import PPOConfig
from sb3_derl.learning.learner import Task
from sb3_derl.learning.ppo import PPOLearner
from sb3_derl.rewards.curiosity_bottleneck import CuriosityBottleneck
from sb3_derl.rewards.registry import RewardChoice
from sb3_derl.rewards.runner import coefs, weight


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


@dataclass
class _DualValueConfig(ModelConfig):
    """:param intrinsic_coef: the weight of the bonus's advantage: a number or a schedule.
    :param extrinsic_coef: the weight of the task reward's advantage.
    :param intrinsic_gamma: the bonus's discount.
    :param episodic_intrinsic: end the bonus's return with the episode, rather than run on into the next.
    """

    intrinsic_coef: float | Schedule = setting(weight)
    extrinsic_coef: float | Schedule = setting(weight)
    intrinsic_gamma: float = setting(number, 0, 1)
    episodic_intrinsic: bool = setting(switch)


class _DualValueLearner(PPOLearner):
    """Rewards and values have two columns: the task's, then the bonus's."""

    bonus_config: _DualValueConfig

    @classmethod
    def build_algorithm(cls, config: PPOConfig, policy: str | type[BasePolicy], task: Task) -> BaseAlgorithm:
        algorithm = super().build_algorithm(config, policy, task)
        built: Any = algorithm.policy
        built.value_net = nn.Linear(built.mlp_extractor.latent_dim_vf, 2, device=task.device)
        if built.ortho_init:
            built.init_weights(built.value_net)
        built.optimizer = built.optimizer_class(built.parameters(), **{"lr": 0.0, **built.optimizer_kwargs})
        return algorithm

    def targets(self, rollout: Rollout, values: np.ndarray, next_values: np.ndarray, rho: np.ndarray) -> Targets:
        config, steps = self.bonus_config, rollout.steps
        task = super().targets(rollout.with_rewards(steps.rewards[..., 0]), values, next_values, rho)

        own = values[..., 1]
        following = next_values[..., 1].copy()
        terminated, ended = steps.terminated, steps.dones
        if not config.episodic_intrinsic:
            # The stream runs on into the next episode's first state.
            terminated = ended = np.zeros_like(ended)
            following[:-1] = own[1:]
            following[-1] = self.network.state_values(Sequences(rollout.latest))[:, 1]
        errors = td_errors(steps.rewards[..., 1], own, following, terminated, config.intrinsic_gamma)
        bonus = uncorrected(errors, own, np.float32(config.intrinsic_gamma * self.config.gae_lambda) * ~ended)

        intrinsic_coef, extrinsic_coef = coefs(config, self.progress_remaining)
        advantages = extrinsic_coef * task.advantages
        if config.intrinsic_reward is not None:
            advantages += intrinsic_coef * bonus.advantages
        return task._replace(advantages=advantages, returns=np.stack([task.returns, bonus.returns], axis=-1))


class _DualValues(Method):
    """One agent acts, and is given the task's reward and the scaled bonus side by side."""

    def __init__(self, config: _DualValueConfig, parts: Parts) -> None:
        self._config = config
        self._parts = parts
        self._n_envs = parts.main.algorithm.n_envs
        self.scale = _ReturnScaler(self._n_envs)
        self._raw_steps: list[Transitions] = []  # the rollout so far, as a bottleneck sees it
        self._bottleneck: CuriosityBottleneck | None = None
        if parts.runner and isinstance(parts.runner.module, CuriosityBottleneck):
            self._bottleneck = parts.runner.module
            self._bottleneck.waits_for_returns = True

    def restart(self, collector: Collector) -> None:
        self._episodes = EpisodeLog(self._n_envs, max_steps=0)
        self._parts.main.restart()

    def act(self, collector: Collector) -> Decision:
        actions, log_probs = collector.actors["agent"].act(collector.observations, collector.episode_starts)
        return Decision(actions, log_probs, np.zeros(self._n_envs, bool))

    def observe(self, steps: Collected) -> Outcome:
        if not self._parts.main.steps_observed:
            self._raw_steps.clear()
        if self._bottleneck:
            self._raw_steps.append(steps.raw)
        bonus = self._parts.bonus(steps)
        rewards = np.stack([steps.rollout.steps.rewards, self.scale(bonus, self._config.intrinsic_gamma)], axis=-1)
        self._parts.main.observe(steps.rollout.with_rewards(rewards))
        return Outcome(self._episodes.add(steps.raw, steps.raw, steps.infos), bonus, self.bonus_weight())

    def train_bottleneck(self, task_returns: np.ndarray) -> None:
        """As in Kim et al. (2019), it has the same targets as the task's value head."""
        if self._bottleneck:
            self._bottleneck.learn_returns(join_steps(self._raw_steps), task_returns.reshape(-1, self._n_envs))

    def bonus_weight(self) -> float:
        return coefs(self._config, self._parts.main.progress_remaining)[0]

    def memories(self) -> dict[str, Any]:
        return {"bonus_scale": self.scale}


class DualValuePPO(Algorithm):
    """PPO with one value head and discount for the task reward, and another for the bonus.

    With ``intrinsic_reward="rnd"`` it is the standard RND agent.
    """

    policy_aliases = PPO.policy_aliases
    main_class = _DualValueLearner
    _config_class = _DualValueConfig
    _main_role = "agent"
    _main: _DualValueLearner
    _method: _DualValues

    @names_mistakes
    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 0.0003,
        n_steps: int = 128,
        batch_size: int = 256,
        n_epochs: int = 4,
        gamma: float = 0.999,
        gae_lambda: float = 0.95,
        clip_range: float | Schedule = 0.2,
        clip_range_vf: float | Schedule | None = None,
        normalize_advantage: bool = True,
        ent_coef: float = 0.001,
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
        intrinsic_reward: RewardChoice | None = "auto",
        intrinsic_reward_kwargs: dict[str, Any] | None = None,
        intrinsic_coef: float | Schedule = 1.0,
        extrinsic_coef: float | Schedule = 2.0,
        intrinsic_gamma: float = 0.99,
        episodic_intrinsic: bool = False,
        normalize_values: bool = False,
    ) -> None:
        super().__init__(locals())

    def train(self, gradient_steps: int = 1, batch_size: int = 64) -> None:
        """Update the agent on the rollout just collected, and then any Curiosity-Bottleneck on its returns."""
        super().train(gradient_steps, batch_size)
        assert self._main.latest is not None
        self._method.train_bottleneck(self._main.latest.returns[:, 0])

    def _build_method(self, parts: Parts) -> Method:
        self._main.bonus_config = self._config
        return _DualValues(self._config, parts)
