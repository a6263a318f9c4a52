"""The DQN update (Mnih et al., 2015): double, n-step, and optionally prioritised."""

from typing import Any

import numpy as np
import torch as th
from stable_baselines3 import DQN
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_derl.common.arrays import as_array
from sb3_derl.common.masks import ILLEGAL
from sb3_derl.common.randomness import Randomness
from sb3_derl.data.rollout import Rollout, Sequences
from sb3_derl.learning import losses
from sb3_derl.learning.config import DQNConfig
from sb3_derl.learning.networks.base import Inputs, Network, of_actions
from sb3_derl.learning.networks.q import QNetwork
from sb3_derl.learning.off_policy import OffPolicyLearner, TargetNetwork

# Schaul et al. (2016). The second rises to 1 over training.
_PRIORITY_EXPONENT = 0.6
_FIRST_WEIGHT_EXPONENT = 0.4
#: In imitation and cloning, the policy is the softmax of the values over this share of their scale.
_TEMPERATURE = 0.05


class DQNLearner(OffPolicyLearner[DQNConfig, QNetwork]):
    stock = DQN
    policy_base = DQNPolicy
    config_class = DQNConfig

    def __init__(self, config: DQNConfig, algorithm: BaseAlgorithm, network: QNetwork, random: Randomness) -> None:
        super().__init__(config, algorithm, network, random)
        self._target = TargetNetwork(self.policy.q_net, self.policy.q_net_target)
        self._vector_steps = 0

    def update(self, gradient_steps: int = 1, batch_size: int = 64) -> None:
        config, network = self.config, self.network
        # Where one action matters little, the gaps between actions would drown in the network's errors. So they are
        # learned wider than they are, as in advantage learning (Bellemare et al., 2016), and the head narrows them.
        network.popart.gap_share = 1 - config.action_gap_coef if network.popart.heads else 1.0
        for _ in range(gradient_steps):
            sample = self.sample(batch_size)
            targets = sample.returns + sample.last_discounts * self.state_values(Sequences(sample.last_observations))
            self.update_value_normalization(targets)

            network.set_training(True)
            sequences = Sequences(sample.observations)
            inputs = network.inputs(sequences)
            values = network.action_values(inputs, network.action_tensor(sample.actions))
            errors = (values - network.tensor(targets)) / network.popart.scale

            weights = sample.weights
            if config.prioritized_replay and (priorities := self.replay.current_notes().priorities):
                assert sample.rows is not None
                exponent = 1 - (1 - _FIRST_WEIGHT_EXPONENT) * self.progress_remaining
                own = slice(len(sample.rows))  # any others are demonstrations
                weights[own] *= priorities.weights(sample.rows, exponent)
                priorities.follow(sample.rows, as_array(errors)[own], _PRIORITY_EXPONENT)

            loss = losses.q_loss(errors, config.huber_loss, network.tensor(weights))
            self.descend(self.policy.optimizer, self.with_terms(loss, sequences, inputs), config.max_grad_norm)
            self.n_updates += 1
            self.losses["loss"] = loss

    @property
    def cuts_returns(self) -> bool:
        return self.config.cut_returns

    def state_values(self, sequences: Sequences) -> np.ndarray:
        """The target network's value of the best action. With ``double_q``, the online network says which that is."""
        self.network.prepare()
        values = self.network.q_arrays(sequences.observations, target=True)
        judged = self.network.q_arrays(sequences.observations) if self.config.double_q else values
        return values[np.arange(len(values)), judged.argmax(axis=1)]

    def imitation_loss(
        self, sequences: Sequences, actions: np.ndarray, returns: np.ndarray, advantages: np.ndarray
    ) -> th.Tensor:
        network = self.network
        inputs, taken = network.inputs(sequences), network.action_tensor(actions)
        shortfalls = (network.tensor(returns) - network.action_values(inputs, taken)) / network.popart.scale
        # A bound alone lifts the other actions' values too, where the network cannot yet tell the states apart.
        choice_loss = losses.self_imitation_loss(self._softmax_log_probs(inputs, taken), network.tensor(advantages))
        return losses.lower_bound_loss(shortfalls) + _TEMPERATURE * choice_loss / network.popart.gap_share

    def cloning_loss(self, inputs: Inputs, actions: th.Tensor) -> th.Tensor:
        """``-E[log softmax(Q(s) / temperature)[a]]``."""
        return -self._softmax_log_probs(inputs, actions).mean()

    def _softmax_log_probs(self, inputs: Inputs, actions: th.Tensor) -> th.Tensor:
        logits = self.network.q_values(inputs._replace(masks=None)) / (_TEMPERATURE * self.network.popart.scale)
        if inputs.masks is not None:
            logits = th.where(inputs.masks, logits, ILLEGAL)
        return of_actions(logits.log_softmax(dim=1), actions)

    def guide_loss(self, guide: QNetwork, sequences: Sequences, inputs: Inputs) -> th.Tensor:
        greedy = self.network.tensor(guide.q_arrays(sequences.observations).argmax(axis=1))
        return _TEMPERATURE * self.cloning_loss(inputs, greedy)

    def begin_cloning(self, returns: np.ndarray) -> None:
        """The gaps between the cloned values must be in the task's units."""
        super().begin_cloning(returns)
        if self.normalizes_values:
            self.network.popart.update(returns, 0.5)
            self.network.popart.gap_share = 1 - self.config.action_gap_coef

    def end_cloning(self) -> None:
        super().end_cloning()
        self._target.polyak_update(1.0)

    def observe(self, rollout: Rollout) -> None:
        """As in SB3, the target network follows the steps taken, not the gradient steps."""
        super().observe(rollout)
        interval = max(self.config.target_update_interval // self.algorithm.n_envs, 1)
        before = self._vector_steps // interval
        self._vector_steps += len(rollout.log_probs)
        for _ in range(self._vector_steps // interval - before):
            self._target.polyak_update(self.config.tau)

    def follow(self, num_timesteps: int, progress_remaining: float, logger: Logger) -> None:
        super().follow(num_timesteps, progress_remaining, logger)
        if self.network.role == "explorer":
            self.network.epsilon = self.algorithm.exploration_schedule(self.progress_remaining)
            self.algorithm.exploration_rate = self.network.epsilon
        else:
            self.network.epsilon = self.config.exploiter_eps

    @classmethod
    def network_class(cls, policy: BasePolicy) -> type[Network]:
        return QNetwork

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "_n_calls": self._vector_steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._vector_steps = state["_n_calls"]
