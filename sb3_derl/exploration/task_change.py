"""Noticing that the task has changed, as in a curriculum, so that what is remembered of it no longer holds."""

from collections import deque
from typing import Any

import numpy as np

#: The exploiter's usual return is the median of so many of its episodes.
USUAL_EPISODES = 40
#: A slump lasts for at least so many of its episodes, and so many steps, which gives self-imitation time to end it.
SLUMP_EPISODES = 10
SLUMP_STEPS = 1_500
_ROUNDING = 1e-6


class TaskChange:
    """The task has changed if the exploiter had learned it, and now none of its episodes keeps half of that gain."""

    def __init__(self) -> None:
        self._first: list[float] = []  # the returns of its first episodes
        self._usual: deque[float] = deque(maxlen=USUAL_EPISODES)
        self._slump_episodes = 0
        self._slump_began = 0

    def observe(self, task_return: float, steps: int) -> bool:
        """Take in an episode that the exploiter had alone, when the run is so many steps old."""
        if len(self._first) < SLUMP_EPISODES:
            self._first.append(task_return)
        if not self._is_a_slump(task_return):
            self._usual.append(task_return)
            self._slump_episodes = 0
            self._slump_began = steps
            return False
        self._slump_episodes += 1
        if self._slump_episodes < SLUMP_EPISODES or steps - self._slump_began < SLUMP_STEPS:
            return False
        self._first.clear()
        self._usual.clear()
        return True

    def _is_a_slump(self, task_return: float) -> bool:
        if len(self._usual) < USUAL_EPISODES:
            return False
        usual = sorted(self._usual)
        untrained = sorted(self._first)[len(self._first) // 2]
        halfway = (untrained + usual[len(usual) // 2]) / 2
        # Where returns are mostly luck, many usual ones lie below halfway too, and a run of them says nothing.
        has_learned = usual[len(usual) // 4] > halfway > untrained + _ROUNDING * abs(untrained)
        return has_learned and task_return < halfway

    def state_dict(self) -> dict[str, Any]:
        slump = self._slump_episodes, self._slump_began
        return {"first": list(self._first), "usual": np.array(self._usual), "slump": slump}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._first = list(state["first"])
        self._usual = deque(state["usual"].tolist(), maxlen=USUAL_EPISODES)
        self._slump_episodes, self._slump_began = state["slump"]
