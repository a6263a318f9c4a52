"""A stock MLP in NumPy. For small layers, torch spends more time on each call than on its arithmetic."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
import torch as th
from stable_baselines3.common.policies import BasePolicy
from torch import nn

from sb3_derl.common.fast import is_enabled
from sb3_derl.common.overrides import is_from_a_library, overridden_methods

_NORM_EPSILON = 1e-5
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


class _Layer(Protocol):
    def forward(self, inputs: np.ndarray) -> tuple[np.ndarray, Any]:
        """The outputs, and what :meth:`backward` needs."""

    def backward(self, gradient: np.ndarray, kept: Any) -> np.ndarray:
        """From the gradient of the outputs, that of the inputs."""


class _Linear:
    def __init__(self, layer: nn.Linear) -> None:
        self._weight = layer.weight.detach().numpy()
        self._transposed = self._weight.T
        self._bias = layer.bias.detach().numpy()

    def forward(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        outputs = inputs.dot(self._transposed)
        outputs += self._bias
        return outputs, inputs

    def backward(self, gradient: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        return gradient.dot(self._weight)


class _ReLU:
    def forward(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.maximum(inputs, 0), inputs

    def backward(self, gradient: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        return gradient * (inputs > 0)


class _Tanh:
    def forward(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        outputs = np.tanh(inputs)
        return outputs, outputs

    def backward(self, gradient: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return gradient * (1 - outputs * outputs)


class _LayerNorm:
    def forward(self, inputs: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
        outputs = inputs - _row_means(inputs)
        gains = (np.vecdot(outputs, outputs)[:, None] / inputs.shape[1] + _NORM_EPSILON) ** -0.5
        outputs *= gains
        return outputs, (outputs, gains)

    def backward(self, gradient: np.ndarray, kept: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        outputs, gains = kept
        result = outputs * (np.vecdot(gradient, outputs)[:, None] / -outputs.shape[1])
        result += gradient
        result -= _row_means(gradient)
        result *= gains
        return result


def _row_means(rows: np.ndarray) -> np.ndarray:
    return rows.dot(_filled(rows.shape[1], 1 / rows.shape[1]))[:, None]


@lru_cache
def _filled(size: int, value: float) -> np.ndarray:
    """A product with this vector is several times quicker than ``sum`` or ``mean``."""
    return np.full(size, value, np.float32)


_ACTIVATIONS: dict[type, _Layer] = {nn.ReLU: _ReLU(), nn.Tanh: _Tanh(), nn.GroupNorm: _LayerNorm()}


class _WholeChain(th.autograd.Function):
    """All the layers as one node of autograd's graph."""

    @staticmethod
    def forward(context: Any, layers: list[_Layer], inputs: th.Tensor, *parameters: th.Tensor) -> th.Tensor:
        hidden = inputs.detach().numpy()
        context.steps = []
        for layer in layers:
            hidden, kept = layer.forward(hidden)
            context.steps.append((layer, kept))
        return th.from_numpy(hidden)

    @staticmethod
    def backward(context: Any, output_gradient: th.Tensor) -> tuple[th.Tensor | None, ...]:
        _, of_inputs, *of_parameters = context.needs_input_grad
        gradient = output_gradient.numpy()
        gradients: list[np.ndarray] = []
        for index, (layer, kept) in reversed(list(enumerate(context.steps))):
            if of_parameters and isinstance(layer, _Linear):
                gradients[:0] = gradient.T.dot(kept), _filled(len(gradient), 1).dot(gradient)
            if index or of_inputs:
                gradient = layer.backward(gradient, kept)
        return None, th.from_numpy(gradient) if of_inputs else None, *map(th.from_numpy, gradients)


def unnested(layers: Iterable[nn.Module]) -> list[nn.Module]:
    return [part for layer in layers for part in (unnested(layer) if type(layer) is nn.Sequential else [layer])]


def _is_plain(layer: nn.Module) -> bool:
    if type(layer) is nn.GroupNorm:  # with one group and no weights, it is a layer norm for any width
        return (layer.num_groups, layer.affine, layer.eps) == (1, False, _NORM_EPSILON)
    return type(layer) in _ACTIVATIONS or (type(layer) is nn.Linear and layer.bias is not None)


def is_unchanged(policy: nn.Module) -> bool:
    """Whether a policy runs no code of the user's: no overridden method, and no hook."""
    tables = [vars(module).get(name) for module in policy.modules() for name in _HOOKS]
    if None in tables:  # they are private to torch, and without them we cannot tell
        return False
    hooks = [hook for table in tables if table for hook in table.values()]
    return all(map(is_from_a_library, hooks)) and not any(map(overridden_methods, policy.modules()))


def is_plain_mlp(policy: BasePolicy, layers: Callable[[], Iterable[nn.Module]]) -> bool:
    """Whether a policy is a stock one on the CPU, whose ``layers`` a :class:`Chain` can run."""
    return (
        is_enabled()
        and is_unchanged(policy)
        and all(parameter.is_cpu and parameter.dtype == th.float32 for parameter in policy.parameters())
        and all(map(_is_plain, unnested(layers())))
    )


class Chain:
    """Runs linear layers and activations in turn, on flat rows. It calls no hooks."""

    def __init__(self, layers: Iterable[nn.Module]) -> None:
        self._layers = unnested(layers)
        self._parameters = [parameter for layer in self._layers for parameter in layer.parameters()]
        self._addresses: list[int] = []
        self._views: list[_Layer] = []

    def __reduce__(self) -> tuple[type, tuple]:
        return Chain, (self._layers,)  # a copy takes views of its own weights

    def prepare(self) -> None:
        """Make sure that the views are of the weights' present memory."""
        addresses = [parameter.data_ptr() for parameter in self._parameters]
        if addresses != self._addresses:
            self._addresses = addresses
            self._views = [_Linear(own) if type(own) is nn.Linear else _ACTIVATIONS[type(own)] for own in self._layers]

    def __call__(self, inputs: th.Tensor, trains: bool = True) -> th.Tensor:
        """With ``trains=False``, gradients reach the inputs alone."""
        self.prepare()
        if not th.is_grad_enabled():
            return th.from_numpy(self.numpy(inputs.numpy()))
        return _WholeChain.apply(self._views, inputs, *(self._parameters if trains else ()))

    def numpy(self, hidden: np.ndarray) -> np.ndarray:
        """Without gradients. Call :meth:`prepare` first."""
        for layer in self._views:
            hidden, _ = layer.forward(hidden)
        return hidden
