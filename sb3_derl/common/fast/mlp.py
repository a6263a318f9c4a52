"""A stock MLP without the overhead of its modules: in NumPy to act, and as bare torch functions to learn."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch as th
from torch import nn
from torch.nn import functional as F

from sb3_derl.common.arrays import Observations
from sb3_derl.common.encoding import FlatInputs
from sb3_derl.common.fast import is_enabled


def _relu(hidden: np.ndarray) -> np.ndarray:
    return np.maximum(hidden, 0, out=hidden)


def _normalized(hidden: np.ndarray) -> np.ndarray:
    hidden = hidden - hidden.sum(axis=1, keepdims=True) / hidden.shape[1]
    return hidden / np.sqrt((hidden * hidden).sum(axis=1, keepdims=True) / hidden.shape[1] + _NORM_EPSILON)


_NORM_EPSILON = 1e-5
_ACTIVATIONS: dict[type, tuple[Callable, Callable]] = {
    nn.ReLU: (th.relu, _relu),
    nn.Tanh: (th.tanh, np.tanh),
    nn.GroupNorm: (lambda hidden: th.layer_norm(hidden, hidden.shape[1:]), _normalized),
}


def unnested(layers: Iterable[nn.Module]) -> list[Any]:
    return [part for layer in layers for part in (unnested(layer) if type(layer) is nn.Sequential else [layer])]


def _is_plain(layer: nn.Module) -> bool:
    if type(layer) is nn.GroupNorm:  # with one group and no weights, it is a layer norm for any width
        return (layer.num_groups, layer.affine, layer.eps) == (1, False, _NORM_EPSILON)
    return type(layer) in _ACTIVATIONS or (type(layer) is nn.Linear and layer.bias is not None)


def fits(policy: nn.Module, classes: tuple[type, ...], layers: Iterable[nn.Module]) -> bool:
    """Whether a policy is one of SB3's ``classes``, on the CPU, with plain ``layers`` and nothing hooked to it."""
    return (
        is_enabled()
        and type(policy) in classes
        and all(map(_is_plain, unnested(layers)))
        and all(parameter.is_cpu and parameter.dtype == th.float32 for parameter in policy.parameters())
        and not any(hooks for m in policy.modules() for name, hooks in vars(m).items() if "ward_" in name)
        and FlatInputs.fits(policy)
    )


class Chain:
    """Runs ``layers``, which are linear ones and activations, on what ``inputs`` makes of observations."""

    def __init__(self, inputs: FlatInputs, layers: Iterable[Any]) -> None:
        self._inputs, self._layers = inputs, unnested(layers)
        self._linear = [layer for layer in self._layers if type(layer) is nn.Linear]
        self._addresses: list[int] = []
        self._first: Any
        self._rest: list[Any]

    def __reduce__(self) -> tuple[type, tuple]:
        return Chain, (self._inputs, self._layers)  # a copy takes views of its own weights

    def __call__(self, hidden: th.Tensor) -> th.Tensor:
        for layer in self._layers:
            kind = type(layer)
            hidden = F.linear(hidden, layer.weight, layer.bias) if kind is nn.Linear else _ACTIVATIONS[kind][0](hidden)
        return hidden

    def prepare(self) -> None:
        """Make sure that :meth:`numpy` sees the weights' present memory."""
        addresses = [tensor.data_ptr() for layer in self._linear for tensor in (layer.weight, layer.bias)]
        if addresses != self._addresses:
            self._addresses = addresses
            self._first, *self._rest = (
                (layer.weight.detach().numpy().T, layer.bias.detach().numpy())
                if type(layer) is nn.Linear
                else (_ACTIVATIONS[type(layer)][1], None)
                for layer in self._layers
            )

    def on(self, hidden: np.ndarray) -> np.ndarray:
        """A single linear layer, on another chain's outputs."""
        return hidden.dot(self._first[0]) + self._first[1]

    def numpy(self, observations: Observations) -> np.ndarray:
        hidden = self._inputs.times(observations, self._first[0])
        hidden += self._first[1]
        for operand, bias in self._rest:
            if bias is None:
                hidden = operand(hidden)
            else:
                hidden = hidden.dot(operand)
                hidden += bias
        return hidden
