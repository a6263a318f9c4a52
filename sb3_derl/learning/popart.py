"""PopArt (van Hasselt et al., 2016): value heads learn normalised targets, and give values in the reward's units."""

import math
from typing import Any, TypeVar

import numpy as np
import torch as th
from torch import nn

Values = TypeVar("Values", th.Tensor, np.ndarray)
_LEAST_SCALE = 0.01  # of the targets' root mean square


class PopArt:
    """Makes each of ``heads`` give ``scale * output + mean``. A ``state_dict`` has that folded into their weights."""

    def __init__(self, heads: list[nn.Linear]) -> None:
        self.heads = heads
        self.mean = 0.0
        self.scale = 1.0
        # Both running moments start at 0, which has no units.
        self._first_moment = 0.0
        self._second_moment = 0.0
        for head in heads:
            head.register_forward_hook(self._on_forward)
            head.register_state_dict_post_hook(_OnSave(self))
            head.register_load_state_dict_pre_hook(self._on_load)

    def parameters(self) -> list[th.Tensor]:
        return [parameter for head in self.heads for parameter in (head.weight, head.bias)]

    def denormalize(self, outputs: Values) -> Values:
        return outputs if (self.mean, self.scale) == (0, 1) else outputs * self.scale + self.mean

    def update(self, targets: np.ndarray, rate: float) -> None:
        """Move the mean and the scale toward those of ``targets``."""
        flat = targets.ravel().astype(np.float64)
        mean = self._first_moment + rate * (float(flat.sum()) / len(flat) - self._first_moment)
        square = self._second_moment + rate * (float(flat.dot(flat)) / len(flat) - self._second_moment)
        if square > 1e-30 and all(parameter.requires_grad for parameter in self.heads[0].parameters()):
            self.set_moments(mean, square)

    @th.no_grad()
    def set_moments(self, mean: float, square: float) -> None:
        """Take these as the targets' mean and mean square, and change the heads so that no value changes."""
        scale = math.sqrt(max(square - mean**2, _LEAST_SCALE**2 * square))
        parameters = self.parameters()
        rescaled = th._foreach_mul(parameters, self.scale / scale)
        th._foreach_add_(rescaled[1::2], (self.mean - mean) / scale)
        th._foreach_copy_(parameters, rescaled)  # one call, which Ctrl-C cannot cut in two
        self.mean = self._first_moment = mean
        self.scale = scale
        self._second_moment = square

    def _on_forward(self, head: nn.Module, arguments: tuple, outputs: th.Tensor) -> th.Tensor:
        return self.denormalize(outputs)

    def _on_load(self, head: nn.Module, state: dict[str, th.Tensor], prefix: str, *_: object) -> None:
        if prefix + "weight" in state:
            state[prefix + "weight"] = state[prefix + "weight"] / self.scale
        if prefix + "bias" in state:
            state[prefix + "bias"] = (state[prefix + "bias"] - self.mean) / self.scale

    def state_dict(self) -> dict[str, Any]:
        return {"mean": self.mean, "scale": self.scale, "moments": (self._first_moment, self._second_moment)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.mean = state["mean"]
        self.scale = state["scale"]
        self._first_moment, self._second_moment = state["moments"]


class _OnSave:
    def __init__(self, popart: PopArt) -> None:
        self._popart = popart

    def __call__(self, head: nn.Module, state: dict[str, th.Tensor], prefix: str, _: object) -> None:
        state[prefix + "weight"] = state[prefix + "weight"] * self._popart.scale
        state[prefix + "bias"] = self._popart.denormalize(state[prefix + "bias"])
