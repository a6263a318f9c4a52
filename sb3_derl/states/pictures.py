"""Which pictures count as the same state: those whose thumbnails are close, apart from bystanders."""

import math
from typing import Any

import numpy as np
import xxhash
from gymnasium import spaces

from sb3_derl.states.cells import Reservoir
from sb3_derl.states.foreground import Foreground
from sb3_derl.states.statistics import nearest
from sb3_derl.states.twins import Steps

_SIDE = 16  # the most pixels along a thumbnail
_ODD = 25  # times the squared distance of a large step
_RADIUS = 0.5  # of a cell, squared, as a share of the squared distance of an average step
_MOST_CELLS = 4096
_SAMPLE = 2048
_LARGEST = 1e15  # of a thumbnail's pixels, so that squared distances stay finite
_UNKNOWN = 2**23  # numbers from here on stand for pictures that are in no cell. float32 holds them exactly


class PictureCells:
    """Numbers pictures by the nearest of some thumbnails, to which each picture that is far from them all is added."""

    def __init__(self, space: spaces.Box, rng: np.random.Generator) -> None:
        self._shape = space.shape
        first, middle, last = space.shape
        self._is_channels_last = first == middle or (middle != last and last < first)
        self._depth, *sides = np.roll(space.shape, int(self._is_channels_last)).tolist()
        self._rows, self._columns = (_blocks(side) for side in sides)
        self._areas = np.outer(self._rows.sum(axis=1), self._columns.sum(axis=1))
        self._foreground = Foreground(self._depth, self._areas.size)
        self._sample = Reservoir(_SAMPLE, rng)
        self._firsts = Reservoir(_SAMPLE // 8, rng)  # steps into new cells, since the sample can miss a key's taking
        self._fit_at = 0
        self._radius = 0.0
        self._set_cells(np.zeros((0, self._depth * self._areas.size), np.float32))

    def thumbnails(self, pictures: np.ndarray) -> np.ndarray:
        pictures = pictures.reshape(-1, *self._shape)
        planes = (np.moveaxis(pictures, -1, 1) if self._is_channels_last else pictures).astype(np.float32, order="C")
        means = self._rows @ planes @ self._columns.T / self._areas
        return means.reshape(len(means), self._depth * self._areas.size).clip(-_LARGEST, _LARGEST)

    def _set_cells(self, thumbnails: np.ndarray) -> None:
        self._thumbnails, self._cells = thumbnails, self._foreground(thumbnails)

    def _nearest(self, thumbnails: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each one's nearest cell, and whether it lies within that cell's radius."""
        if not len(self._cells):
            return np.zeros(len(thumbnails), int), np.zeros(len(thumbnails), bool)
        points = self._foreground(thumbnails)
        numbers = nearest(points, self._cells)
        gaps = points - self._cells[numbers]
        return numbers, np.vecdot(gaps, gaps) <= self._radius

    def __call__(self, pictures: np.ndarray) -> np.ndarray:
        """Each picture's number. A new one gets a number that only the same picture shares."""
        thumbnails = self.thumbnails(pictures)
        numbers, is_known = self._nearest(thumbnails)
        new = thumbnails[~is_known][:, self._foreground.pixels]
        numbers[~is_known] = [_UNKNOWN + xxhash.xxh32_intdigest(own.tobytes()) % _UNKNOWN for own in new]
        return numbers

    def observe(self, before: np.ndarray, actions: np.ndarray, after: np.ndarray) -> bool:
        """Take in some steps, whose actions are flat vectors. True if the cells have other numbers from now on."""
        before, after = self.thumbnails(before), self.thumbnails(after)
        is_new = ~self._nearest(after)[1]
        self._sample.add(before, actions, after)
        self._firsts.add(before[is_new], actions[is_new], after[is_new])
        is_due = self._sample.count >= self._fit_at
        is_full = len(self._cells) >= _MOST_CELLS
        if is_due:
            self._fit_at = 2 * self._sample.count
            samples = [(*own.rows(), own.periods()) for own in (self._sample, self._firsts)]
            self._fit(Steps(*map(np.concatenate, zip(*samples, strict=True))))
        elif is_full:
            self._radius *= 2
        is_renumbered = False
        if is_due or is_full:
            old = self._thumbnails
            self._set_cells(old[:0])
            self._add(old)
            is_renumbered = len(self._thumbnails) < len(old)
            is_new = ~self._nearest(after)[1]
        self._add(after[is_new])
        return is_renumbered

    def _fit(self, steps: Steps) -> None:
        sizes = np.square(steps.after - steps.before).sum(axis=1)
        large = np.sort(sizes)[: -2 - len(sizes) // 100].max(initial=0) or np.inf  # an odd frame makes two odd steps
        steps = Steps(*(rows[sizes <= _ODD * large] for rows in steps))
        self._foreground.fit(steps)
        changes = self._foreground(steps.after) - self._foreground(steps.before)
        self._radius = max(_RADIUS * float(np.square(changes).sum(axis=1).mean()), 1e-6)

    def _add(self, thumbnails: np.ndarray) -> None:
        """Make cells that cover these thumbnails."""
        points = self._foreground(thumbnails)
        left = np.arange(len(points))
        chosen: list[int] = []
        while len(left) and len(self._cells) + len(chosen) < _MOST_CELLS:
            gaps = points[left] - points[left[0]]
            chosen.append(left[0])
            left = left[np.vecdot(gaps, gaps) > self._radius]
        if chosen:
            self._thumbnails = np.concatenate([self._thumbnails, thumbnails[chosen]])
            self._cells = np.concatenate([self._cells, points[chosen]])

    def state_dict(self) -> dict[str, Any]:
        """The sample is left out, and starts anew."""
        foreground = {name: value for name, value in vars(self._foreground).items() if not name.startswith("_")}
        cells = {"thumbnails": self._thumbnails[:, self._foreground.pixels], "radius": self._radius}
        return {"foreground": foreground, **cells, "fit_at": self._sample.steps_to_refill(self._fit_at)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self._foreground).update(state["foreground"])
        self._radius, self._fit_at = state["radius"], state["fit_at"]
        self._sample.clear()
        self._firsts.clear()
        thumbnails = np.zeros((len(state["thumbnails"]), self._thumbnails.shape[1]), np.float32)
        thumbnails[:, self._foreground.pixels] = state["thumbnails"]
        self._set_cells(thumbnails)


def _blocks(side: int) -> np.ndarray:
    """``[blocks, side]``: 1 where a pixel belongs to a block of the thumbnail."""
    blocks = np.arange(side) // math.ceil(side / _SIDE)
    return np.asarray(np.unique(blocks)[:, None] == blocks, np.float32)
