"""Makes a policy's first layers learn as if their inputs were standardised, by running statistics.

That is every linear or LSTM layer that takes the observations as they are, whatever the policy's class.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from torch import nn

from sb3_derl.common.arrays import Observations, by_key, flatten, in_place
from sb3_derl.common.encoding import ActionEncoder, FlatInputs
from sb3_derl.common.masks import split_masks
from sb3_derl.common.scaled_layer import ScaledLayer
from sb3_derl.common.spaces import parts
from sb3_derl.data.transitions import Transitions
from sb3_derl.learning.scaling.first_layers import first_layers
from sb3_derl.learning.scaling.statistics import ODD, InputStatistics

_SETTLED = 20_000  # steps, after which the statistics move slowly
_FEWEST_COUNTED, _MOST_WAITING = 16, 512  # steps at a time


class InputLayer(ScaledLayer):
    """``W x + b = W' ((x - centre) * gain) + b'``.

    :param places: the layer's inputs that are observations.
    :param columns: where each of those lies among the statistics.
    """

    def __init__(self, layer: nn.Module, places: np.ndarray, columns: np.ndarray) -> None:
        super().__init__(layer)
        self._places = places
        self._columns = columns
        #: The centre and the gain of each input.
        self.terms = th.tensor([[0.0], [1.0]]).repeat(1, self.parameters()[0].shape[1])

    def terms_for(self, centre: np.ndarray, gain: np.ndarray) -> th.Tensor:
        terms = self.terms.numpy().copy()
        terms[:, self._places] = centre[self._columns], gain[self._columns]
        return th.from_numpy(terms)

    def _terms_like(self, weight: Any) -> Any:
        return self.terms.numpy() if isinstance(weight, np.ndarray) else self.terms.to(weight)

    def scale_weights(self, weight: Any, bias: Any) -> None:
        centre, gain = self._terms_like(weight)
        bias += weight @ centre
        weight /= gain

    def scale_gradient(self, weight: Any, bias: Any) -> None:
        centre, gain = self._terms_like(weight)
        weight -= bias[:, None] * centre
        weight *= gain

    def unscale_step(self, weight: Any, bias: Any) -> None:
        centre, gain = self._terms_like(weight)
        weight *= gain
        bias -= weight @ centre

    def parameters_under(self, terms: th.Tensor) -> list[th.Tensor]:
        """The raw weight and bias that have the present ``W'`` and ``b'``, under these other terms."""
        weight, bias = (parameter.detach().to("cpu", th.float64, copy=True) for parameter in self.parameters())
        self.scale_weights(weight, bias)
        centre, gain = terms.double()
        weight = (weight * gain).float()
        bias = (bias - weight.double() @ centre).float()
        return [new.to(old) for new, old in zip((weight, bias), self.parameters(), strict=True)]


class InputScaling:
    """:param run: runs every network of a policy on a batch of observations, so that its first layers can be found."""

    def __init__(self, policy: BasePolicy, run: Callable[[Observations], None]) -> None:
        found = first_layers(policy, run)
        all_spaces = by_key(parts(policy.observation_space))
        # The parts of the observation that some layer takes as they are, in the order of the statistics.
        self._spaces = {key: space for key, space in all_spaces.items() if any(key in own for own in found.values())}
        self._flatten = {key: FlatInputs(space) for key, space in self._spaces.items()}
        self._actions = ActionEncoder(policy.action_space)
        sizes = [spaces.flatdim(space) for space in self._spaces.values()]
        self._columns = dict(zip(self._spaces, np.split(np.arange(sum(sizes)), np.cumsum(sizes)), strict=False))

        self.statistics = InputStatistics(sum(sizes))
        self.layers = [
            InputLayer(layer, np.r_[*places.values()], np.concatenate([self._columns[key] for key in places]))
            for layer, places in found.items()
        ]
        #: The least and the greatest value of each input in training. They keep one odd value from the networks.
        self.bounds = np.array([[-np.inf], [np.inf]], np.float32).repeat(sum(sizes), axis=1)
        self.has_floats = any(isinstance(space, spaces.Box) for space in self._spaces.values())
        self._terms: np.ndarray | None = None
        self._waiting: list[Transitions] = []
        self._waiting_steps = 0
        self._is_pretrained = False
        self.remember_weights()

    @th.no_grad()
    def spread_features(self, layers: list[InputLayer]) -> None:
        """Give new orthogonal layers with few inputs the variance that those with many have, and spread their biases.

        Otherwise their features are small, and all bend at the mean, so a fine function of a few inputs comes slowly.
        """
        for layer in layers:
            weight, bias = layer.parameters()
            if (share := weight.shape[1] / weight.shape[0]) < 1:
                weight /= math.sqrt(share)
                bias.normal_(0, math.sqrt(2 * (1 - share)))
        self.remember_weights()

    def clipped(self, observations: Observations) -> Observations:
        """A batch of observations along one axis, within the bounds."""
        clipped = dict(by_key(observations))
        for key, space in self._spaces.items():
            if isinstance(space, spaces.Box):
                low, high = self.bounds[:, self._columns[key]].reshape(2, *space.shape)
                clipped[key] = np.maximum(np.minimum(clipped[key], high), low)
        return clipped if isinstance(observations, dict) else clipped[""]

    def _fingerprint(self) -> float:
        return sum(parameter.sum().item() for layer in self.layers for parameter in layer.parameters())

    def remember_weights(self) -> None:
        """These weights are our own doing. Any later change is a script's, which has loaded or trained them."""
        if self.statistics.count < _SETTLED:
            self._known_weights = self._fingerprint()

    def _must_keep_function(self) -> bool:
        """Young statistics move far. New weights just follow them, but a script's must keep their function."""
        return self.statistics.count < _SETTLED and (self._is_pretrained or self._fingerprint() != self._known_weights)

    def observe(self, steps: Transitions) -> None:
        self._waiting.append(steps)
        self._waiting_steps += steps.terminated.size

    def _rows(self, field: str) -> np.ndarray:
        batches = [by_key(flatten(split_masks(getattr(steps, field))[0])) for steps in self._waiting]
        columns = [flat(np.concatenate([batch[key] for batch in batches])) for key, flat in self._flatten.items()]
        return columns[0] if len(columns) == 1 else np.concatenate(columns, axis=1)

    def update(self, is_learning: bool) -> None:
        """Count what was observed, and follow the statistics. A policy that does not learn stays as it is."""
        statistics = self.statistics
        self._is_pretrained = self._must_keep_function()
        if self._waiting_steps < min(max(statistics.count // 8, _FEWEST_COUNTED), _MOST_WAITING):
            return
        rows = self._rows("observations")
        statistics.add(rows)
        if statistics.jitter().any():
            rewards = np.concatenate([steps.rewards.ravel() for steps in self._waiting])
            actions = np.concatenate([self._actions(steps.actions) for steps in self._waiting])
            statistics.test_jitter(rows, self._rows("next_observations"), rewards, actions)
        self._waiting, self._waiting_steps = [], 0
        if is_learning and all(layer.is_trained for layer in self.layers):
            gain = 1 / statistics.scale()
            # An input that rested has weights that were never trained, which its new gain would magnify.
            has_woken = statistics.count > _SETTLED and self._terms is not None and (gain > 2 * self._terms[1]).any()
            self._set_terms(np.array([statistics.mean, gain]), keep_function=self._is_pretrained or bool(has_woken))
            self.remember_weights()

    def _set_terms(self, terms: np.ndarray, keep_function: bool) -> None:
        centre, gain = self._terms = terms
        self.bounds = np.array([centre - ODD / gain, centre + ODD / gain], np.float32)
        targets = [layer.terms for layer in self.layers]
        sources = [layer.terms_for(centre, gain) for layer in self.layers]
        if not keep_function:
            for layer, new in zip(self.layers, sources.copy(), strict=True):
                targets += [parameter.detach() for parameter in layer.parameters()]
                sources += layer.parameters_under(new)
        in_place("copy_", targets, sources)

    def state_dict(self) -> dict[str, Any]:
        statistics = self.statistics.state_dict()
        return {"statistics": statistics, "terms": self._terms, "is_pretrained": self._must_keep_function()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The policy has its weights already. Statistics of other inputs than these are left, and start anew."""
        if state["statistics"]["mean"].shape != self.statistics.mean.shape:
            return
        self.statistics.load_state_dict(state["statistics"])
        self._is_pretrained = state["is_pretrained"]
        if state["terms"] is not None:
            self._set_terms(state["terms"], keep_function=True)
        self.remember_weights()
