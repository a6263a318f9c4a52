"""What every network has: a stock policy, the running scales of its inputs and values, and an actor."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from torch import nn

from sb3_derl.common.arrays import Observations, as_array, as_tensors, leaves
from sb3_derl.common.encoding import FlatInputs
from sb3_derl.common.fast.mlp import Chain, is_plain_mlp
from sb3_derl.common.masks import split_masks
from sb3_derl.common.randomness import Randomness
from sb3_derl.common.scaled_layer import ScaledLayer
from sb3_derl.common.spaces import is_picture, parts
from sb3_derl.data.rollout import Sequences
from sb3_derl.learning.distributions import ActionDistribution
from sb3_derl.learning.scaling.inputs import InputScaling
from sb3_derl.learning.scaling.pictures import PictureScaling
from sb3_derl.learning.scaling.popart import PopArt


class Inputs(NamedTuple):
    """:class:`Sequences` as tensors. For the shortcut, ``observations`` are flat already."""

    observations: Any
    masks: th.Tensor | None = None
    episode_starts: th.Tensor | None = None
    state: th.Tensor | None = None


class Action(NamedTuple):
    """For each environment: an action, flat and unclipped, its log-probability, and the policy's state after it."""

    actions: np.ndarray
    log_probs: np.ndarray
    state: np.ndarray | None = None


