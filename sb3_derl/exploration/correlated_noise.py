"""Action noise that lasts, and so carries an agent further than independent draws do (Eberhard et al., 2023)."""

import math

import numpy as np

_LEAST_SPREAD = 1e-6  # noise that never changes has no density


class CorrelatedNoise:
    """Standard normal noise for each environment, with ``correlation`` between one step and the next."""

    def __init__(self, n_envs: int, size: int) -> None:
        self._noise = np.zeros((n_envs, size), np.float32)
        self._starting = list(range(n_envs))
        #: For the last draw: its log-density given the one before, less that of independent noise.
        self.log_ratios = np.zeros(n_envs, np.float32)

    def begin(self, envs: list[int]) -> None:
        self._starting += envs

    def draw(self, correlation: float, rng: np.random.Generator) -> np.ndarray | None:
        """With no correlation, an actor draws its own."""
        starting, self._starting = self._starting, []
        if not correlation:
            return None
        fresh = rng.standard_normal(self._noise.shape, dtype=np.float32)
        spread = math.sqrt(1 - correlation**2)
        self._noise = correlation * self._noise + spread * fresh
        self.log_ratios = 0.5 * (np.vecdot(self._noise, self._noise) - np.vecdot(fresh, fresh))
        self.log_ratios -= fresh.shape[1] * math.log(max(spread, _LEAST_SPREAD))
        if starting:
            self._noise[starting] = fresh[starting]
            self.log_ratios[starting] = 0
        return self._noise
