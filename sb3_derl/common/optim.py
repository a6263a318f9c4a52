"""A clipped gradient step that costs a few tensor operations, however many layers a network has."""

import math

import numpy as np
import torch as th

#: A part of a loss: an output and the loss's derivative with respect to it.
Term = tuple[th.Tensor, th.Tensor]

_MOMENTS = ("exp_avg", "exp_avg_sq")
_UNUSUAL = ("amsgrad", "maximize", "weight_decay", "capturable", "differentiable", "fused")


def as_array(tensor: th.Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


def sloped(output: th.Tensor, slopes: np.ndarray) -> Term:
    return output, th.from_numpy(slopes).to(output.device)


def weighted(loss: th.Tensor, weight: float = 1.0) -> Term:
    return loss, th.full_like(loss, weight)


class GradientStep:
    """``zero_grad``, ``backward``, ``clip_grad_norm_`` and ``step``, with the same result as those four.

    For plain Adam on the CPU, the parameters and their moments become views of flat tensors, which one fused kernel
    updates. The optimizer still owns its state, so it saves, loads and steps as usual.
    """

    def __init__(self) -> None:
        self._layout: list[int] = []

    def __call__(self, optimizer: th.optim.Optimizer, terms: list[Term], max_norm: float) -> None:
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        trainable = [parameter for parameter in parameters if parameter.requires_grad]
        terms = [term for term in terms if term[0].requires_grad]
        if not terms or not trainable:
            return
        outputs, slopes = zip(*terms, strict=True)
        gradients = _gradients(outputs, slopes, tuple(trainable))
        if sum(gradient is not None for gradient in gradients) == len(parameters) and self._flatten(
            optimizer, parameters
        ):
            self._fused_step(optimizer.param_groups[0], th._utils._flatten_dense_tensors(gradients), max_norm)
            return
        for parameter, gradient in zip(trainable, gradients, strict=True):
            parameter.grad = gradient if gradient is None else gradient.clone(memory_format=th.contiguous_format)
        _check_norm(th.nn.utils.clip_grad_norm_(parameters, max_norm).item())
        optimizer.step()
        optimizer.zero_grad()
        self._layout = []

    def _fused_step(self, group: dict, gradient: th.Tensor, max_norm: float) -> None:
        values = gradient.numpy()  # NumPy has less overhead for each call
        norm = _check_norm(math.sqrt(values.dot(values)))
        if norm + 1e-6 > max_norm:
            values *= max_norm / (norm + 1e-6)
        self._steps += 1
        beta1, beta2 = group["betas"]
        th._fused_adam_(
            *(self._weights, [gradient], self._first, self._second, [], self._step),
            lr=group["lr"],
            beta1=beta1,
            beta2=beta2,
            weight_decay=0.0,
            eps=group["eps"],
            amsgrad=False,
            maximize=False,
        )

    def _flatten(self, optimizer: th.optim.Optimizer, parameters: list[th.Tensor]) -> bool:
        """Make sure that the flat tensors are in place, if this optimizer can use them."""
        group = optimizer.param_groups[0]
        if type(optimizer) is not th.optim.Adam or len(optimizer.param_groups) > 1 or any(map(group.get, _UNUSUAL)):
            return False
        # Loading an optimizer replaces its state, and moving or assigning a parameter replaces its memory.
        if self._layout == [parameter.data_ptr() for parameter in parameters] and self._state is optimizer.state:
            return True
        if not all(parameter.is_cpu and parameter.dtype == th.float32 for parameter in parameters):
            return False
        states = [optimizer.state[parameter] for parameter in parameters]
        steps = [float(state.get("step", 0)) for state in states]
        if len(set(steps)) > 1:
            return False

        self._weights, views = _as_views([parameter.data for parameter in parameters])
        for parameter, view in zip(parameters, views, strict=True):
            parameter.data = view
        flat_moments = []
        for name in _MOMENTS:
            flat, views = _as_views([s.get(name, th.zeros_like(p)) for s, p in zip(states, parameters, strict=True)])
            flat_moments.append(flat)
            for state, view in zip(states, views, strict=True):
                state[name] = view
        self._first, self._second = flat_moments
        self._steps = np.array(steps, dtype=np.float32)
        for state, step in zip(states, th.from_numpy(self._steps), strict=True):
            state["step"] = step
        self._step = [states[0]["step"]]
        self._state: dict = optimizer.state
        self._layout = [parameter.data_ptr() for parameter in parameters]
        return True

    def __reduce__(self) -> tuple[type, tuple]:
        return GradientStep, ()  # a copy finds its own optimizer's tensors on its first call


def _gradients(outputs: tuple, slopes: tuple, parameters: tuple) -> tuple:
    """``torch.autograd.grad`` with ``allow_unused``, less its checks in Python; the engine has its own."""
    return th.autograd.Variable._execution_engine.run_backward(
        outputs, slopes, False, False, parameters, True, accumulate_grad=False
    )


def _as_views(tensors: list[th.Tensor]) -> tuple[list[th.Tensor], list[th.Tensor]]:
    flat = th.cat([tensor.reshape(-1) for tensor in tensors])
    pieces = flat.split([tensor.numel() for tensor in tensors])
    return [flat], [piece.view(tensor.shape) for piece, tensor in zip(pieces, tensors, strict=True)]


def _check_norm(norm: float) -> float:
    if not math.isfinite(norm):
        raise ValueError("A gradient is NaN or infinite, so it was not applied. Are the rewards or observations huge?")
    return norm
