"""Training as if inputs were standardised and values of size 1, while the network stays a stock one on raw data.

For the length of an update, the first and last layers' weights are rewritten to take and give the scaled quantities.
Before and after, the network is the plain function of raw observations that any stock algorithm can load.
"""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_derl.common.arrays import Observations, each, leaves
from sb3_derl.common.spaces import parts

_WARM_UP = 20_000  # steps, for which new weights follow the statistics rather than keep their function
_MOST_DEVIATIONS = 5.0
_ROWS = 64  # of each batch, which go into the statistics
_VALUE_MEMORY = 0.9
_FEW_STEPS = 16  # a batch of this many says as much about its own states as about all
_FEW_STATES = 8  # a one-hot of this many needs no gain


class _Moments:
    """Running statistics of one Box."""

    def __init__(self, space: spaces.Box) -> None:
        self.mean, self.square = np.zeros((2, *(space.shape or (1,))))
        self.low, self.high = self.mean + np.inf, self.mean - np.inf
        self.is_binary = np.ones(self.mean.shape, bool)
        self.centre, self.scale = self.mean.astype(np.float32), np.ones(self.mean.shape, np.float32)

    def add(self, rows: np.ndarray, weight: float) -> None:
        rows = rows.reshape(-1, *self.mean.shape)
        self.is_binary &= (rows == rows * rows).all(axis=0)
        mean = rows.mean(axis=0, dtype=np.float64)
        gap = mean - self.mean
        self.mean += weight * gap
        self.square += weight * (np.square(rows - mean).mean(axis=0) - self.square + (1 - weight) * gap * gap)
        self.low, self.high = np.minimum(self.low, rows.min(axis=0)), np.maximum(self.high, rows.max(axis=0))

    def settle(self) -> None:
        """Zeros and ones stay as they are. No input seen so far ends up more than a few deviations out."""
        reach = np.maximum(self.high - self.mean, self.mean - self.low)
        scale = np.maximum(np.sqrt(self.square), reach / _MOST_DEVIATIONS)
        scale = np.where(
            self.high > self.low, np.maximum(scale, 1e-4 * np.abs(self.mean)), np.maximum(np.abs(self.mean), 1)
        )
        self.centre = np.where(self.is_binary, 0, self.mean).astype(np.float32)
        self.scale = np.where(self.is_binary, 1, np.maximum(scale, 1e-12)).astype(np.float32)


