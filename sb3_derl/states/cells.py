"""Which observations count as the same state. The data decides, since declared bounds and types often mislead."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_derl.common.arrays import Observations, leaves
from sb3_derl.common.spaces import parts

_SAMPLE_ROWS, _SAMPLE_BYTES = 4096, 32 * 2**20
_FIRST_FIT = 256  # steps; the next comes when their number has doubled
_MOST_LEVELS = 128  # an input with more values than this is continuous, not categorical
_CELLS_ACROSS = 12
_ENOUGH_CHANGES = 64
_MOST_TESTED = 512
_WIDE = 64
_FAR = 2.0  # times the range of the other values
_LAST_CELL = 2.0**40
_SIGNIFICANT = 5.0  # standard errors


class Reservoir:
    """A sample of steps, in which every step so far has the same chance of being."""

    def __init__(self, capacity: int, rng: np.random.Generator) -> None:
        self._capacity = capacity
        self._rng = rng
        self._columns: list[np.ndarray] = []
        self.count = 0

    def add(self, *columns: np.ndarray) -> None:
        """Each of ``columns`` is ``[steps, width]``."""
        places = self.count + np.arange(len(columns[0]))
        self.count += len(places)
        if self.count > self._capacity:
            drawn = self._rng.random(len(places)) * (places + 1)
            places = np.where(places < self._capacity, places, drawn).astype(int)
        if not self._columns:
            self._columns = [np.zeros((self._capacity, column.shape[1]), np.float32) for column in columns]
        chosen = np.flatnonzero(places < self._capacity)
        for kept, column in zip(self._columns, columns, strict=True):
            kept[places[chosen]] = column[chosen]

    def rows(self) -> tuple[np.ndarray, ...]:
        return tuple(column[: self.count] for column in self._columns)

    def clear(self) -> None:
        self.count = 0


class Survey:
    """Keeps a sample of steps, and sorts the inputs into noise, categorical ones and continuous ones.

    Noise is an input whose next value goes with no present input and with no action.
    """

    def __init__(self, space: spaces.Space, rng: np.random.Generator) -> None:
        pieces = leaves(parts(space))
        sizes = [int(np.prod(piece.shape)) for piece in pieces]
        self._is_categorical = np.repeat([not isinstance(piece, spaces.Box) for piece in pieces], sizes)
        self.size = sum(sizes)
        self._sample = Reservoir(int(np.clip(_SAMPLE_BYTES // (8 * self.size), 8, _SAMPLE_ROWS)), rng)
        self._fit_at = _FIRST_FIT
        self.is_noise = np.zeros(self.size, bool)
        #: The width of a cell along each continuous input, and 0 for the others.
        self.widths = np.zeros(self.size, np.float32)

    def flat(self, observations: Observations, count: int) -> np.ndarray:
        columns = [np.asarray(array).reshape(count, -1) for array in leaves(observations)]
        return columns[0] if len(columns) == 1 else np.concatenate(columns, axis=1)

    def observe(self, before: Observations, actions: np.ndarray, after: Observations, count: int) -> bool:
        """Take in ``count`` steps. True if the inputs are now sorted otherwise."""
        self._sample.add(self.flat(before, count), actions.reshape(count, -1), self.flat(after, count))
        if self._sample.count < self._fit_at:
            return False
        self._fit_at = 2 * self._sample.count
        old = self.is_noise, self.widths
        self._fit(*self.sample())
        return not (np.array_equal(old[0], self.is_noise) and np.array_equal(old[1], self.widths))

    def sample(self) -> tuple[np.ndarray, ...]:
        """The sampled steps' flat observations, actions and next observations."""
        return self._sample.rows()

    def forget_sample(self) -> None:
        self._fit_at = max(self._fit_at - self._sample.count, _FIRST_FIT)
        self._sample.clear()

    def _fit(self, before: np.ndarray, actions: np.ndarray, after: np.ndarray) -> None:
        low, high = usual_range(after)
        before, after = before.clip(low, high), after.clip(low, high)
        varying = (high > low).nonzero()[0]
        ordered = np.sort(after[:, varying], axis=0)
        levels = 1 + (ordered[1:] != ordered[:-1]).sum(axis=0)
        is_continuous = (levels > min(_MOST_LEVELS, len(after) // 4)) & ~self._is_categorical[varying]

        is_unusual = after[:, varying] != ordered[len(after) // 2]
        changes = is_unusual.sum(axis=0)
        causes = np.concatenate([before[:, varying[np.argsort(-changes)[:_MOST_TESTED]]], actions], axis=1)
        self.is_noise = np.zeros(self.size, bool)
        tested = np.array([i for i in np.argsort(-changes)[:_MOST_TESTED] if changes[i] >= _ENOUGH_CHANGES], int)
        for index in tested[~goes_with(after[:, varying[tested]], causes) | is_continuous[tested]]:
            column = varying[index]
            if is_continuous[index]:  # where it rests at one value, as a screen that is off does, that says nothing
                rows = is_unusual[:, index] if changes[index] < 0.9 * len(after) else slice(None)
                self.is_noise[column] = not goes_with(after[rows, column, None], causes[rows])[0]
            else:
                self.is_noise[column] = not _repeats(after[:, column], [*before.T[[column]], *actions.T])
        if self.is_noise[varying].all():  # then nothing can be told from anything else
            self.is_noise[:] = False

        continuous = varying[is_continuous & ~self.is_noise[varying]]
        wanted, old = (high - low)[continuous].astype(np.float64) / _CELLS_ACROSS, self.widths[continuous]
        self.widths = np.zeros(self.size, np.float32)
        self.widths[continuous] = np.where((old > wanted / 1.5) & (old < wanted * 1.5), old, wanted)

    def state_dict(self) -> dict[str, Any]:
        """The sample is left out, and starts anew."""
        return {"is_noise": self.is_noise, "widths": self.widths, "fit_at": self._fit_at - self._sample.count}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.is_noise, self.widths, self._fit_at = state["is_noise"], state["widths"], state["fit_at"]
        self._sample.clear()


def usual_range(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's least and greatest value, but for odd ones: those of a hundredth that lie far beyond all others."""
    ordered = np.sort(rows, axis=0)
    n_odd = len(rows) // 100
    low, high = ordered[n_odd], ordered[-1 - n_odd]
    reach = np.where(high > low, _FAR * (high - low), 0)
    is_usual = (ordered >= low - reach) & (ordered <= high + reach)
    # Where nearly all values are the same, the others are all that there is to see, so only single ones are left out.
    low, high = np.where(high > low, [low, high], ordered[[min(1, n_odd), -1 - min(1, n_odd)]])
    return np.where(is_usual, ordered, low).min(axis=0), np.where(is_usual, ordered, high).max(axis=0)


def goes_with(effects: np.ndarray, causes: np.ndarray) -> np.ndarray:
    """Whether each column of ``effects`` is correlated with any of ``causes``, beyond chance."""
    effects, causes = ((x - x.mean(axis=0)) / np.maximum(x.std(axis=0), 1e-30) for x in (effects, causes))
    sums, spreads = effects.T @ causes, np.sqrt(np.square(effects).T @ np.square(causes))
    return (np.abs(sums) > _SIGNIFICANT * np.maximum(spreads, 1e-30)).any(axis=1)


def _repeats(effect: np.ndarray, causes: list[np.ndarray]) -> bool:
    """Whether the same ``causes`` give the same ``effect`` more often than chance, which needs no order of levels."""
    order = np.lexsort(causes)
    same = np.all([cause[order][1:] == cause[order][:-1] for cause in causes], axis=0)
    chance = np.square(np.unique(effect, return_counts=True)[1] / len(effect)).sum()
    hits, pairs = (effect[order][1:] == effect[order][:-1])[same].sum(), same.sum()
    return pairs < _ENOUGH_CHANGES or hits > pairs * chance + _SIGNIFICANT * np.sqrt(pairs * chance * (1 - chance))


def mixed(keys: np.ndarray) -> np.ndarray:
    """Spread 64-bit keys over all their bits."""
    keys = (keys ^ (keys >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return keys ^ (keys >> np.uint64(29))


class Cells:
    """Gives each observation a 64-bit key in each of several grids.

    A key covers every input with a few levels exactly, a few of the continuous ones to a cell's width, and no noise.
    With nothing continuous, one grid is enough.
    """

    def __init__(self, survey: Survey, n_grids: int, n_axes: int) -> None:
        self._survey, self._n_grids, self._n_axes = survey, n_grids, n_axes
        self.refit()

    def refit(self) -> None:
        survey, rng = self._survey, np.random.default_rng(0)
        continuous = survey.widths.nonzero()[0]
        is_exact = (survey.widths == 0) & ~survey.is_noise
        self._weights = (rng.integers(2**62, size=survey.size).view(np.uint64) | np.uint64(1)) * is_exact
        self._is_exact = self._weights.any()
        n_grids, n_axes = (self._n_grids, min(self._n_axes, len(continuous))) if len(continuous) else (1, 0)
        turns = -(-n_grids * n_axes // max(len(continuous), 1))
        axes = np.concatenate([continuous[:0], *(rng.permutation(continuous) for _ in range(turns))])
        self._axes = axes[: n_grids * n_axes].reshape(n_grids, n_axes)
        self._scales, self._offsets = 1 / survey.widths[self._axes], rng.random(self._axes.shape, np.float32)
        self._factors = rng.integers(2**62, size=self._axes.shape).view(np.uint64) | np.uint64(1)
        self._salts = rng.integers(2**62, size=n_grids).view(np.uint64)

    def _exact(self, rows: np.ndarray) -> np.ndarray:
        """A weighted sum of the values' bits. Most values of a wide row are 0, as in a one-hot, and add nothing."""
        if rows.shape[1] < _WIDE:
            return (rows.astype(np.float32) + np.float32(0)).view(np.uint32) @ self._weights  # -0.0 is 0.0
        places = np.flatnonzero(rows != 0)
        row, column = np.divmod(places, rows.shape[1])
        sums = np.zeros(len(rows), np.uint64)
        np.add.at(sums, row, rows.take(places).astype(np.float32).view(np.uint32) * self._weights[column])
        return sums

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """``[rows, grids]`` keys for flat observations."""
        keys = self._salts + np.zeros((len(rows), 1), np.uint64)
        if self._is_exact:
            keys += self._exact(rows)[:, None]
        if self._axes.size:
            places = (rows[:, self._axes] * self._scales + self._offsets).clip(-_LAST_CELL, _LAST_CELL)
            cells = np.floor(places).astype(np.int64).view(np.uint64)
            keys += np.einsum("ijk,jk->ij", cells, self._factors)
        return mixed(keys)
