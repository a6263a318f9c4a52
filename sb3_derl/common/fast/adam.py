"""A clipped gradient step that costs a few tensor operations, however many layers a network has."""

import math
from collections.abc import Sequence

import numpy as np
import torch as th

from sb3_derl.common.fast import is_enabled
from sb3_derl.common.scaled_layer import ScaledLayer, in_scaled_units

_MOMENTS = ("exp_avg", "exp_avg_sq")
_UNUSUAL = ("amsgrad", "maximize", "weight_decay", "capturable", "differentiable", "fused")


def descend(
    optimizer: th.optim.Optimizer, loss: th.Tensor, max_norm: float, scaled: Sequence[ScaledLayer] = ()
) -> None:
    """The plain way. The gradient is clipped, and the step taken, in the units of the ``scaled`` layers."""
    parameters = [p for group in optimizer.param_groups for p in group["params"] if p.requires_grad]
    if parameters and loss.requires_grad:
        optimizer.zero_grad()
        loss.backward(inputs=parameters)
        with in_scaled_units(optimizer, _among(scaled, parameters)):
            stepped = [parameter for group in optimizer.param_groups for parameter in group["params"]]
            norm = th.nn.utils.clip_grad_norm_(stepped, max_norm)
            _check_norm(norm.item())
            th.nn.utils.clip_grads_with_norm_(list(set(parameters) - set(stepped)), max_norm, norm)
            optimizer.step()


def _among(scaled: Sequence[ScaledLayer], parameters: list[th.Tensor]) -> list[ScaledLayer]:
    return [layer for layer in scaled if set(parameters).issuperset(layer.parameters())]


class GradientStep:
    """Does what :func:`descend` does.

    For plain Adam on the CPU, the parameters, their gradients and their moments become views of flat tensors, which
    one fused kernel updates. The optimizer still owns its state, so it saves, loads and steps as usual.
    """

    def __init__(self, scaled: Sequence[ScaledLayer] = ()) -> None:
        self._scaled = scaled
        self._enabled = is_enabled() and hasattr(th, "_fused_adam_")
        self._layout: list[tuple] = []

    def __call__(self, optimizer: th.optim.Optimizer, loss: th.Tensor, max_norm: float = math.inf) -> None:
        group = optimizer.param_groups[0]
        if not (self._enabled and loss.requires_grad and self._flatten(optimizer, group["params"])):
            self._layout = []
            return descend(optimizer, loss, max_norm, self._scaled)
        # NumPy has less overhead for each call.
        raw, gradient, change = self._raw_gradient.numpy(), self._gradient.numpy(), self._change.numpy()
        raw.fill(0)
        loss.backward(inputs=group["params"])
        gradient[:] = raw
        for layer, gradients, _ in self._scaled_views:
            layer.scale_gradient(*gradients)
        norm = _check_norm(math.sqrt(gradient.dot(gradient)))
        if norm + 1e-6 > max_norm:
            gradient *= max_norm / (norm + 1e-6)
            raw *= max_norm / (norm + 1e-6)
        beta1, beta2 = group["betas"]
        options = {"lr": group["lr"], "eps": group["eps"], "beta1": beta1, "beta2": beta2, "weight_decay": 0.0}
        flat = [self._change], [self._gradient], [self._first], [self._second]
        self._steps += 1
        change.fill(0)
        th._fused_adam_(*flat, [], self._first_step, amsgrad=False, maximize=False, **options)
        for layer, _, changes in self._scaled_views:
            layer.unscale_step(*changes)
        self._weights += self._change  # the policy changes in one call, which Ctrl-C cannot cut in two

    def _flatten(self, optimizer: th.optim.Optimizer, parameters: list[th.Tensor]) -> bool:
        """Make sure that the flat tensors are in place, if this optimizer can use them."""
        group = optimizer.param_groups[0]
        if type(optimizer) is not th.optim.Adam or len(optimizer.param_groups) > 1 or any(map(group.get, _UNUSUAL)):
            return False
        # Loading an optimizer replaces its state, and moving or assigning a parameter replaces its memory.
        if self._layout == _layout(parameters) and self._state is optimizer.state:
            return True
        if not all(p.is_cpu and p.dtype == th.float32 and p.requires_grad for p in parameters):
            return False
        states = [optimizer.state[parameter] for parameter in parameters]
        steps = [float(state.get("step", 0)) for state in states]
        if len(set(steps)) > 1:
            return False

        self._weights, weights = _as_views([parameter.data for parameter in parameters])
        self._raw_gradient, raw_gradients = _as_views(weights)
        self._gradient, gradients = _as_views(weights)
        self._change, changes = _as_views(weights)
        gradient_of, change_of = (
            {parameter: view.numpy() for parameter, view in zip(parameters, views, strict=True)}
            for views in (gradients, changes)
        )
        self._scaled_views = [
            (layer, [gradient_of[own] for own in layer.parameters()], [change_of[own] for own in layer.parameters()])
            for layer in _among(self._scaled, parameters)
        ]
        (self._first, first), (self._second, second) = (
            _as_views([s.get(name, th.zeros_like(w)) for s, w in zip(states, weights, strict=True)])
            for name in _MOMENTS
        )
        self._steps = np.array(steps, dtype=np.float32)
        for index, (parameter, step) in enumerate(zip(parameters, th.from_numpy(self._steps), strict=True)):
            parameter.data, parameter.grad = weights[index], raw_gradients[index]
            states[index].update(step=step, exp_avg=first[index], exp_avg_sq=second[index])
        self._first_step = [states[0]["step"]]
        self._state: dict = optimizer.state
        self._layout = _layout(parameters)
        return True

    def __reduce__(self) -> tuple[type, tuple]:
        return GradientStep, (self._scaled,)  # a copy finds its own optimizer's tensors on its first call


def _layout(parameters: list[th.Tensor]) -> list[tuple]:
    return [(p.data_ptr(), p.requires_grad, p.grad is not None and p.grad.data_ptr()) for p in parameters]


def _as_views(tensors: list[th.Tensor]) -> tuple[th.Tensor, list[th.Tensor]]:
    flat = th.cat([tensor.reshape(-1) for tensor in tensors])
    pieces = flat.split([tensor.numel() for tensor in tensors])
    return flat, [piece.view(tensor.shape) for piece, tensor in zip(pieces, tensors, strict=True)]


def _check_norm(norm: float) -> float:
    if not math.isfinite(norm):
        raise ValueError("A gradient is NaN or infinite, so it was not applied. Are the rewards or observations huge?")
    return norm
