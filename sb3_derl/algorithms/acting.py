"""Drawing actions from a policy. For a stock MLP on the CPU, NumPy does it several times faster than torch."""

import math
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.dqn.policies import DQNPolicy
from torch import nn

from sb3_derl.common.transitions import Observations

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Actor:
    """Acts with any SB3 policy. A Q-network acts greedily."""

    def __init__(self, policy: Any) -> None:
        self._policy = policy
        self._device = policy.device

    def prepare(self) -> None:
        """Call this after the policy has trained, and before it acts again."""
        self._policy.set_training_mode(False)

    def __call__(self, observations: Observations, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """An action for each environment, flat and unclipped, and its log-probability."""
        with th.no_grad():
            inputs = obs_as_tensor(observations, self._device)
            if isinstance(self._policy, DQNPolicy):
                actions = self._policy(inputs)
                log_probs = th.zeros(len(actions))
            else:
                actions, _, log_probs = self._policy(inputs)
        return (actions.flatten(1) if actions.ndim > 2 else actions).cpu().numpy(), log_probs.cpu().numpy()


class MlpActor(Actor):
    """The same, through NumPy views of the weights."""

    def __init__(self, policy: Any) -> None:
        super().__init__(policy)
        self._greedy = isinstance(policy, DQNPolicy)
        layers = policy.q_net.q_net if self._greedy else [*policy.mlp_extractor.policy_net, policy.action_net]
        self._parameters = [tensor for layer in layers for tensor in layer.parameters()]
        self._relu = policy.activation_fn is nn.ReLU
        self._one_hot = isinstance(policy.observation_space, spaces.Discrete)
        self._gaussian = isinstance(policy.action_space, spaces.Box)
        self._addresses: list[int] = []

    @staticmethod
    def fits(policy: Any) -> bool:
        space = policy.observation_space
        return (
            type(policy) in (ActorCriticPolicy, DQNPolicy)
            and policy.device.type == "cpu"
            and policy.features_extractor_class is FlattenExtractor
            and policy.activation_fn in (nn.ReLU, nn.Tanh)
            and not getattr(policy, "use_sde", False)
            and isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiBinary)
            and not is_image_space(space)
            and isinstance(policy.action_space, spaces.Box | spaces.Discrete)
        )

    def prepare(self) -> None:
        addresses = [tensor.data_ptr() for tensor in self._parameters]
        if addresses != self._addresses:
            self._addresses = addresses
            arrays = [tensor.detach().numpy().T for tensor in self._parameters]
            self._first, *self._rest = zip(arrays[::2], arrays[1::2], strict=True)

    def outputs(self, observations: np.ndarray) -> np.ndarray:
        """The logits, means or Q-values."""
        weight, bias = self._first
        if self._one_hot:
            hidden = weight[observations.reshape(-1)]
        else:
            hidden = observations.reshape(len(observations), -1).astype(np.float32, copy=False).dot(weight)
        hidden += bias
        for weight, bias in self._rest:
            hidden = (np.maximum(hidden, 0) if self._relu else np.tanh(hidden)).dot(weight)
            hidden += bias
        return hidden

    def __call__(self, observations: Observations, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        outputs = self.outputs(observations)
        if self._greedy:
            return outputs.argmax(axis=1), np.zeros(len(outputs), np.float32)
        if self._gaussian:
            log_std = self._policy.log_std.detach().numpy()
            noise = rng.standard_normal(outputs.shape, dtype=np.float32)
            return outputs + noise * np.exp(log_std), -(0.5 * noise**2 + log_std + _LOG_ROOT_TWO_PI).sum(axis=1)
        actions = (outputs + rng.gumbel(size=outputs.shape)).argmax(axis=1)
        return actions, outputs[np.arange(len(actions)), actions] - np.logaddexp.reduce(outputs, axis=1)


def make_actor(policy: Any) -> Actor:
    return MlpActor(policy) if MlpActor.fits(policy) else Actor(policy)
