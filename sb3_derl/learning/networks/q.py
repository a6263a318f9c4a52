"""DQN's online and target networks."""

from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_derl.common.arrays import Observations, as_array, as_tensors
from sb3_derl.common.masks import split_masks
from sb3_derl.common.overrides import overridden_methods
from sb3_derl.common.randomness import Randomness
from sb3_derl.data.rollout import Sequences
from sb3_derl.learning.distributions import ActionDistribution
from sb3_derl.learning.networks.base import Action, Inputs, Network, last_layer, of_actions

_LOWEST = -1e30  # an illegal action's value


class QNetwork(Network):
    """It acts greedily, but for a chance of ``epsilon``. Where a policy is asked for, that is its values' softmax."""

    epsilon = 0.0

    def q_values(self, inputs: Inputs, target: bool = False) -> th.Tensor:
        """``[steps, actions]``, in the reward's units."""
        if self.takes_the_shortcut:
            values = self._chains["target" if target else "online"](inputs.observations)
        else:
            values = (self.policy.q_net_target if target else self.policy.q_net)(inputs.observations)
        return values if inputs.masks is None else th.where(inputs.masks, values, _LOWEST)

    def action_values(self, inputs: Inputs, actions: th.Tensor) -> th.Tensor:
        """``Q(s, a)``, with the gradient of ``mean Q(s) + (Q(s, a) - mean Q(s)) / gap_share``.

        The hidden layers then see the gaps between actions that much wider, and the head narrows them again.
        """
        all_values, share = self.q_values(inputs._replace(masks=None)), self.popart.gap_share
        if share == 1:
            return of_actions(all_values, actions)
        values, taken = as_array(all_values), (np.arange(len(all_values)), as_array(actions).ravel())
        weights = np.full(values.shape, (1 - 1 / share) / values.shape[1], np.float32)
        weights[taken] += 1 / share
        widening = np.vecdot(values, weights) - values[taken]
        return th.linalg.vecdot(all_values, self.tensor(weights)) - self.tensor(widening)

    def q_arrays(self, observations: Observations, target: bool = False) -> np.ndarray:
        """:meth:`q_values` without gradients."""
        plain, masks = split_masks(observations)
        if not self.takes_the_shortcut:
            with th.no_grad():
                return as_array(self.q_values(self.inputs(Sequences(observations)), target))
        values = self._chains["target" if target else "online"].numpy(self._rows(plain))
        return values if masks is None else np.where(masks, values, np.float32(_LOWEST))

    def act(
        self,
        observations: Observations,
        random: Randomness,
        noise: np.ndarray | None = None,
        state: np.ndarray | None = None,
    ) -> Action:
        plain, masks = split_masks(observations)
        if self._chooses_for_itself and masks is None:
            with random:
                best = self.policy.predict(plain, deterministic=True)[0]
        else:
            best = self.q_arrays(observations).argmax(axis=1)
        if not self.epsilon:
            return Action(best, np.zeros(len(best), np.float32))
        legal = np.ones((len(best), self.policy.action_space.n), bool) if masks is None else masks
        random_actions = (legal * (1 + random.rng.random(legal.shape))).argmax(axis=1)
        actions = np.where(random.rng.random(len(best)) < self.epsilon, random_actions, best)
        chances = self.epsilon / legal.sum(axis=1) + (1 - self.epsilon) * (actions == best)
        return Action(actions, np.log(chances, dtype=np.float32))

    @th.no_grad()
    def predict(
        self, observations: Observations, deterministic: bool, state: Any, episode_start: np.ndarray | None
    ) -> tuple[np.ndarray, Any]:
        plain, masks = split_masks(observations)
        assert masks is not None
        return np.where(masks, as_array(self.policy.q_net(self.tensor(plain))), -np.inf).argmax(axis=1), state

    def distribution(self, inputs: Inputs) -> ActionDistribution:
        return [self.q_values(inputs).log_softmax(dim=1)]

    def log_probs(self, inputs: Inputs, actions: th.Tensor) -> th.Tensor:
        return of_actions(self.q_values(inputs).log_softmax(dim=1), actions)

    def inspect(self) -> None:
        overridden = overridden_methods(self.policy) | (overridden_methods(self.policy.q_net) - {"forward"})
        self._chooses_for_itself = bool(overridden & {"predict", "_predict"})
        super().inspect()

    def _run_everything(self, observations: Observations) -> None:
        for network in (self.policy.q_net, self.policy.q_net_target):
            network(as_tensors(observations, self.device))

    def _value_heads(self) -> list[nn.Module]:
        networks = (self.policy.q_net, self.policy.q_net_target)
        if any("forward" in overridden_methods(network) for network in networks):
            return []  # a duelling network, say, whose last layer does not give the values
        return [last_layer(network.q_net) for network in networks]

    def _mlps(self) -> dict[str, list[nn.Module]]:
        return {"online": [*self.policy.q_net.q_net], "target": [*self.policy.q_net_target.q_net]}
