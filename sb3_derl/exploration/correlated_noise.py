"""Action noise that lasts, and so carries an agent further than independent draws do (Eberhard et al., 2023)."""

import math

import numpy as np


class CorrelatedNoise:
    """Standard normal noise for each environment, with ``correlation`` between one step and the next."""

    def __init__(self, n_envs: int, size: int) -> None:
        self._noise = np.zeros((n_envs, size), np.float32)
        self._starting = list(range(n_envs))

    def begin(self, envs: list[int]) -> None:
        self._starting += envs

    def draw(self, correlation: float, rng: np.random.Generator) -> np.ndarray | None:
        """With no correlation, an actor draws its own."""
        starting, self._starting = self._starting, []
        if not correlation:
            return None
        fresh = rng.standard_normal(self._noise.shape, dtype=np.float32)
        self._noise = correlation * self._noise + math.sqrt(1 - correlation**2) * fresh
        if starting:
            self._noise[starting] = fresh[starting]
        return self._noise
