"""Telling one odd value from a large one that recurs."""

from typing import Any

import numpy as np

#: A value is odd until one as large has come on so many separate occasions, each of so many steps.
OCCASIONS = 3
_OCCASION_STEPS = 16


class Limit:
    """``factor`` times the largest size that has come on three occasions. Until one has, that is ``first_size``."""

    def __init__(self, factor: float = 100.0, occasion_steps: int = _OCCASION_STEPS, first_size: float = 1.0) -> None:
        self._factor = factor
        self._occasion_steps = occasion_steps
        self._first_size = first_size
        self._largest = [0.0] * OCCASIONS  # of the occasions that have ended, smallest first
        self._present = 0.0
        self._steps = 0

    @property
    def value(self) -> float:
        return self._factor * (sorted([*self._largest, self._present])[1] or self._first_size)

    def observe(self, values: np.ndarray) -> None:
        """``values`` has a leading axis for the steps."""
        for size in np.abs(values).reshape(len(values), -1).max(axis=1).tolist():
            self._present = max(self._present, size)
            self._steps += 1
            # A run's first occasions are short, so that it soon knows its units.
            if self._steps % min(self._occasion_steps, 1 + self._steps // _OCCASION_STEPS) == 0:
                self._largest = sorted([*self._largest, self._present])[1:]
                self._present = 0.0

    def clip(self, values: np.ndarray) -> np.ndarray:
        limit = self.value
        return np.maximum(np.minimum(values, limit), -limit)

    def state_dict(self) -> dict[str, Any]:
        return {"largest": list(self._largest), "present": self._present, "steps": self._steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._largest, self._present, self._steps = list(state["largest"]), state["present"], state["steps"]
