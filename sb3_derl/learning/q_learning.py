"""The Q-learning update: double, n-step, and optionally prioritised."""

import numpy as np
import torch as th
from stable_baselines3 import DQN
from stable_baselines3.common.utils import polyak_update
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_derl.common.arrays import Observations, as_array
from sb3_derl.data.best_episodes import Examples
from sb3_derl.data.replay import Sample
from sb3_derl.learning import losses
from sb3_derl.learning.learner import Rollout
from sb3_derl.learning.networks import QNetwork, of_actions
from sb3_derl.learning.off_policy import OffPolicy
from sb3_derl.learning.settings import DQNSettings

# Schaul et al. (2016). The second rises to 1 over training.
_PRIORITY_EXPONENT = 0.6
_FIRST_WEIGHT_EXPONENT = 0.4


class QLearner(DQNSettings, OffPolicy, DQN):  # type: ignore[misc]
    stock = DQN
    policy_base = DQNPolicy
    network: QNetwork

    def _make_network(self) -> QNetwork:
        self._both_networks = list(self.q_net.parameters()), list(self.q_net_target.parameters())
        return QNetwork(self.policy)

    def observe(self, rollout: Rollout) -> None:
        super().observe(rollout)
        count, interval = len(rollout.log_probs), max(self.target_update_interval // self.n_envs, 1)
        for _ in range((self._n_calls + count) // interval - self._n_calls // interval):
            polyak_update(*self._both_networks, self.tau)
            polyak_update(self.batch_norm_stats, self.batch_norm_stats_target, 1.0)
        self._n_calls += count

    @th.no_grad()
    def _state_values(self, observations: Observations) -> np.ndarray:
        inputs = self.inputs(observations)
        values = self.network.target(inputs)
        self._set_training(False)
        best = (self.network.online(inputs) if self.double_q else values).max(dim=1).indices
        return as_array(of_actions(values, best))

    def _step(self, sample: Sample) -> None:
        targets = self.tensor(sample.returns + sample.last_discounts * self._state_values(sample.last_observations))
        self._set_training(True)
        inputs = self.inputs(sample.observations)
        values = of_actions(self.network.online(inputs), self.action_tensor(sample.actions))
        weights = self.replay.weights(sample.rows, 1 - (1 - _FIRST_WEIGHT_EXPONENT) * self._current_progress_remaining)
        loss = losses.q_loss(values, targets, self.huber_loss, None if weights is None else self.tensor(weights))
        if weights is not None:
            self.replay.prioritize(sample.rows, as_array(values - targets), _PRIORITY_EXPONENT)
        self._losses["loss"] = loss
        self._descend(self.policy.optimizer, self._with_terms(loss, sample.observations, inputs), self.max_grad_norm)

    def imitation_loss(self, examples: Examples) -> th.Tensor:
        values = self.network.online(self.inputs(examples.observations))
        returns = self.tensor(examples.returns(self._state_values))
        return losses.lower_bound_loss(of_actions(values, self.action_tensor(examples.actions)), returns)
