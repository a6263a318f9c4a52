"""The Q-learning update: double, n-step, and optionally prioritised."""

import numpy as np
import torch as th
from stable_baselines3 import DQN
from stable_baselines3.common.logger import Logger
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_derl.common.arrays import Observations, as_array
from sb3_derl.data.best_episodes import Examples
from sb3_derl.data.replay import Sample
from sb3_derl.learning import losses
from sb3_derl.learning.learner import Rollout
from sb3_derl.learning.networks import QNetwork, of_actions
from sb3_derl.learning.off_policy import OffPolicy, follow_softly
from sb3_derl.learning.settings import DQNSettings

# Schaul et al. (2016). The second rises to 1 over training.
_PRIORITY_EXPONENT = 0.6
_FIRST_WEIGHT_EXPONENT = 0.4


class QLearner(DQNSettings, OffPolicy, DQN):  # type: ignore[misc]
    stock = DQN
    policy_base = DQNPolicy
    network: QNetwork

    def _make_network(self) -> QNetwork:
        self._both_networks = list(self.q_net_target.parameters()), list(self.q_net.parameters())
        return QNetwork(self.policy)

    def follow(self, num_timesteps: int, progress_remaining: float, logger: Logger) -> None:
        super().follow(num_timesteps, progress_remaining, logger)
        if self._is_explorer:
            self.network.epsilon = self.exploration_rate = self.exploration_schedule(self._current_progress_remaining)

    def observe(self, rollout: Rollout) -> None:
        super().observe(rollout)
        count, interval = len(rollout.log_probs), max(self.target_update_interval // self.n_envs, 1)
        for _ in range((self._n_calls + count) // interval - self._n_calls // interval):
            follow_softly(*self._both_networks, self.tau)
            follow_softly(self.batch_norm_stats_target, self.batch_norm_stats, 1.0)
        self._n_calls += count

    @th.no_grad()
    def _state_values(self, observations: Observations) -> np.ndarray:
        inputs = self.inputs(observations)
        values = self.network.values(inputs, target=True)
        self._set_training(False)
        best = (self.network.values(inputs) if self.double_q else values).max(dim=1).indices
        return as_array(of_actions(values, best))

    def _step(self, sample: Sample, returns: np.ndarray) -> None:
        estimates = returns + sample.last_discounts * self._state_values(sample.last_observations)
        self._observe_targets(estimates)
        targets = self.tensor(estimates)
        self._set_training(True)
        inputs = self.inputs(sample.observations)
        values = of_actions(self.network.values(inputs), self.action_tensor(sample.actions))
        weights = None
        if priorities := not self._is_explorer and self.replay.priorities:
            exponent = 1 - (1 - _FIRST_WEIGHT_EXPONENT) * self._current_progress_remaining
            weights = self.tensor(priorities.weights(sample.rows, exponent))
            priorities.follow(sample.rows, as_array(values - targets), _PRIORITY_EXPONENT)
        loss = losses.q_loss(values, targets, self.huber_loss, weights)
        self._losses["loss"] = loss
        self._descend(self.policy.optimizer, self._with_terms(loss, sample.observations, inputs), self.max_grad_norm)

    def imitation_loss(self, examples: Examples) -> th.Tensor:
        values = self.network.values(self.inputs(examples.observations))
        returns = self.tensor(examples.returns(self._state_values))
        return losses.lower_bound_loss(of_actions(values, self.action_tensor(examples.actions)), returns)
