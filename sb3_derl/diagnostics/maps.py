"""Where each learner has been, and where the bonus was high, period by period."""

from typing import Any

import numpy as np

#: The layers of a map.
EXPLORER, EXPLOITER, BONUS = range(3)
_MOST_CELLS, _FIRST_CELLS = 128, 16  # along an axis
_MOST_PERIODS = 8
_FEWEST_PLACES = 5


class Maps:
    """Sums over a grid that coarsens as places spread, and over periods that lengthen as the run does."""

    def __init__(self) -> None:
        self.keys: np.ndarray = np.zeros((0, 3), np.int64)  # the period, and the cell along each axis
        self.sums: np.ndarray = np.zeros((0, 3))
        self.widths: np.ndarray | None = None
        self.period = 256

    def add(self, places: np.ndarray, steps: np.ndarray, exploits: np.ndarray, bonus: np.ndarray) -> None:
        known = np.isfinite(places).all(axis=1)
        if not known.all():
            places, steps, exploits, bonus = places[known], steps[known], exploits[known], bonus[known]
        if not len(places):
            return
        if self.widths is None:
            spans = np.ptp(places, axis=0)
            is_whole = (places == places.round()).all(axis=0)
            self.widths = np.where(is_whole | (spans == 0), 1, spans / _FIRST_CELLS)
            self._most = np.where(is_whole, _MOST_CELLS, 3 * _FIRST_CELLS)
        cells = np.floor((places / self.widths).clip(-(2**52), 2**52)).astype(np.int64)
        keys = np.concatenate([self.keys, np.column_stack([steps // self.period, cells])]).T
        sums = np.concatenate([self.sums, np.column_stack([~exploits, exploits, bonus])])
        while keys[0].max() >= _MOST_PERIODS:
            keys[0] //= 2
            self.period *= 2
        for axis in (0, 1):
            while np.ptp(keys[1 + axis]) >= self._most[axis]:
                keys[1 + axis] //= 2
                self.widths[axis] *= 2
        low, shape = keys.min(axis=1), np.ptp(keys, axis=1) + 1
        flat = np.ravel_multi_index(tuple(keys - low[:, None]), shape)
        totals = np.stack([np.bincount(flat, layer) for layer in sums.T], axis=1)
        used = (totals[:, EXPLORER] + totals[:, EXPLOITER]).nonzero()[0]
        self.keys, self.sums = np.column_stack(np.unravel_index(used, shape)) + low, totals[used]

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


def says_something(maps: dict[str, Any]) -> bool:
    """A map of a few cells does not."""
    return len(np.unique(maps["keys"][:, 1:], axis=0)) >= _FEWEST_PLACES


def layers(maps: dict[str, Any], first: int = 0, last: int = _MOST_PERIODS) -> np.ndarray:
    """``[layer, y, x]`` for the periods from ``first`` to ``last``: visits, and the mean bonus. Empty cells are NaN."""
    keys, sums = maps["keys"], maps["sums"]
    cells = keys[:, 1:] - keys[:, 1:].min(axis=0)
    chosen = (keys[:, 0] >= first) & (keys[:, 0] <= last)
    grid = np.zeros((*(cells.max(axis=0)[::-1] + 1), 3))
    np.add.at(grid, (cells[chosen, 1], cells[chosen, 0]), sums[chosen])
    explorer, exploiter, bonus = np.moveaxis(grid, -1, 0)
    visits = np.where(explorer + exploiter > 0, explorer + exploiter, np.nan)
    return np.stack([*(np.where(own > 0, own, np.nan) for own in (explorer, exploiter)), bonus / visits])


def picture(layer: np.ndarray, colours: str, downward: bool) -> np.ndarray:
    """An RGB image of a layer, about 256 pixels a side. Empty cells are white."""
    from matplotlib import colormaps

    known = layer[np.isfinite(layer)]
    shades = (layer - known.min()) / max(np.ptp(known), 1e-12) if len(known) else layer
    pixels = colormaps[colours].with_extremes(bad="white")(0.25 + 0.75 * shades, bytes=True)[..., :3]
    rows, columns = (max(256 // side, 1) for side in layer.shape)
    if downward:  # a grid's cells are square
        rows = columns = min(rows, columns)
    return (pixels if downward else pixels[::-1]).repeat(rows, axis=0).repeat(columns, axis=1)