class InputScaling:
    """For an MLP on flattened observations."""

    def __init__(self, space: spaces.Space) -> None:
        def moments(part: Any) -> _Moments | None:
            is_binary = not isinstance(part, spaces.Box) or (
                part.dtype.kind != "f" and 0 <= part.low.min() <= part.high.max() <= 1
            )
            return None if is_binary else _Moments(part)

        self._space, self._parts = parts(space), each(moments, parts(space))
        self._steps = self._batches = 0
        self._columns: tuple[th.Tensor, th.Tensor] | None = None
        self._fingerprint: float | None = None
        self.is_entered = False

    def observe(self, observations: Observations, count: int) -> None:
        """Take in ``count`` observations along one axis. While all are zeros and ones, it looks at few batches."""
        self._steps += count
        if self._columns is None and self._steps > _WARM_UP and self._steps // count % 16:
            return
        self._batches += 1
        rows = slice(None, None, count // _ROWS | 1)
        each(lambda part, array: part and part.add(array[rows], 1 / self._batches), self._parts, observations)

    def __call__(self, observations: Observations) -> Observations:
        def scaled(part: _Moments | None, array: np.ndarray) -> np.ndarray:
            return array if part is None else (array.reshape(-1, *part.centre.shape) - part.centre) / part.scale

        return each(scaled, self._parts, observations) if self.is_entered else observations

    def _settle(self, device: th.device) -> None:
        def columns(space: Any, part: _Moments | None) -> np.ndarray:
            if part is None:
                return np.repeat(np.array([[0], [1]], np.float32), spaces.flatdim(space), axis=1)
            part.settle()
            return np.stack([part.centre.ravel(), part.scale.ravel()])

        if any(part and not part.is_binary.all() for part in leaves(self._parts)):
            both = each(columns, self._space, self._parts)
            both = np.concatenate(list(both.values()), axis=1) if isinstance(both, dict) else both
            self._columns = th.from_numpy(both[0]).to(device), th.from_numpy(both[1]).to(device)

    def begin(self, layers: list[Any]) -> None:
        """Take new layers. A lone 1 among many zeros would barely move them, and all states would look alike."""

        def gains(space: Any) -> np.ndarray:
            count = space.n if isinstance(space, spaces.Discrete) else 1
            return np.full(spaces.flatdim(space), math.sqrt(max(count / _FEW_STATES, 1)), np.float32)

        in_order = self._space.values() if isinstance(self._space, dict) else [self._space]  # `leaves` would sort
        gain = th.from_numpy(np.concatenate([gains(space) for space in in_order]))
        for layer in layers:
            layer.weight.detach()[:, : len(gain)].mul_(gain.to(layer.weight.device))
        self._trust(layers)

    def _trust(self, layers: list[Any]) -> None:
        """These weights are our own, and not ones that a user has put there."""
        self._fingerprint = sum(layer.weight.sum().item() for layer in layers) if self._steps < _WARM_UP else None

    @contextmanager
    def entered(self, layers: list[Any]) -> Iterator[None]:
        """``layers`` take the observations in their first columns."""
        device, before = layers[0].weight.device, self._fingerprint
        if before is not None:
            self._trust(layers)
        follows = before is not None and before == self._fingerprint
        if not follows:
            self._settle(device)
        self._rewrite(layers, True)
        if follows:
            self._settle(device)
        self.is_entered = self._columns is not None
        try:
            yield
        finally:
            self.is_entered = False
            self._rewrite(layers, False)
            self._fingerprint = None
            if follows:
                self._trust(layers)

    def _rewrite(self, layers: list[Any], inward: bool) -> None:
        if self._columns is None:
            return
        centre, scale = self._columns
        for layer in layers:
            weight, bias = layer.weight.detach()[:, : len(scale)], layer.bias.detach()
            if inward:
                bias.addmv_(weight, centre)
                weight.mul_(scale)
            else:
                bias.addmv_(weight.div_(scale), centre, alpha=-1)

    def state_dict(self) -> dict[str, Any]:
        moments = [part and copy.deepcopy(vars(part)) for part in leaves(self._parts)]
        return {"moments": moments, "steps": self._steps, "batches": self._batches}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for part, saved in zip(leaves(self._parts), state["moments"], strict=True):
            if part:
                vars(part).update(saved)
        self._steps, self._batches, self._fingerprint = state["steps"], state["batches"], None


def shared_error(errors: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """The part of the value errors, ``[steps, heads]``, that all states have in common: their mean, shrunk toward 0.

    It belongs in the head's bias. Left to the gradient, a cost on every step makes all the head's weights negative.
    A ReLU network then expects the worst of any state far from the usual ones, and the policy learns to keep still.
    """
    weights = np.ones(len(errors), np.float32) if weights is None else weights.ravel()
    return weights.dot(errors) / (weights.sum() + _FEW_STEPS)


class ValueScaling:
    """PopArt (van Hasselt et al., 2016): the value heads learn in units of the targets' recent size."""

    def __init__(self) -> None:
        self._square = 0.0

    @property
    def unit(self) -> float:
        """A power of 2, which loses no digits, and 1 at least."""
        return 2.0 ** round(0.5 * math.log2(max(self._square, 1.0)))

    def observe(self, targets: np.ndarray) -> None:
        square = float(np.square(targets, dtype=np.float64).mean())
        self._square = _VALUE_MEMORY * self._square + (1 - _VALUE_MEMORY) * square

    @contextmanager
    def entered(self, heads: list[Any]) -> Iterator[float]:
        unit = self.unit
        tensors = [tensor.detach() for head in heads for tensor in (head.weight, head.bias)] if unit != 1 else []
        for tensor in tensors:
            tensor.div_(unit)
        try:
            yield unit
        finally:
            for tensor in tensors:
                tensor.mul_(unit)

    def state_dict(self) -> dict[str, Any]:
        return {"square": self._square}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._square = state["square"]