class Network(ABC):
    """Runs a policy through SB3's methods or, if it is a stock MLP on the CPU, by a shortcut with the same results.

    :param policy: any of the stock algorithm's policies, or a subclass.
    :param role: the name under which :class:`Sequences` carry this policy's state.
    :param scale_inputs: learn as if the inputs were standardised.
    """

    is_recurrent: ClassVar[bool] = False

    def __init__(self, policy: BasePolicy, role: str, scale_inputs: bool = False) -> None:
        self.policy: Any = policy
        self.role = role
        self.device = policy.device
        self.has_pictures = any(map(is_picture, leaves(parts(policy.observation_space))))
        self._flat: FlatInputs | None = None
        self._chains: dict[str, Chain] = {}
        self._bounds: np.ndarray | None = None

        self.pictures = PictureScaling(policy)
        self.input_scaling: InputScaling | None = None
        if scale_inputs:
            policy.set_training_mode(False)
            with th.no_grad(), th.random.fork_rng(devices=[]):
                scaling = InputScaling(policy, self._run_everything)
            self.input_scaling = scaling if scaling.layers else None
        self.popart = PopArt(
            [head for head in self._value_heads() if type(head) is nn.Linear and head.bias is not None]
        )
        self.inspect()

    @abstractmethod
    def act(
        self,
        observations: Observations,
        random: Randomness,
        noise: np.ndarray | None = None,
        state: np.ndarray | None = None,
    ) -> Action:
        """A Gaussian policy uses ``noise``, if that is given, in place of its own standard normal draws."""

    @abstractmethod
    def distribution(self, inputs: Inputs) -> ActionDistribution:
        """The policy in these states."""

    @abstractmethod
    def log_probs(self, inputs: Inputs, actions: th.Tensor) -> th.Tensor:
        """The log-probability of each action."""

    @abstractmethod
    def _run_everything(self, observations: Observations) -> None:
        """Run every network of the policy, target networks too."""

    @abstractmethod
    def _value_heads(self) -> list[nn.Module]:
        """The layers that give the values."""

    @abstractmethod
    def _mlps(self) -> dict[str, list[nn.Module]]:
        """By name, the layers of each MLP in a stock policy."""

    def scaled_layers(self) -> list[ScaledLayer]:
        return [*(self.input_scaling.layers if self.input_scaling else ()), *self.popart.heads]

    def _layers(self) -> list[nn.Module]:
        return [layer for layers in self._mlps().values() for layer in layers]

    def _has_a_shortcut(self) -> bool:
        return FlatInputs.fits(self.policy) and is_plain_mlp(self.policy, self._layers)

    def inspect(self) -> None:
        """Take the policy as it now is: a script may have changed it."""
        self._flat = None
        self._chains = {}
        if self._has_a_shortcut():
            self._flat = FlatInputs(self.policy.observation_space)
            self._chains = {name: Chain(layers) for name, layers in self._mlps().items()}
        self.prepare()

    @property
    def takes_the_shortcut(self) -> bool:
        return self._flat is not None

    def prepare(self) -> None:
        """Call this after the policy has changed, and before it acts again."""
        self.set_training(False)
        for chain in self._chains.values():
            chain.prepare()
        if self.input_scaling and self.input_scaling.has_floats:
            self._bounds = self.input_scaling.bounds

    def set_training(self, mode: bool) -> None:
        """Dropout and batch norm behave differently in training. The shortcut has neither."""
        if not self._flat:
            self.policy.set_training_mode(mode)

    @property
    def takes_noise(self) -> bool:
        """Whether :meth:`act` uses the noise that it is given."""
        return False

    def blank_state(self, n_envs: int) -> np.ndarray | None:
        """A recurrent policy's state at the start of an episode."""
        return None

    def _rows(self, observations: Observations) -> np.ndarray:
        """The shortcut's inputs: what the features extractor would make of these, without any odd value."""
        assert self._flat is not None
        rows = self._flat(observations)
        if self._bounds is None:
            return rows
        rows = np.minimum(rows, self._bounds[1])
        return np.maximum(rows, self._bounds[0], out=rows)

    def _clipped(self, observations: Observations) -> Observations:
        observations = self.pictures.clipped(observations)
        return self.input_scaling.clipped(observations) if self.input_scaling else observations

    def inputs(self, sequences: Sequences) -> Inputs:
        observations, masks = split_masks(sequences.observations)
        tensors = th.from_numpy(self._rows(observations)) if self._flat else self.tensor(self._clipped(observations))
        return Inputs(tensors, None if masks is None else self.tensor(masks))

    def tensor(self, array: np.ndarray) -> th.Tensor:
        return as_tensors(array, self.device)

    def action_tensor(self, actions: np.ndarray) -> th.Tensor:
        is_discrete = isinstance(self.policy.action_space, spaces.Discrete)
        return self.tensor(actions.astype(np.int64 if is_discrete else np.float32))

    def predict(
        self, observations: Observations, deterministic: bool, state: Any, episode_start: np.ndarray | None
    ) -> tuple[np.ndarray, Any]:
        """Discrete actions for masked observations, by the policy's own methods. The state is as in SB3."""
        raise NotImplementedError

    def start_values_at_zero(self) -> None:
        """Random first values would be in units of their own, and drown small rewards."""
        for head in self.popart.heads:
            for parameter in head.parameters():
                parameter.detach().zero_()
        if self.input_scaling:
            self.input_scaling.remember_weights()

    def state_dict(self) -> dict[str, Any]:
        return {"inputs": self.input_scaling and self.input_scaling.state_dict(), "values": self.popart.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.popart.load_state_dict(state["values"])
        if self.input_scaling and state["inputs"]:
            self.input_scaling.load_state_dict(state["inputs"])


def last_layer(network: nn.Module) -> nn.Module:
    return last_layer(network[-1]) if isinstance(network, nn.Sequential) and len(network) else network


def choose(distribution: ActionDistribution, deterministic: bool) -> np.ndarray:
    """``[rows, choices]``, for discrete actions."""
    assert isinstance(distribution, list)
    picks = [part.argmax(dim=1) if deterministic else th.multinomial(part.exp(), 1)[:, 0] for part in distribution]
    return as_array(th.stack(picks, dim=1))


def of_actions(values: th.Tensor, actions: th.Tensor) -> th.Tensor:
    """Each row's entry for its action."""
    return values.gather(1, actions.view(-1, 1)).view(-1)


class Actor:
    """Runs a network in the environments, and carries its state from one step to the next."""

    def __init__(self, network: Network, n_envs: int, random: Randomness) -> None:
        self.network = network
        self.state = network.blank_state(n_envs)
        # Where the time goes on arithmetic, it pays to run each actor on its own environments alone.
        # gSDE has noise for each environment, so it needs them all.
        self.is_costly = network.has_pictures and not any(
            vars(part).get("use_sde") for part in network.policy.modules()
        )
        self._random = random

    def act(
        self, observations: Observations, episode_starts: np.ndarray, noise: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """An action for each environment, flat and unclipped, and its log-probability."""
        if self.state is not None:
            self.forget(episode_starts)
        actions, log_probs, self.state = self.network.act(observations, self._random, noise, self.state)
        return actions, log_probs

    def forget(self, envs: np.ndarray) -> None:
        """Clear the state of the environments where ``envs`` is true."""
        if self.state is not None and envs.any():
            self.state = self.state.copy()  # the rollout keeps the old one
            self.state[envs] = 0
