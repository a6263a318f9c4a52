"""Prioritised replay (Schaul et al., 2016)."""

from typing import Any

import numpy as np

MIN_PRIORITY = 1e-6


class SumTree:
    """Draws indices in proportion to their priorities, in logarithmic time."""

    def __init__(self, size: int) -> None:
        self._depth = max(size - 1, 1).bit_length()
        self._sums = np.zeros(2 << self._depth)
        self.priorities = self._sums[1 << self._depth :]

    def set(self, indices: np.ndarray, priorities: Any) -> None:
        self.priorities[indices] = priorities
        nodes = indices + (1 << self._depth)
        for _ in range(self._depth):
            nodes = nodes >> 1
            self._sums[nodes] = self._sums[2 * nodes] + self._sums[2 * nodes + 1]

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        mass = (np.arange(count) + rng.random(count)) * (self._sums[1] / count)
        nodes = np.ones(count, dtype=np.int64)
        for _ in range(self._depth):
            left = self._sums[2 * nodes]
            go_right = (mass >= left) & (self._sums[2 * nodes + 1] > 0)
            mass -= left * go_right
            nodes = 2 * nodes + go_right
        return nodes - (1 << self._depth)


class Priorities(SumTree):
    """A new step gets the highest priority so far."""

    highest = 1.0

    def weights(self, rows: np.ndarray, exponent: float) -> np.ndarray:
        """Importance weights that undo the sampling, with 1 as the batch's largest."""
        priorities = self.priorities[rows]
        return ((priorities.min() / priorities) ** exponent).astype(np.float32)

    def follow(self, rows: np.ndarray, errors: np.ndarray, exponent: float) -> None:
        priorities = (np.abs(errors, dtype=np.float64) + MIN_PRIORITY) ** exponent
        self.set(rows, priorities)
        self.highest = max(self.highest, float(priorities.max()))
