"""The centre and the scale of each input."""

from typing import Any

import numpy as np

from sb3_derl.common.limit import OCCASIONS

#: The farthest input so far is at most this many scales from the centre, which puts a floor under the scale.
FARTHEST = 5.0
#: An input beyond so many scales is odd. It is not counted, unless such values recur within so many steps.
ODD = 10.0
_WINDOW = 8192
_OCCASION_STEPS = 64
#: An input is faint if it moves this much less than another, and than 1.
FAINT = 0.01
_SIGNIFICANT = 5.0  # standard errors
_PRECISION = 1e-5  # of an input's size. Smaller changes are the rounding of float32


class InputStatistics:
    """The mean, variance and range of each input, over all steps so far."""

    def __init__(self, size: int) -> None:
        self.count = 0
        self.mean = np.zeros(size)
        self.variance = np.zeros(size)
        self.low = np.full(size, np.inf)
        self.high = np.full(size, -np.inf)
        #: Whether a faint input has shown that it is more than jitter.
        self.is_signal = np.zeros(size, bool)
        self._odd_occasions = np.zeros(size, int)
        self._last_odd_occasion = np.full(size, -1)
        self._evidence: Any = None

    def add(self, rows: np.ndarray) -> None:
        rows = self._without_odd_values(rows)
        if (self.count + len(rows)) // _WINDOW > self.count // _WINDOW:
            self._odd_occasions[:] = 0
        self.count_all(rows)

    def count_all(self, rows: np.ndarray) -> None:
        self.count += len(rows)
        weight = len(rows) / self.count
        mean = rows.mean(axis=0, dtype=np.float64)
        deviations = rows - mean.astype(np.float32)
        variance = np.einsum("ij,ij->j", deviations, deviations) / len(rows)
        gap = mean - self.mean
        self.mean = self.mean + weight * gap
        self.variance = self.variance + weight * (variance - self.variance + (1 - weight) * gap**2)
        self.low = np.minimum(self.low, rows.min(axis=0))
        self.high = np.maximum(self.high, rows.max(axis=0))

    def _without_odd_values(self, rows: np.ndarray) -> np.ndarray:
        known = self
        if not self.count:  # the first rows are judged by their own middle half
            known = InputStatistics(rows.shape[1])
            known.count_all(np.clip(rows, *np.quantile(rows, [0.25, 0.75], axis=0, method="nearest")))
        reach = ODD * known.spread()
        is_odd = (rows < (known.mean - reach).astype(np.float32)) | (rows > (known.mean + reach).astype(np.float32))
        if not is_odd.any():
            return rows
        occasions = (self.count + np.arange(len(rows))) // _OCCASION_STEPS
        for occasion in np.unique(occasions).tolist():
            has_odd = is_odd[occasions == occasion].any(axis=0)
            self._odd_occasions += has_odd & (self._last_odd_occasion != occasion)
            self._last_odd_occasion[has_odd] = occasion
        recurs = self._odd_occasions >= OCCASIONS
        self._odd_occasions[recurs] = 0
        return np.where(is_odd & ~recurs, known.mean.astype(np.float32), rows)

    def spread(self) -> np.ndarray:
        """The standard deviation, with its floor. An input that has never moved is scaled by its size, or by 1."""
        reach = np.maximum(self.high - self.mean, self.mean - self.low)
        floor = np.maximum(reach / FARTHEST, _PRECISION * np.abs(self.mean))
        spread = np.maximum(np.sqrt(self.variance), np.maximum(floor, 1e-20))
        return np.where(self.high > self.low, spread, np.maximum(np.abs(self.mean), 1))

    def _usual_spread(self, spread: np.ndarray) -> float:
        return min(spread.max(initial=0, where=self.high > self.low), 1.0)

    def jitter(self) -> np.ndarray:
        """Which inputs are faint, and go with nothing so far."""
        spread = self.spread()
        return (spread < FAINT * self._usual_spread(spread)) & ~self.is_signal

    def scale(self) -> np.ndarray:
        """Jitter is not magnified, or the least change in such an input would throw the policy."""
        spread = self.spread()
        return np.where(self.jitter(), self._usual_spread(spread), spread)

    def test_jitter(self, before: np.ndarray, after: np.ndarray, rewards: np.ndarray, actions: np.ndarray) -> None:
        """An input is a signal once it goes with its own next value, with the reward, or with an action's reward.

        All have one row for each step, and ``actions`` are flat vectors.
        """
        columns = np.flatnonzero(self.jitter())
        spread = self.spread()[columns]
        now, later = (np.clip((rows[:, columns] - self.mean[columns]) / spread, -ODD, ODD) for rows in (before, after))
        gains = np.sign(rewards - np.median(rewards))[:, None]
        outcomes = np.column_stack([gains, gains * (actions - actions.mean(axis=0))])
        sums = np.column_stack([(now * later).sum(axis=0), now.T @ outcomes])
        squares = np.column_stack([np.square(now * later).sum(axis=0), np.square(now).T @ np.square(outcomes)])
        if self._evidence is None:
            self._evidence = np.zeros((2, len(self.mean), sums.shape[1]))
        self._evidence[:, columns] += [sums, squares]
        sums, squares = self._evidence
        self.is_signal = self.is_signal | (np.abs(sums) > _SIGNIFICANT * np.sqrt(squares)).any(axis=1)

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
