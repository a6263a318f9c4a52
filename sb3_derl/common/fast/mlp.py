"""A stock MLP without the overhead of its modules: in NumPy to act, and as bare torch functions to learn."""

from collections.abc import Callable, Iterable

import numpy as np
import torch as th
from stable_baselines3.common.policies import BasePolicy
from torch import nn
from torch.nn import functional as F

from sb3_derl.common.encoding import FlatInputs
from sb3_derl.common.fast import is_enabled
from sb3_derl.common.overrides import is_from_a_library, overridden_methods

_NORM_EPSILON = 1e-5
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def _relu(hidden: np.ndarray) -> np.ndarray:
    return np.maximum(hidden, 0, out=hidden)


def _layer_norm(hidden: np.ndarray) -> np.ndarray:
    hidden = hidden - hidden.sum(axis=1, keepdims=True) / hidden.shape[1]
    return hidden / np.sqrt((hidden * hidden).sum(axis=1, keepdims=True) / hidden.shape[1] + _NORM_EPSILON)


def _torch_layer_norm(hidden: th.Tensor) -> th.Tensor:
    return th.layer_norm(hidden, hidden.shape[1:])


_IN_TORCH: dict[type, Callable[[th.Tensor], th.Tensor]] = {
    nn.ReLU: th.relu,
    nn.Tanh: th.tanh,
    nn.GroupNorm: _torch_layer_norm,
}
_IN_NUMPY: dict[type, Callable[[np.ndarray], np.ndarray]] = {
    nn.ReLU: _relu,
    nn.Tanh: np.tanh,
    nn.GroupNorm: _layer_norm,
}


def unnested(layers: Iterable[nn.Module]) -> list[nn.Module]:
    return [part for layer in layers for part in (unnested(layer) if type(layer) is nn.Sequential else [layer])]


def _is_plain(layer: nn.Module) -> bool:
    if type(layer) is nn.GroupNorm:  # with one group and no weights, it is a layer norm for any width
        return (layer.num_groups, layer.affine, layer.eps) == (1, False, _NORM_EPSILON)
    return type(layer) in _IN_TORCH or (type(layer) is nn.Linear and layer.bias is not None)


def is_unchanged(policy: nn.Module) -> bool:
    """Whether a policy runs no code of the user's: no overridden method, and no hook."""
    hooks = [hook for module in policy.modules() for name in _HOOKS for hook in vars(module)[name].values()]
    return all(map(is_from_a_library, hooks)) and not any(map(overridden_methods, policy.modules()))


def fits(policy: BasePolicy, layers: Callable[[], Iterable[nn.Module]]) -> bool:
    """Whether a policy is a stock one on the CPU, which flattens its observations and has plain ``layers``."""
    return (
        is_enabled()
        and is_unchanged(policy)
        and FlatInputs.fits(policy)
        and all(parameter.is_cpu and parameter.dtype == th.float32 for parameter in policy.parameters())
        and all(map(_is_plain, unnested(layers())))
    )


class Chain:
    """Runs linear layers and activations in turn, on flat rows. It calls no hooks."""

    def __init__(self, layers: Iterable[nn.Module]) -> None:
        self._layers = unnested(layers)
        self._parameters = [parameter for layer in self._layers for parameter in layer.parameters()]
        self._addresses: list[int] = []
        self._views: list[tuple[np.ndarray, np.ndarray] | Callable[[np.ndarray], np.ndarray]] = []

    def __reduce__(self) -> tuple[type, tuple]:
        return Chain, (self._layers,)  # a copy takes views of its own weights

    def __call__(self, hidden: th.Tensor) -> th.Tensor:
        for layer in self._layers:
            if type(layer) is nn.Linear:
                hidden = F.linear(hidden, layer.weight, layer.bias)
            else:
                hidden = _IN_TORCH[type(layer)](hidden)
        return hidden

    def prepare(self) -> None:
        """Make sure that :meth:`numpy` sees the weights' present memory."""
        addresses = [parameter.data_ptr() for parameter in self._parameters]
        if addresses == self._addresses:
            return
        self._addresses = addresses
        self._views = []
        for layer in self._layers:
            if type(layer) is nn.Linear:
                self._views.append((layer.weight.detach().numpy().T, layer.bias.detach().numpy()))
            else:
                self._views.append(_IN_NUMPY[type(layer)])

    def numpy(self, hidden: np.ndarray) -> np.ndarray:
        for view in self._views:
            if isinstance(view, tuple):
                hidden = hidden.dot(view[0])
                hidden += view[1]
            else:
                hidden = view(hidden)
        return hidden
