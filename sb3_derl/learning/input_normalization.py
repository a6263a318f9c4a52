"""A layer that standardises a policy's inputs, by running statistics.

It goes in front of every linear or LSTM layer that takes the observations as they are, whatever the policy's class.
Anything else that reads them, such as a convolution or an embedding, gets them raw. A ``state_dict`` has the layer
folded into the weights after it, so that it fits the stock policy.
"""

import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from torch import nn

from sb3_derl.common.arrays import Observations, as_array, each
from sb3_derl.common.encoding import FlatInputs
from sb3_derl.common.spaces import parts

#: The farthest input so far is at most this many scales from the centre, which puts a floor under the scale.
FARTHEST = 5.0
#: Where a normalised input is clipped.
CLIP = 10.0
_PRECISION = 1e-5  # of an input's size. Smaller changes are the rounding of float32
_SETTLED = 20_000  # steps, after which the statistics move slowly
_MOST_WAITING = 128  # steps that may wait to be counted
_PROBES = 8


class InputStatistics:
    """The mean, variance and range of each input, over all steps so far."""

    def __init__(self, size: int) -> None:
        self.count = 0
        self.mean = np.zeros(size)
        self.variance = np.zeros(size)
        self.low = np.full(size, np.inf)
        self.high = np.full(size, -np.inf)

    def add(self, rows: np.ndarray) -> None:
        self.count += len(rows)
        weight = len(rows) / self.count
        mean = rows.mean(axis=0, dtype=np.float64)
        deviations = rows - mean.astype(np.float32)
        variance = np.einsum("ij,ij->j", deviations, deviations) / len(rows)
        gap = mean - self.mean
        self.mean = self.mean + weight * gap
        self.variance = self.variance + weight * (variance - self.variance + (1 - weight) * gap**2)
        self.low = np.minimum(self.low, rows.min(axis=0))
        self.high = np.maximum(self.high, rows.max(axis=0))

    def scale(self) -> np.ndarray:
        """The standard deviation, with its floor. An input that has never moved is scaled by its size, or by 1."""
        reach = np.maximum(self.high - self.mean, self.mean - self.low)
        floor = np.maximum(reach / FARTHEST, _PRECISION * np.abs(self.mean))
        scale = np.maximum(np.sqrt(self.variance), np.maximum(floor, 1e-20))
        return np.where(self.high > self.low, scale, np.maximum(np.abs(self.mean), 1))


class InputNormalizer(nn.Module):
    """``clip((x - centre) * gain, -limit, limit)``. It starts as the identity."""

    terms: th.Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        # One tensor, so that a single copy changes it all.
        self.register_buffer("terms", th.tensor([[0.0], [1.0], [th.inf]]).repeat(1, size), persistent=False)

    def forward(self, inputs: th.Tensor, columns: slice = slice(None)) -> th.Tensor:
        centre, gain, limit = self.terms[:, columns]
        return ((inputs - centre) * gain).clamp(-limit, limit)


class Block(NamedTuple):
    """Where one part of the observation lies: among a layer's inputs, and among the normaliser's."""

    in_layer: slice
    in_normalizer: slice


