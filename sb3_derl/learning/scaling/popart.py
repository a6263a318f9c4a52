"""PopArt (van Hasselt et al., 2016): value heads learn as if their targets were standardised."""

import math
from typing import Any

import numpy as np
from torch import nn

from sb3_derl.common.scaled_layer import ScaledLayer

_LEAST_SCALE = 0.01  # of the targets' root mean square


class PopArt:
    """The running mean and spread of the targets. The heads hold raw weights, so no value changes when those do."""

    def __init__(self, heads: list[nn.Linear]) -> None:
        self.heads = [ValueHead(head, self) for head in heads]
        #: For a head with one output for each action: the share of a step that the gaps between those take.
        self.gap_share = 1.0
        self.scale = 1.0
        # Both running moments start at 0, which has no units.
        self.mean = 0.0
        self._square = 0.0

    def update(self, targets: np.ndarray, rate: float) -> None:
        """Move the mean and the scale toward those of ``targets``."""
        flat = targets.ravel().astype(np.float64)
        mean = self.mean + rate * (float(flat.sum()) / len(flat) - self.mean)
        square = self._square + rate * (float(flat.dot(flat)) / len(flat) - self._square)
        if square > 1e-30 and self.heads[0].is_trained:
            self.mean, self._square = mean, square
            self.scale = math.sqrt(max(square - mean**2, _LEAST_SCALE**2 * square))

    def state_dict(self) -> dict[str, Any]:
        return {"scale": self.scale, "moments": (self.mean, self._square)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.scale = state["scale"]
        self.mean, self._square = state["moments"]


class ValueHead(ScaledLayer):
    """``value = mean + scale * (W' x + b')``, with each output's gap from their mean times ``gap_share``."""

    def __init__(self, layer: nn.Linear, popart: PopArt) -> None:
        super().__init__(layer)
        self._popart = popart

    def _multiply(self, rows: Any, scale: float, gap_share: float) -> None:
        if gap_share == 1:
            rows *= scale
            return
        shared = rows.sum(0) * (scale * (1 - gap_share) / len(rows))
        rows *= scale * gap_share
        rows += shared

    def scale_weights(self, weight: Any, bias: Any) -> None:
        bias -= self._popart.mean
        for rows in (weight, bias):
            self._multiply(rows, 1 / self._popart.scale, 1 / self._popart.gap_share)

    def unscale_step(self, weight: Any, bias: Any) -> None:
        for rows in (weight, bias):
            self._multiply(rows, self._popart.scale, self._popart.gap_share)

    scale_gradient = unscale_step  # the map is symmetric
