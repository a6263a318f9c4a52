"""Which pictures count as the same state: those whose thumbnails are close, apart from their background."""

import math
from typing import Any

import numpy as np
import xxhash
from gymnasium import spaces

from sb3_derl.states.cells import Reservoir

_SIDE = 16  # the most pixels along a thumbnail
_DEVIATIONS = 3.0  # a background pixel may stray this far from its mean, and still count as it
_RADIUS = 0.5  # of a cell, squared, as a share of the squared distance of an average step
_MOST_CELLS = 4096
_MOST_WAITING = 1024  # pictures that have not yet recurred
_SAMPLE = 2048
_LARGEST = 1e15  # of a thumbnail's pixels, so that squared distances stay finite
_UNKNOWN = 2**23  # numbers from here on stand for pictures that are in no cell. float32 holds them exactly


class PictureCells:
    """Numbers pictures by the nearest of some thumbnails, to which each picture that is far from them all is added.

    A thumbnail's pixel is background if its changes do not go with the agent's actions, as with noise or a moving
    backdrop. It then counts only as far as it leaves its usual range.

    A burst of noise takes a picture far from every cell, and never comes again. So while most cells have been seen only
    once, a far picture counts as the one that it is most like, and gets a cell of its own only when it recurs.
    """

    def __init__(self, space: spaces.Box, rng: np.random.Generator) -> None:
        self._shape = space.shape
        first, middle, last = space.shape
        self._is_channels_last = first == middle or (middle != last and last < first)
        self._depth, *sides = np.roll(space.shape, int(self._is_channels_last)).tolist()
        self._rows, self._columns = (_blocks(side) for side in sides)
        self._areas = np.outer(self._rows.sum(axis=1), self._columns.sum(axis=1))
        size = self.thumbnails(np.zeros((1, *space.shape), space.dtype)).shape[1]
        self._sample = Reservoir(_SAMPLE, rng)
        self._fit_at = 0
        self._mean = np.zeros(size, np.float32)
        self._tolerance = np.zeros(size, np.float32)
        self._radius = 0.0
        self._waiting = np.zeros((0, size), np.float32)
        self._set_cells(np.zeros((0, size), np.float32), np.zeros(0, int))

    def thumbnails(self, pictures: np.ndarray) -> np.ndarray:
        pictures = pictures.reshape(-1, *self._shape)
        planes = (np.moveaxis(pictures, -1, 1) if self._is_channels_last else pictures).astype(np.float32, order="C")
        means = self._rows @ planes @ self._columns.T / self._areas
        return means.reshape(len(means), self._depth * self._areas.size).clip(-_LARGEST, _LARGEST)

    def _foreground(self, thumbnails: np.ndarray) -> np.ndarray:
        deviations = thumbnails - self._mean
        return deviations - np.clip(deviations, -self._tolerance, self._tolerance)

    def _set_cells(self, thumbnails: np.ndarray, visits: np.ndarray) -> None:
        self._thumbnails = thumbnails
        self._visits = visits
        self._cells = self._foreground(thumbnails)
        self._norms = np.vecdot(self._cells, self._cells)

    @property
    def _doubts_new_pictures(self) -> bool:
        return bool(np.count_nonzero(self._visits == 1) > len(self._visits) / 2)

    def _nearest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's nearest cell, and whether it lies within that cell's radius."""
        if not len(self._cells):
            return np.zeros(len(points), int), np.zeros(len(points), bool)
        nearest = (self._norms - 2 * points @ self._cells.T).argmin(axis=1)  # a point's own norm changes no order
        gaps = points - self._cells[nearest]  # exact, so that a picture always lies within its own cell
        return nearest, np.einsum("ij,ij->i", gaps, gaps) <= self._radius

    def __call__(self, pictures: np.ndarray) -> np.ndarray:
        """Each picture's number. A new one gets a number that only the same picture shares."""
        thumbnails = self.thumbnails(pictures)
        numbers, is_known = self._nearest(self._foreground(thumbnails))
        rows = np.flatnonzero(~is_known)
        if len(rows) and self._doubts_new_pictures:
            # With the background left in: without it, a cell that is seldom seen fades, and is near to everything.
            distances = _squared_distances(thumbnails[rows] - self._mean, self._thumbnails - self._mean)
            numbers[rows] = distances.argmin(axis=1)
        else:
            numbers[rows] = [_UNKNOWN + xxhash.xxh32_intdigest(own.tobytes()) % _UNKNOWN for own in thumbnails[rows]]
        return numbers

    def observe(self, before: np.ndarray, actions: np.ndarray, after: np.ndarray) -> bool:
        """Take in some steps, whose actions are flat vectors. True if the cells have other numbers from now on."""
        thumbnails = self.thumbnails(after)
        self._sample.add(self.thumbnails(before), actions, thumbnails)
        is_due = self._sample.count >= self._fit_at
        is_full = len(self._cells) >= _MOST_CELLS
        if is_due:
            self._fit_at = 2 * self._sample.count
            self._fit(*self._sample.rows())
        elif is_full:
            self._radius *= 2
        if is_due or is_full:
            old, visits = self._thumbnails, self._visits
            self._set_cells(old[:0], visits[:0])
            self._add(old, visits)
            is_renumbered = not np.array_equal(self._thumbnails, old)

        nearest, is_known = self._nearest(self._foreground(thumbnails))
        self._visits = self._visits + np.bincount(nearest[is_known], minlength=len(self._visits))
        new = thumbnails[~is_known]
        if len(new) and self._doubts_new_pictures:
            new = new[self._recur(new)]
            self._add(new, np.full(len(new), 2))
        else:
            self._add(new, np.ones(len(new), int))
        return (is_due or is_full) and is_renumbered

    def _fit(self, before: np.ndarray, actions: np.ndarray, after: np.ndarray) -> None:
        sizes = np.square(after - before).sum(axis=1)
        is_usual = sizes <= np.sort(sizes)[max(-3 - len(sizes) // 100, -len(sizes))]  # an odd frame makes two odd steps
        before, actions, after = before[is_usual], actions[is_usual], after[is_usual]
        changes = after - before
        is_controlled = goes_with(changes, actions) | goes_with(np.abs(changes), actions)
        self._mean = after.mean(axis=0)
        self._tolerance = np.where(is_controlled, 0, _DEVIATIONS * after.std(axis=0)).astype(np.float32)
        self._tolerance[np.repeat(self._earlier_frames(before, after), self._areas.size)] = np.inf
        steps = self._foreground(after) - self._foreground(before)
        self._radius = _RADIUS * float(np.square(steps).sum(axis=1).mean())

    def _earlier_frames(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Which channels belong to a stack's earlier frames: at each step, they show what another channel has shown."""
        before, after = (rows.reshape(len(rows), self._depth, -1) for rows in (before, after))
        is_copy = np.array([(after[:, [own]] == before).all(axis=(0, 2)) for own in range(self._depth)])
        return np.asarray(is_copy.any(axis=1) & ~is_copy.diagonal())

    def _recur(self, thumbnails: np.ndarray) -> np.ndarray:
        """Whether each lies within a cell's radius of an earlier one that is waiting. They join those."""
        n_earlier = len(self._waiting)
        pool = np.concatenate([self._waiting, thumbnails])
        self._waiting = pool[-_MOST_WAITING:]
        points = self._foreground(pool)
        is_near = _squared_distances(points[n_earlier:], points) <= self._radius
        return np.asarray(np.tril(is_near, n_earlier - 1).any(axis=1))

    def _add(self, thumbnails: np.ndarray, visits: np.ndarray) -> None:
        """Make cells that cover these thumbnails, each of which stands for so many ``visits``."""
        points = self._foreground(thumbnails)
        left = np.arange(len(points))
        chosen: list[int] = []
        totals: list[int] = []
        while len(left) and len(self._cells) + len(chosen) < _MOST_CELLS:
            gaps = points[left] - points[left[0]]
            is_within = np.einsum("ij,ij->i", gaps, gaps) <= self._radius
            chosen.append(left[0])
            totals.append(visits[left[is_within]].sum())
            left = left[~is_within]
        if chosen:
            self._set_cells(np.concatenate([self._thumbnails, thumbnails[chosen]]), np.append(self._visits, totals))

    def state_dict(self) -> dict[str, Any]:
        """The sample and the waiting pictures are left out, and start anew."""
        fit = {"mean": self._mean, "tolerance": self._tolerance, "radius": self._radius}
        cells = {"thumbnails": self._thumbnails, "visits": self._visits}
        return {**fit, **cells, "fit_at": self._fit_at - self._sample.count}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        missing = len(self._mean) - len(state["mean"])
        self._mean = np.pad(state["mean"], (missing, 0))
        self._tolerance = np.pad(state["tolerance"], (missing, 0), constant_values=np.inf)
        self._radius = state["radius"]
        self._fit_at = state["fit_at"]
        self._sample.clear()
        self._waiting = self._waiting[:0]
        self._set_cells(np.pad(state["thumbnails"], ((0, 0), (missing, 0))), state["visits"])


def goes_with(effects: np.ndarray, causes: np.ndarray) -> np.ndarray:
    """Whether each column of ``effects`` is correlated with any of ``causes``, beyond chance."""
    effects, causes = ((x - x.mean(axis=0)) / np.maximum(x.std(axis=0), 1e-30) for x in (effects, causes))
    sums, spreads = effects.T @ causes, np.sqrt(np.square(effects).T @ np.square(causes))
    return (np.abs(sums) > 5 * np.maximum(spreads, 1e-30)).any(axis=1)


def _blocks(side: int) -> np.ndarray:
    """``[blocks, side]``: 1 where a pixel belongs to a block of the thumbnail."""
    blocks = np.arange(side) // math.ceil(side / _SIDE)
    return np.asarray(np.unique(blocks)[:, None] == blocks, np.float32)


def _squared_distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """``[points, others]``."""
    distances = -2 * points @ others.T
    distances += np.vecdot(others, others)
    distances += np.vecdot(points, points)[:, None]
    return distances
