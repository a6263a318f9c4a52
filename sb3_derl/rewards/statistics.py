"""Running statistics that one odd value cannot spoil."""

import math
from bisect import insort

import numpy as np

#: A value is odd beyond this multiple of the usual large ones.
ODD = 10.0
_SPAN = 10_000  # values
_LEAST_STEPS = 1_000  # in a span, however many environments there are
#: A mean covers about this many of the latest values.
MEMORY = 1_000_000


def span(n_envs: int) -> float:
    """The vector steps in which a large value must recur, to count as usual."""
    return max(_SPAN / n_envs, _LEAST_STEPS)


class Moments:
    """The count, sum and sum of squares of some values, without the steps that have an odd one.

    A span's steps with the largest values are held apart, and judged anew at every step, so an odd value does no harm
    even if it comes first. The usual large value is their median, or the root mean square if that is more.

    :param odd_steps: the most that are left out in a span. More are a change of the task, and count.
    """

    def __init__(self, totals: np.ndarray | tuple[float, ...] = (0, 0, 0), odd_steps: int = 7) -> None:
        self._room = 2 * (odd_steps + 1)
        self._settled = np.array(totals, np.float64)
        self._held: list[tuple[float, ...]] = []  # a step's largest size, then its totals, by size
        self._counted = np.zeros(3)  # of the held steps that are not odd
        self._steps = self._spans = 0
        #: The size beyond which a value is odd.
        self.limit = math.inf

    @property
    def totals(self) -> np.ndarray:
        return self._settled + self._counted

    def add(self, values: np.ndarray) -> np.ndarray:
        """Take in ``[steps, values]``. Returns, as columns, the three totals and the limit after each step."""
        values = values.astype(np.float64)
        sizes = np.abs(values).max(axis=1).tolist()
        steps = np.ones((len(values), 3))
        steps[:, 0], steps[:, 1], steps[:, 2] = values.shape[1], values.sum(axis=1), np.square(values).sum(axis=1)
        after, length = np.empty((len(values), 4)), span(values.shape[1])
        for index, size in enumerate(sizes):
            if size and (len(self._held) < self._room or size > self._held[0][0]):
                self._hold(size, steps[index])
            else:
                self._settled += steps[index]
            after[index, :3], after[index, 3] = self.totals, self.limit
            self._steps += 1
            if self._steps >= length:
                self._end_span()
        return after

    def _hold(self, size: float, totals: np.ndarray) -> None:
        insort(self._held, (size, *totals.tolist()))
        if len(self._held) > self._room:
            self._settled += self._held.pop(0)[1:]
        count, _, squares = self._settled
        if len(self._held) > 2 or not self._spans:  # two steps have no majority
            self.limit = ODD * max(self._held[len(self._held) // 2][0], math.sqrt(squares / max(count, 1)))
        self._counted = np.reshape([step[1:] for step in self._held if step[0] <= self.limit], (-1, 3)).sum(axis=0)

    def _end_span(self) -> None:
        totals = self.totals
        self._settled = totals * min(MEMORY / totals[0], 1)
        self._held, self._counted, self._steps = [], np.zeros(3), 0
        self._spans += 1


class RewardSize:
    """The largest reward that the task has lately paid twice. A vector step counts once.

    "Lately" is this span and the one before. A span ends only once it has two rewards, so a dry spell changes nothing.
    """

    def __init__(self) -> None:
        #: The sizes of the two largest rewards of the span before, and of this one.
        self.before, self.now = [0.0, 0.0], [0.0, 0.0]
        self.steps = 0

    @property
    def usual(self) -> float:
        """0 until the task has paid twice."""
        return sorted(self.before + self.now)[-2]

    def add(self, rewards: np.ndarray) -> bool:
        """Take in ``[steps, n_envs]``. Returns whether they began a new span."""
        is_new = self.steps >= span(rewards.shape[1]) and self.now[0] > 0
        if is_new:
            self.before, self.now, self.steps = self.now, [0.0, 0.0], 0
        self.now = sorted(self.now + np.abs(rewards).max(axis=1).tolist())[-2:]
        self.steps += len(rewards)
        return is_new
