"""A linear layer whose gradient steps are taken in other units than its weights have."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch as th
from torch import nn

from sb3_derl.common.arrays import in_place


class ScaledLayer(ABC):
    """The layer holds raw weights ``W = A(W')``, where ``A`` is affine and the optimizer works on ``W'``.

    So it learns as a layer behind a normaliser, or before one, would. Each method changes a weight and a bias in
    place, be they tensors or arrays.
    """

    def __init__(self, layer: nn.Module) -> None:
        self.layer = layer
        self._names = ("weight_ih_l0", "bias_ih_l0") if isinstance(layer, nn.LSTM) else ("weight", "bias")

    def parameters(self) -> list[th.Tensor]:
        return [getattr(self.layer, name) for name in self._names]

    @property
    def is_trained(self) -> bool:
        """A script may have frozen it, or pruned it."""
        return all(isinstance(own, nn.Parameter) and own.requires_grad for own in self.parameters())

    @abstractmethod
    def scale_weights(self, weight: Any, bias: Any) -> None:
        """From ``W`` to ``W'``."""

    @abstractmethod
    def scale_gradient(self, weight: Any, bias: Any) -> None:
        """From the gradient for ``W`` to that for ``W'``."""

    @abstractmethod
    def unscale_step(self, weight: Any, bias: Any) -> None:
        """From a change of ``W'`` to that of ``W``."""


@contextmanager
def in_scaled_units(optimizer: th.optim.Optimizer, layers: Sequence[ScaledLayer]) -> Iterator[None]:
    """Meanwhile the optimizer holds stand-ins for these layers' parameters. Their step is then made on the layers."""
    own = [parameter for layer in layers for parameter in layer.parameters()]
    stand_ins = {parameter: parameter.detach().clone() for parameter in own}
    for parameter, stand_in in stand_ins.items():
        stand_in.grad = th.zeros_like(stand_in) if parameter.grad is None else parameter.grad.clone()
    for layer in layers:
        weight, bias = (stand_ins[parameter] for parameter in layer.parameters())
        layer.scale_weights(weight, bias)
        layer.scale_gradient(weight.grad, bias.grad)
    steps = {parameter: -stand_in for parameter, stand_in in stand_ins.items()}

    held = [group["params"] for group in optimizer.param_groups]
    try:
        for group in optimizer.param_groups:
            group["params"] = [stand_ins.get(parameter, parameter) for parameter in group["params"]]
        optimizer.state.update({stand_in: optimizer.state[parameter] for parameter, stand_in in stand_ins.items()})
        yield
    finally:
        for group, parameters in zip(optimizer.param_groups, held, strict=True):
            group["params"] = parameters
        for stand_in in stand_ins.values():
            optimizer.state.pop(stand_in, None)

    for parameter, stand_in in stand_ins.items():
        steps[parameter] += stand_in
    for layer in layers:
        layer.unscale_step(*(steps[parameter] for parameter in layer.parameters()))
    if steps:
        in_place("add_", [parameter.detach() for parameter in steps], list(steps.values()))
