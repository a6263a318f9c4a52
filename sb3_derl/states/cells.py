"""Which observations count as the same state. The data decides, since declared bounds and types often mislead."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_derl.common.arrays import Observations, leaves
from sb3_derl.common.encoding import ActionEncoder
from sb3_derl.common.spaces import parts
from sb3_derl.states.bystanders import find_blend, judge_inputs, unblended
from sb3_derl.states.statistics import usual_range
from sb3_derl.states.twins import PERIODS, Steps

_SAMPLE_ROWS, _SAMPLE_BYTES = 4096, 32 * 2**20
_FIRST_FIT = 256  # steps; the next comes when their number has doubled
_MOST_LEVELS = 128  # an input with more values than this is continuous, not categorical
CELLS_ACROSS = 12
_FEW_LEVELS = 16  # an input with more may be a blend
_WIDE = 64
_LAST_CELL = 2.0**40


class Reservoir:
    """A sample of steps, in which every step so far has the same chance of being."""

    def __init__(self, capacity: int, rng: np.random.Generator) -> None:
        self._capacity = capacity
        self._rng = rng
        self._columns: list[np.ndarray] = []
        self._times = np.zeros(capacity, int)
        self.count = 0

    def add(self, *columns: np.ndarray) -> None:
        """Each of ``columns`` is ``[steps, width]``."""
        places = times = self.count + np.arange(len(columns[0]))
        self.count += len(places)
        if self.count > self._capacity:
            drawn = self._rng.random(len(places)) * (places + 1)
            places = np.where(places < self._capacity, places, drawn).astype(int)
        if not self._columns:
            self._columns = [np.zeros((self._capacity, column.shape[1]), np.float32) for column in columns]
        chosen = np.flatnonzero(places < self._capacity)
        for kept, column in zip([*self._columns, self._times], [*columns, times], strict=True):
            kept[places[chosen]] = column[chosen]

    def rows(self) -> tuple[np.ndarray, ...]:
        return tuple(column[: self.count] for column in self._columns)

    def periods(self) -> np.ndarray:
        """In which period of the run so far each row was added."""
        return self._times[: self.count] * PERIODS // max(self.count, 1)

    def steps_to_refill(self, due: int) -> int:
        """The steps from now to the count ``due``, but enough for a new sample to be as large as this one."""
        return max(due - self.count, min(self.count, self._capacity))

    def clear(self) -> None:
        self.count = 0


class Survey:
    """Keeps a sample of steps, and sorts the inputs into bystanders, categorical ones and continuous ones."""

    def __init__(self, space: spaces.Space, action_space: spaces.Space, rng: np.random.Generator) -> None:
        pieces = leaves(parts(space))
        sizes = [int(np.prod(piece.shape)) for piece in pieces]
        self._is_categorical = np.repeat([not isinstance(piece, spaces.Box) for piece in pieces], sizes)
        self._actions = ActionEncoder(action_space)
        self.size = sum(sizes)
        self._sample = Reservoir(int(np.clip(_SAMPLE_BYTES // (8 * self.size), 8, _SAMPLE_ROWS)), rng)
        self._fit_at = _FIRST_FIT
        self._changes = np.zeros(self.size, int)  # in all steps, since a sample can miss the one that took a key
        self._is_shown = np.zeros(self.size, bool)
        self.is_bystander = np.zeros(self.size, bool)
        #: ``[2, inputs, directions]``: the weights that read the bystanders blended into the inputs, and how they show.
        self.blend = np.zeros((2, self.size, 0), np.float32)
        #: The width of a cell along each continuous input, and 0 for the others.
        self.widths = np.zeros(self.size, np.float32)

    def flat(self, observations: Observations, count: int) -> np.ndarray:
        columns = [np.asarray(array).reshape(count, -1) for array in leaves(observations)]
        return columns[0] if len(columns) == 1 else np.concatenate(columns, axis=1)

    def observe(self, before: Observations, actions: np.ndarray, after: Observations, count: int) -> bool:
        """Take in ``count`` steps. True if the inputs are now sorted otherwise."""
        before, after = self.flat(before, count), self.flat(after, count)
        self._sample.add(before, actions.reshape(count, -1), after)
        self._changes += (before != after).sum(axis=0, dtype=np.int32)
        if self._sample.count < max(self._fit_at, _FIRST_FIT):
            return False
        self._fit_at = 2 * self._sample.count
        old = self.is_bystander, self.blend, self.widths
        self._fit(*self.sample())
        return not all(map(np.array_equal, old, (self.is_bystander, self.blend, self.widths)))

    def sample(self) -> tuple[np.ndarray, ...]:
        """The sampled steps' flat observations, actions and next observations."""
        return self._sample.rows()

    def forget_sample(self) -> None:
        self._fit_at = max(self._fit_at - self._sample.count, _FIRST_FIT)
        self._sample.clear()

    def _fit(self, before: np.ndarray, actions: np.ndarray, after: np.ndarray) -> None:
        varying = np.flatnonzero((after != after[0]).any(axis=0) | (before != after[0]).any(axis=0))
        before, after = before[:, varying], after[:, varying]
        low, high = usual_range(np.concatenate([before, after]))
        before, after = before.clip(low, high), after.clip(low, high)
        levels = 1 + np.count_nonzero(np.diff(np.sort(after, axis=0), axis=0), axis=0)
        is_number = ~self._is_categorical[varying]
        steps = Steps(before, self._actions(actions), after, self._sample.periods())

        is_affected, is_shown = judge_inputs(steps, is_category=~is_number & (levels > 2))
        is_shown |= self._is_shown[varying] & ~is_affected  # the last verdict stands until the evidence is clear again
        is_drawn = levels > 1 + 4 * self._changes[varying]  # its changes cannot explain its values: resets set them
        is_bystander = is_shown | is_drawn
        if is_bystander.all():  # then nothing can be told from anything else
            is_bystander[:] = False
        self._is_shown[varying] = is_shown & is_bystander

        blend = find_blend(steps, is_number & (levels > _FEW_LEVELS) & ~is_drawn, ~is_bystander, is_affected)
        is_blended, ranges = blend.any(axis=(0, 2)), np.ptp(unblended(after, blend), axis=0)
        if blend.size:  # an input of which next to nothing is left was a bystander alone
            left = ranges[is_blended] / (high - low)[is_blended]
            is_bystander[is_blended] = left < 0.2 * left.mean()
        is_continuous = is_number & ~is_bystander & (is_blended | (levels > min(_MOST_LEVELS, len(after) // 4)))

        self.is_bystander = self._is_shown | (self.is_bystander & (self._changes == 0))
        self.is_bystander[varying] = is_bystander
        self.blend = np.zeros((2, self.size, blend.shape[2]), np.float32)
        self.blend[:, varying] = blend
        continuous = varying[is_continuous]
        wanted, old = ranges[is_continuous].astype(np.float64) / CELLS_ACROSS, self.widths[continuous]
        self.widths = np.zeros(self.size, np.float32)
        self.widths[continuous] = np.where((old > wanted / 1.5) & (old < wanted * 1.5), old, wanted)

    def state_dict(self) -> dict[str, Any]:
        """The sample is left out, and starts anew."""
        fit = {"is_bystander": self.is_bystander, "blend": self.blend, "widths": self.widths}
        return {**fit, "fit_at": self._sample.steps_to_refill(self._fit_at)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.is_bystander, self.blend, self.widths = state["is_bystander"], state["blend"], state["widths"]
        self._is_shown = self.is_bystander.copy()
        self._fit_at = state["fit_at"]
        self._sample.clear()


def mixed(keys: np.ndarray) -> np.ndarray:
    """Spread 64-bit keys over all their bits."""
    keys = (keys ^ (keys >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return keys ^ (keys >> np.uint64(29))


class Cells:
    """Gives each observation a 64-bit key in each of several grids.

    A key covers every input with a few levels exactly, a few of the continuous ones to a cell's width, and no
    bystander. With nothing continuous, one grid is enough.
    """

    def __init__(self, survey: Survey, n_grids: int, n_axes: int) -> None:
        self._survey, self._n_grids, self._n_axes = survey, n_grids, n_axes
        self.refit()

    def refit(self) -> None:
        survey, rng = self._survey, np.random.default_rng(0)
        continuous = survey.widths.nonzero()[0]
        is_exact = (survey.widths == 0) & ~survey.is_bystander
        self._weights = (rng.integers(2**62, size=survey.size).view(np.uint64) | np.uint64(1)) * is_exact
        self.has_exact_inputs = self._weights.any()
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
        if self.has_exact_inputs:
            keys += self._exact(rows)[:, None]
        if self._axes.size:
            places = unblended(rows, self._survey.blend)[:, self._axes] * self._scales + self._offsets
            cells = np.floor(places.clip(-_LAST_CELL, _LAST_CELL)).astype(np.int64).view(np.uint64)
            keys += np.einsum("ijk,jk->ij", cells, self._factors)
        return mixed(keys)
