"""How a learner runs its policy, to act and to learn: through SB3's methods, or for a plain MLP by a shortcut."""

from abc import ABC, abstractmethod
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import CategoricalDistribution, DiagGaussianDistribution
from stable_baselines3.common.policies import ActorCriticPolicy, MultiInputActorCriticPolicy
from stable_baselines3.dqn import policies as dqn
from torch import nn
from torch.distributions import Normal

from sb3_derl.common.arrays import Observations, as_array, as_tensors
from sb3_derl.common.encoding import FlatInputs
from sb3_derl.common.fast.mlp import Chain, fits
from sb3_derl.common.masks import ILLEGAL, Masked, split_masks
from sb3_derl.common.randomness import Randomness
from sb3_derl.learning.distributions import Choices, choices_of, draw, gaussian_log_prob

_LOWEST = -1e30  # an illegal action's value


class Evaluation(NamedTuple):
    """What an actor-critic says about some steps. The values are ``[steps, heads]``."""

    values: th.Tensor
    log_probs: th.Tensor
    entropy: th.Tensor


class Network(ABC):
    """Every network is an actor. A shortcut sets ``_flat``, and lists its ``_chains``."""

    def __init__(self, policy: Any) -> None:
        self._policy, self._device = policy, policy.device
        self._flat: FlatInputs | None = None
        self._chains: list[Chain] = []
        #: What the value heads' outputs are multiplied by.
        self.unit = 1.0

    def in_units(self, values: th.Tensor) -> th.Tensor:
        return values if self.unit == 1 else values * self.unit

    def _chain(self, layers: Any) -> Chain:
        self._flat = self._flat or FlatInputs(self._policy.observation_space)
        self._chains.append(Chain(self._flat, layers))
        return self._chains[-1]

    def inputs(self, observations: Observations) -> Any:
        """What the other methods take for a batch of observations."""
        observations, masks = split_masks(observations)
        inputs = th.from_numpy(self._flat(observations)) if self._flat else as_tensors(observations, self._device)
        return inputs if masks is None else Masked(inputs, th.from_numpy(masks).to(self._device))

    @th.no_grad()
    def predict(self, observations: Observations, deterministic: bool) -> np.ndarray:
        """For choices among discrete actions, with torch's global generator."""
        choices: Any = self.choices(self.inputs(observations))
        parts = [part.argmax(dim=1) if deterministic else th.multinomial(part.exp(), 1)[:, 0] for part in choices]
        return as_array(th.stack(parts, dim=1))

    def prepare(self) -> None:
        """Call this after the policy has changed, and before it acts again."""
        if self._chains:
            self._chains[0].prepare()
        else:
            self._policy.set_training_mode(False)

    @abstractmethod
    def act(self, observations: Observations, random: Randomness, noise: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """An action for each environment, flat and unclipped, and its log-probability.

        A Gaussian policy uses ``noise``, if that is given, in place of its own standard normal draws.
        """

    @abstractmethod
    def choices(self, inputs: Any) -> Choices: ...

    @abstractmethod
    def log_probs(self, inputs: Any, actions: th.Tensor) -> th.Tensor: ...

    @abstractmethod
    def first_layers(self) -> list[Any]:
        """The layers that take the extracted features."""

    @abstractmethod
    def value_heads(self) -> list[Any]:
        """The layers that give the values."""


def _bodies(policy: Any) -> tuple[list[nn.Module], list[nn.Module]]:
    bodies = policy.mlp_extractor
    return [*bodies.policy_net, policy.action_net], [*bodies.value_net, policy.value_net]


class ActorCriticNetwork(Network):
    @th.no_grad()
    def act(self, observations: Observations, random: Randomness, noise: Any = None) -> tuple[np.ndarray, np.ndarray]:
        if split_masks(observations)[1] is not None:
            choices: Any = self.choices(self.inputs(observations))
            actions, log_probs = zip(*(draw(as_array(part), random.rng) for part in choices), strict=True)
            is_single = isinstance(self._policy.action_space, spaces.Discrete)
            return actions[0] if is_single else np.stack(actions, axis=1), np.sum(log_probs, axis=0)
        if noise is not None and type(self._policy.action_dist) is DiagGaussianDistribution:
            gaussian: Any = self.choices(self.inputs(observations))
            mean, std = as_array(gaussian.loc), as_array(gaussian.scale)
            return mean + std * noise, gaussian_log_prob(noise, np.log(std))
        with random:
            drawn, _, own = self._policy(self.inputs(observations))
        return as_array(drawn.flatten(1) if drawn.ndim > 2 else drawn), as_array(own)

    def evaluate(self, inputs: Any, actions: th.Tensor) -> Evaluation:
        if isinstance(inputs, Masked):
            return self._evaluate_choices(inputs, actions)
        values, log_probs, entropy = self._policy.evaluate_actions(inputs, actions)
        return Evaluation(self.in_units(values), log_probs, -log_probs if entropy is None else entropy)

    def _evaluate_choices(self, inputs: Any, actions: th.Tensor) -> Evaluation:
        choices: Any = self.choices(inputs)
        columns = [actions] if actions.ndim == 1 else actions.long().unbind(dim=1)
        log_probs = reduce(th.add, map(of_actions, choices, columns))
        entropy = -reduce(th.add, [(part.exp() * part).sum(dim=1) for part in choices])
        return Evaluation(self.values(inputs), log_probs, entropy)

    def values(self, inputs: Any) -> th.Tensor:
        return self.in_units(self._values(inputs.inputs if isinstance(inputs, Masked) else inputs))

    def _values(self, inputs: Any) -> th.Tensor:
        return self._policy.predict_values(inputs)

    def choices(self, inputs: Any) -> Choices:
        if not isinstance(inputs, Masked):
            return self._choices(inputs)
        parts: Any = self._choices(inputs.inputs)
        masks = inputs.masks.split([part.shape[1] for part in parts], dim=1)
        return [th.where(mask, part, ILLEGAL).log_softmax(dim=1) for part, mask in zip(parts, masks, strict=True)]

    def _choices(self, inputs: Any) -> Choices:
        return choices_of(self._policy.get_distribution(inputs))

    def log_probs(self, inputs: Any, actions: th.Tensor) -> th.Tensor:
        return self.evaluate(inputs, actions).log_probs

    def first_layers(self) -> list[Any]:
        return [layers[0] for layers in _bodies(self._policy)]

    def value_heads(self) -> list[Any]:
        return [self._policy.value_net]


class MlpActorCritic(ActorCriticNetwork):
    def __init__(self, policy: Any) -> None:
        super().__init__(policy)
        self._actor, self._critic = map(self._chain, _bodies(policy))
        self._gaussian = type(policy.action_dist) is DiagGaussianDistribution

    def act(self, observations: Observations, random: Randomness, noise: Any = None) -> tuple[np.ndarray, np.ndarray]:
        observations, masks = split_masks(observations)
        outputs = self._actor.numpy(observations)
        if self._gaussian:
            log_std = self._policy.log_std.detach().numpy()
            noise = random.rng.standard_normal(outputs.shape, dtype=np.float32) if noise is None else noise
            return outputs + noise * np.exp(log_std), gaussian_log_prob(noise, log_std)
        return draw(outputs if masks is None else np.where(masks, outputs, np.float32(ILLEGAL)), random.rng)

    def evaluate(self, inputs: Any, actions: th.Tensor) -> Evaluation:
        if not self._gaussian:
            return self._evaluate_choices(inputs, actions)
        choices: Any = self._choices(inputs)
        return Evaluation(self.values(inputs), choices.log_prob(actions).sum(dim=1), choices.entropy().sum(dim=1))

    def log_probs(self, inputs: Any, actions: th.Tensor) -> th.Tensor:
        choices: Any = self.choices(inputs)
        return choices.log_prob(actions).sum(dim=1) if self._gaussian else of_actions(choices[0], actions)

    def _values(self, inputs: Any) -> th.Tensor:
        return self._critic(inputs)

    def _choices(self, inputs: Any) -> Choices:
        if self._gaussian:
            return Normal(self._actor(inputs), self._policy.log_std.exp(), validate_args=False)
        return [self._actor(inputs).log_softmax(dim=1)]


def actor_critic_network(policy: Any) -> ActorCriticNetwork:
    is_plain = type(policy) in (classes := (ActorCriticPolicy, MultiInputActorCriticPolicy))
    is_plain = is_plain and type(policy.action_dist) in (CategoricalDistribution, DiagGaussianDistribution)
    is_plain = is_plain and type(policy.mlp_extractor).__module__.startswith("stable_baselines3.")
    is_plain = is_plain and fits(policy, classes, [layer for body in _bodies(policy) for layer in body])
    return (MlpActorCritic if is_plain else ActorCriticNetwork)(policy)


class QNetwork(Network):
    """It acts greedily, but for a chance of ``epsilon``. Where a policy is asked for, that is its values' softmax."""

    epsilon = 0.0

    def __init__(self, policy: Any) -> None:
        super().__init__(policy)
        self._online, self._target = policy.q_net, policy.q_net_target
        classes = (dqn.DQNPolicy, dqn.MultiInputPolicy)
        if type(policy) in classes and fits(policy, classes, self._online.q_net):
            self._online, self._target = self._chain(self._online.q_net), self._chain(self._target.q_net)

    def values(self, inputs: Any, target: bool = False) -> th.Tensor:
        if isinstance(inputs, Masked):
            return th.where(inputs.masks, self.values(inputs.inputs, target), _LOWEST)
        return self.in_units((self._target if target else self._online)(inputs))

    def predict(self, observations: Observations, deterministic: bool) -> np.ndarray:
        return super().predict(observations, True)

    def act(self, observations: Observations, random: Randomness, noise: Any = None) -> tuple[np.ndarray, np.ndarray]:
        observations, masks = split_masks(observations)
        if self._chains:
            values = self._online.numpy(observations)
        else:
            with th.no_grad():
                values = as_array(self.values(self.inputs(observations)))
        best = (values if masks is None else np.where(masks, values, -np.inf)).argmax(axis=1)
        if not self.epsilon:
            return best, np.zeros(len(best), np.float32)
        legal = np.ones(values.shape, bool) if masks is None else masks
        strays = (legal * (1 + random.rng.random(values.shape))).argmax(axis=1)
        actions = np.where(random.rng.random(len(best)) < self.epsilon, strays, best)
        chances = self.epsilon / legal.sum(axis=1) + (1 - self.epsilon) * (actions == best)
        return actions, np.log(chances, dtype=np.float32)

    def choices(self, inputs: Any) -> Choices:
        return [self.values(inputs).log_softmax(dim=1)]

    def log_probs(self, inputs: Any, actions: th.Tensor) -> th.Tensor:
        return of_actions(self.values(inputs).log_softmax(dim=1), actions)

    def first_layers(self) -> list[Any]:
        return [self._policy.q_net.q_net[0], self._policy.q_net_target.q_net[0]]

    def value_heads(self) -> list[Any]:
        return [self._policy.q_net.q_net[-1], self._policy.q_net_target.q_net[-1]]


def of_actions(values: th.Tensor, actions: th.Tensor) -> th.Tensor:
    """Each row's entry for its action."""
    return values.gather(1, actions.view(-1, 1)).view(-1)