@dataclass
class _Hooks:
    """What the normaliser does to one layer."""

    blocks: list[Block]
    weight: str
    bias: str

    def normalize(self, layer: Any, arguments: tuple) -> tuple:
        inputs = arguments[0].clone()
        for block in self.blocks:
            inputs[..., block.in_layer] = layer.normalizer(arguments[0][..., block.in_layer], block.in_normalizer)
        return inputs, *arguments[1:]

    def folded(self, weight: th.Tensor, bias: th.Tensor, terms: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """The parameters that compute the same from raw inputs."""
        weight = weight.detach().clone()
        for block in self.blocks:
            centre, gain, _ = terms[:, block.in_normalizer]
            weight[:, block.in_layer] *= gain
            bias = bias.detach() - weight[:, block.in_layer] @ centre
        return weight, bias

    def unfolded(self, weight: th.Tensor, bias: th.Tensor, terms: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """The parameters that compute the same from normalised inputs."""
        weight = weight.detach().to(terms.device, copy=True)
        for block in self.blocks:
            centre, gain, _ = terms[:, block.in_normalizer]
            bias = bias.detach().to(terms.device) + weight[:, block.in_layer] @ centre
            weight[:, block.in_layer] /= gain
        return weight, bias

    def on_save(self, layer: Any, state: dict[str, th.Tensor], prefix: str, _: object) -> None:
        weight, bias = prefix + self.weight, prefix + self.bias
        state[weight], state[bias] = self.folded(state[weight], state[bias], layer.normalizer.terms)

    def on_load(self, layer: Any, state: dict[str, th.Tensor], prefix: str, *_: object) -> None:
        weight, bias = prefix + self.weight, prefix + self.bias
        if weight in state and bias in state and state[weight].shape == layer.get_parameter(self.weight).shape:
            state[weight], state[bias] = self.unfolded(state[weight], state[bias], layer.normalizer.terms)


class InputNormalization:
    """Puts one :class:`InputNormalizer` into a policy, and keeps it up to date.

    :param run: runs every network of a policy on a batch of observations, so that its first layers can be found.
    """

    def __init__(self, policy: BasePolicy, run: Any) -> None:
        found = _first_layers(policy, run)
        spaces_by_key = _by_key(parts(policy.observation_space))
        #: The parts of the observation that some layer takes as they are, in the normaliser's order.
        self.keys = [key for key in spaces_by_key if any(key in places for places in found.values())]
        self._flatten = {key: FlatInputs(spaces_by_key[key]) for key in self.keys}
        sizes = [spaces.flatdim(spaces_by_key[key]) for key in self.keys]
        ends = np.cumsum(sizes, dtype=int).tolist()
        columns = {key: slice(end - size, end) for key, size, end in zip(self.keys, sizes, ends, strict=True)}

        self.statistics = InputStatistics(sum(sizes))
        self.normalizer = InputNormalizer(sum(sizes)).to(policy.device)
        self._layers: list[tuple[nn.Module, _Hooks]] = []
        for name, places in found.items():
            layer = policy.get_submodule(name)
            blocks = [Block(place, columns[key]) for key, place in places.items()]
            hooks = _Hooks(blocks, *_parameter_names(layer))
            layer.normalizer = self.normalizer
            layer.register_forward_pre_hook(hooks.normalize)
            layer.register_state_dict_post_hook(_OnSave(hooks))
            layer.register_load_state_dict_pre_hook(hooks.on_load)
            self._layers.append((layer, hooks))
        self._waiting: list[np.ndarray] = []
        self._is_pretrained = False
        self.remember_weights()

    @property
    def is_in_use(self) -> bool:
        return bool(self._layers)

    def covers(self, layers: list[nn.Module], size: int) -> bool:
        """Whether it serves these very layers, with the whole flat observation first among their inputs."""
        own = {layer for layer, _ in self._layers}
        return own == set(layers) and self.statistics.mean.size == size

    def parameters(self) -> list[nn.Parameter]:
        """The weight and the bias of each layer after the normaliser."""
        return [getattr(layer, name) for layer, hooks in self._layers for name in (hooks.weight, hooks.bias)]

    def _fingerprint(self) -> float:
        return sum(parameter.sum().item() for parameter in self.parameters())

    def remember_weights(self) -> None:
        """These weights are our own doing. Any later change is a script's, which has loaded or trained them."""
        if self.statistics.count < _SETTLED:
            self._known_weights = self._fingerprint()

    def _must_keep_function(self) -> bool:
        """Young statistics move far. New weights just follow them, but a script's must keep their function."""
        return self.statistics.count < _SETTLED and (self._is_pretrained or self._fingerprint() != self._known_weights)

    def observe(self, observations: Observations) -> None:
        """Take in a batch of observations along one axis."""
        by_key = _by_key(observations)
        columns = [self._flatten[key](by_key[key]) for key in self.keys]
        self._waiting.append(columns[0] if len(columns) == 1 else np.concatenate(columns, axis=1))

    def update(self, is_learning: bool) -> None:
        """Count what was observed, and move the normaliser. A policy that does not learn stays as it is."""
        self._is_pretrained = self._must_keep_function()
        if sum(map(len, self._waiting)) <= min(self.statistics.count // 8, _MOST_WAITING - 1):
            return
        self.statistics.add(np.concatenate(self._waiting))
        self._waiting = []
        if is_learning and all(parameter.requires_grad for parameter in self.parameters()):
            self.move(keep_function=self._is_pretrained)

    @th.no_grad()
    def move(self, keep_function: bool) -> None:
        """Set the normaliser from the statistics."""
        old = self.normalizer.terms
        terms = [self.statistics.mean, 1 / self.statistics.scale(), np.full(old.shape[1], CLIP)]
        new = th.as_tensor(np.array(terms, np.float32), device=old.device)
        targets, sources = [old], [new]
        if keep_function:
            targets += self.parameters()
            for layer, hooks in self._layers:
                raw = hooks.folded(layer.get_parameter(hooks.weight), layer.get_parameter(hooks.bias), old)
                sources += hooks.unfolded(*raw, new)
        th._foreach_copy_(targets, sources)  # one call, which Ctrl-C cannot cut in two

    def state_dict(self) -> dict[str, Any]:
        terms = as_array(self.normalizer.terms).copy()
        return {"statistics": dict(vars(self.statistics)), "terms": terms, "is_pretrained": self._must_keep_function()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self.statistics).update(state["statistics"])
        self.normalizer.terms.copy_(th.from_numpy(state["terms"]))
        self._is_pretrained = state["is_pretrained"]


@dataclass
class _OnSave:
    """torch marks a hook for ``state_dict`` with an attribute, which a bound method cannot take."""

    hooks: _Hooks

    def __call__(self, *arguments: Any) -> None:
        self.hooks.on_save(*arguments)


def _by_key(observations: Observations) -> dict[str, Any]:
    return observations if isinstance(observations, dict) else {"": observations}


def _parameter_names(layer: nn.Module) -> tuple[str, str]:
    return ("weight_ih_l0", "bias_ih_l0") if isinstance(layer, nn.LSTM) else ("weight", "bias")


def _probe(space: spaces.Space, rng: np.random.Generator) -> np.ndarray:
    space = copy.deepcopy(space)
    space.seed(int(rng.integers(2**31)))
    if isinstance(space, spaces.Box) and space.dtype.kind == "f":  # its bounds may be too wide to sample
        return rng.random((_PROBES, *space.shape)).clip(space.low, space.high).astype(space.dtype)
    return np.array([space.sample() for _ in range(_PROBES)])


def _first_layers(policy: BasePolicy, run: Any) -> dict[str, dict[str, slice]]:
    """By their names, the layers that are fed parts of a random observation, and where each part lies."""
    rng = np.random.default_rng(0)
    spaces_by_key = _by_key(parts(policy.observation_space))
    observations = each(lambda space: _probe(space, rng), parts(policy.observation_space))
    flat = {
        key: FlatInputs(space)(_by_key(observations)[key])
        for key, space in spaces_by_key.items()
        if not is_image_space(space)
    }
    names = {
        layer: name
        for name, layer in policy.named_modules()
        if type(layer) in (nn.Linear, nn.LSTM) and _parameter_names(layer)[1] in dict(layer.named_parameters())
    }
    found: dict[str, dict[str, slice]] = {}

    def note(layer: nn.Module, arguments: tuple) -> None:
        inputs = as_array(arguments[0].float()).reshape(-1, arguments[0].shape[-1])
        if len(inputs) == _PROBES and (places := _places(inputs, flat)):
            found[names[layer]] = places

    handles = [layer.register_forward_pre_hook(note) for layer in names]
    try:
        run(observations)
    finally:
        for handle in handles:
            handle.remove()
    return found


def _places(inputs: np.ndarray, flat: dict[str, np.ndarray]) -> dict[str, slice]:
    """The columns of ``inputs`` that equal each of the ``flat`` parts."""
    places: dict[str, slice] = {}
    is_free = np.ones(inputs.shape[1], bool)
    for key, part in flat.items():
        anchor = int(part.std(axis=0).argmax())
        for start in np.flatnonzero((inputs == part[:, anchor, None]).all(axis=0)) - anchor:
            place = slice(int(start), int(start) + part.shape[1])
            if start >= 0 and is_free[place].all() and np.array_equal(inputs[:, place], part):
                places[key] = place
                is_free[place] = False
                break
    return places
