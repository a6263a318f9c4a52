"""What every network has: a stock policy, its two normalisations, and an actor."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import nn

from sb3_derl.common.arrays import Observations, as_array, as_tensors, leaves
from sb3_derl.common.encoding import FlatInputs
from sb3_derl.common.fast.mlp import Chain, is_plain_mlp, is_unchanged
from sb3_derl.common.masks import split_masks
from sb3_derl.common.randomness import Randomness
from sb3_derl.common.spaces import is_float, is_picture, magnitudes, parts
from sb3_derl.data.rollout import Sequences
from sb3_derl.learning.distributions import ActionDistribution
from sb3_derl.learning.input_normalization import InputNormalization
from sb3_derl.learning.popart import PopArt


class Inputs(NamedTuple):
    """:class:`Sequences` as tensors. For the shortcut, ``observations`` are flat and normalised already."""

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
    :param scale_inputs: ``"auto"`` normalises the inputs. ``True`` only divides the first weights by their bounds.
    """

    is_recurrent: ClassVar[bool] = False

    def __init__(self, policy: BasePolicy, role: str, scale_inputs: bool | str = False) -> None:
        self.policy: Any = policy
        self.role = role
        self.device = policy.device
        self.has_pictures = any(map(is_picture, leaves(parts(policy.observation_space))))
        self._flat: FlatInputs | None = None
        self._chains: dict[str, Chain] = {}
        self._terms: np.ndarray | None = None

        self.normalization: InputNormalization | None = None
        if scale_inputs == "auto":
            policy.set_training_mode(False)
            with th.no_grad(), th.random.fork_rng(devices=[]):
                normalization = InputNormalization(policy, self._run_everything)
            self.normalization = normalization if normalization.is_in_use else None
        elif scale_inputs:
            self._divide_by_bounds()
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

    @abstractmethod
    def _first_layers(self) -> list[nn.Module]:
        """The layers of a stock policy that take the extracted features."""

    def _layers(self) -> list[nn.Module]:
        return [layer for layers in self._mlps().values() for layer in layers]

    def _has_a_shortcut(self) -> bool:
        return FlatInputs.fits(self.policy) and is_plain_mlp(self.policy, self._layers)

    def inspect(self) -> None:
        """Take the policy as it now is: a script may have changed it."""
        self._flat = None
        self._chains = {}
        size = spaces.flatdim(self.policy.observation_space)
        if self._has_a_shortcut() and (not self.normalization or self.normalization.covers(self._first_layers(), size)):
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
        if self.normalization and self._flat:
            self._terms = self.normalization.normalizer.terms.numpy()

    def set_training(self, mode: bool) -> None:
        """Dropout and batch norm behave differently in training. The shortcut has neither."""
        if not self._flat:
            self.policy.set_training_mode(mode)

    def blank_state(self, n_envs: int) -> np.ndarray | None:
        """A recurrent policy's state at the start of an episode."""
        return None

    def _rows(self, observations: Observations) -> np.ndarray:
        """The shortcut's inputs: what the features extractor and the normaliser would make of these."""
        assert self._flat is not None
        rows = self._flat(observations)
        if self._terms is None:
            return rows
        centre, gain, limit = self._terms
        rows = rows - centre
        rows *= gain
        np.minimum(rows, limit, out=rows)
        return np.maximum(rows, -limit, out=rows)

    def inputs(self, sequences: Sequences) -> Inputs:
        observations, masks = split_masks(sequences.observations)
        tensors = th.from_numpy(self._rows(observations)) if self._flat else as_tensors(observations, self.device)
        return Inputs(tensors, None if masks is None else self.tensor(masks))

    def tensor(self, array: np.ndarray) -> th.Tensor:
        return as_tensors(array, self.device)

    def action_tensor(self, actions: np.ndarray) -> th.Tensor:
        is_discrete = isinstance(self.policy.action_space, spaces.Discrete)
        return self.tensor(actions.astype(np.int64 if is_discrete else np.float32))

    @th.no_grad()
    def predict(
        self,
        observations: Observations,
        deterministic: bool,
        state: Any = None,
        episode_start: np.ndarray | None = None,
    ) -> tuple[np.ndarray, Any]:
        """Discrete actions for masked observations, with torch's global generator. The state is as in SB3."""
        self.prepare()
        return choose(self.distribution(self.inputs(Sequences(observations))), deterministic), state

    @th.no_grad()
    def _divide_by_bounds(self) -> None:
        space = self.policy.observation_space
        if is_float(space) and self.policy.features_extractor_class is FlattenExtractor and is_unchanged(self.policy):
            for layer in self._first_layers():
                next(layer.parameters())[:, : spaces.flatdim(space)].div_(self.tensor(magnitudes(space).ravel()))

    def start_values_at_zero(self) -> None:
        """Random first values would be in units of their own, and drown small rewards."""
        for parameter in self.popart.parameters():
            parameter.detach().zero_()
        if self.normalization:
            self.normalization.remember_weights()

    def _normalized_parameters(self) -> list[th.Tensor]:
        return [*(self.normalization.parameters() if self.normalization else ()), *self.popart.parameters()]

    def state_dict(self) -> dict[str, Any]:
        """The policy's own ``state_dict`` has both normalisations folded in, which rounds. This has them apart."""
        return {
            "inputs": self.normalization.state_dict() if self.normalization else None,
            "values": self.popart.state_dict(),
            "parameters": [as_array(parameter).copy() for parameter in self._normalized_parameters()],
        }

    @th.no_grad()
    def load_state_dict(self, state: dict[str, Any]) -> None:
        if bool(self.normalization) != bool(state["inputs"]):
            raise ValueError("scale_inputs cannot change to or from 'auto' on a saved model")
        self.popart.load_state_dict(state["values"])
        for parameter, saved in zip(self._normalized_parameters(), state["parameters"], strict=True):
            parameter.copy_(self.tensor(saved))
        if self.normalization:
            self.normalization.load_state_dict(state["inputs"])
            self.normalization.remember_weights()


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
        # gSDE has noise for each environment, so it needs them all.
        self.is_costly = network.has_pictures and not any(
            vars(part).get("use_sde") for part in network.policy.modules()
        )
        self._random = random

    def act(
        self, observations: Observations, episode_starts: np.ndarray, noise: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """An action for each environment, flat and unclipped, and its log-probability."""
        state = self.state
        if state is not None and episode_starts.any():
            state = state.copy()  # the rollout keeps the old one
            state[episode_starts] = 0
        actions, log_probs, self.state = self.network.act(observations, self._random, noise, state)
        return actions, log_probs
