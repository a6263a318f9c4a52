"""Noticing that the task has changed, as in a curriculum, so that what is remembered of it no longer holds."""

from bisect import bisect
from collections import deque
from typing import Any

import numpy as np

#: The exploiter's learned return is the upper quartile of so many of its episodes. Its random actions may spoil most.
USUAL_EPISODES = 40
#: A slump lasts for at least so many of its episodes, and so many steps, which gives self-imitation time to end it.
SLUMP_EPISODES = 10
SLUMP_STEPS = 1_500
_BY_CHANCE = 1e-9
_ROUNDING = 1e-6


class TaskChange:
    """The task has changed if the exploiter had learned it, and now none of its episodes keeps half of that gain."""

    def __init__(self) -> None:
        self._first: list[float] = []  # the returns of its first episodes
        self._usual: deque[float] = deque(maxlen=USUAL_EPISODES)
        self._slump: list[float] = []
        self._slump_began = 0

    def observe(self, task_return: float, steps: int) -> bool:
        """Take in an episode that the exploiter had alone, when the run is so many steps old."""
        if len(self._first) < SLUMP_EPISODES:
            self._first.append(task_return)
        self._slump.append(task_return)
        chance = self._chance_of(task_return)
        if chance == 1:
            self._usual.extend(self._slump)
            self._slump = []
            self._slump_began = steps
            return False
        is_long = len(self._slump) >= SLUMP_EPISODES and steps - self._slump_began >= SLUMP_STEPS
        if not is_long or chance ** len(self._slump) > _BY_CHANCE:
            return False
        self._first, self._slump = [], []
        self._usual.clear()
        return True

    def _chance_of(self, task_return: float) -> float:
        """If this return has lost half of the gain, the usual chance of such a one. Otherwise 1."""
        if len(self._usual) < USUAL_EPISODES:
            return 1
        usual = sorted(self._usual)
        untrained = sorted(self._first)[len(self._first) // 2]
        halfway = (untrained + usual[3 * len(usual) // 4]) / 2
        if task_return >= halfway or halfway <= untrained + _ROUNDING * abs(untrained):
            return 1
        return (bisect(usual, halfway) + 1) / (len(usual) + 1)

    def state_dict(self) -> dict[str, Any]:
        slump = list(self._slump), self._slump_began
        return {"first": list(self._first), "usual": np.array(self._usual), "slump": slump}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._first = list(state["first"])
        self._usual = deque(state["usual"].tolist(), maxlen=USUAL_EPISODES)
        self._slump, self._slump_began = state["slump"]
