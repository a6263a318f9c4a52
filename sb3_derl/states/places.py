"""States for planning, which stay whole where observations are noisy."""

from typing import Any

import numpy as np

from sb3_derl.common.arrays import Observations
from sb3_derl.states.bystanders import unblended
from sb3_derl.states.cells import CELLS_ACROSS
from sb3_derl.states.encoder import StateEncoder
from sb3_derl.states.statistics import TINY, nearest

MOST_PLACES = 2048
#: A usual step is this quantile of the steps' lengths, weighted by themselves so that standing still counts little.
_USUAL_STEP = 0.4
_NEIGHBOURS = 256


class Places:
    """Keys in which the continuous inputs count by their nearest centre. A row that is far from all becomes one.

    A grid would cut a noisy state into a piece for each side of each border. A count bears that, but a plan does not.
    """

    def __init__(self, encoder: StateEncoder) -> None:
        self.encoder = encoder
        self._fitted_to = -1

    @property
    def version(self) -> int:
        return self.encoder.version

    def __call__(self, observations: Observations, count: int) -> list[Any]:
        encoder = self.encoder
        rows = encoder.rows(encoder.selected(observations, count), count)
        if encoder.is_exact:
            return encoder.exact_keys(rows)
        self._follow_encoder()
        return list(zip(encoder.exact_keys(rows), self._nearest(self._points(rows)), strict=True))

    def _points(self, rows: np.ndarray) -> np.ndarray:
        """The continuous inputs, in units in which a squared distance is the mean of the squares in cells' widths."""
        return unblended(rows, self.encoder.survey.blend).take(self._axes, axis=1) / self._units

    def _follow_encoder(self) -> None:
        if self._fitted_to == self.version:
            return
        survey = self.encoder.survey
        self._find_axes()
        sample = survey.sample()
        has_steps = survey.widths.any() and sample and len(sample[0]) > 1
        radius = _radius(self._points(sample[0]), self._points(sample[2])) if has_steps else 1 / 2
        self._set(np.zeros((0, len(self._axes))), radius)

    def _find_axes(self) -> None:
        self._fitted_to = self.version
        widths = self.encoder.survey.widths
        self._axes = widths.nonzero()[0]
        self._units = widths[self._axes] * np.sqrt(len(self._axes))

    def _set(self, centres: np.ndarray, radius: float) -> None:
        self._centres, self._half_norms, self._radius = centres, np.vecdot(centres, centres) / 2, radius

    def _nearest(self, points: np.ndarray) -> list[int]:
        if not len(self._centres):
            self._set(points[:1], self._radius)
        places = (points.dot(self._centres.T) - self._half_norms).argmax(axis=1)
        gaps = points - self._centres.take(places, axis=0)
        squares = np.vecdot(gaps, gaps)
        while len(self._centres) < MOST_PLACES and (is_far := squares > self._radius**2).any():
            centre = points[is_far.argmax()]
            to_centre = np.square(points - centre).sum(axis=1)
            places[to_centre < squares] = len(self._centres)
            squares = np.minimum(squares, to_centre)
            self._set(np.vstack([self._centres, centre]), self._radius)
        return places.tolist()

    def state_dict(self) -> dict[str, Any]:
        self._follow_encoder()
        return {"centres": self._centres, "radius": self._radius}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._find_axes()
        self._set(state["centres"], state["radius"])


def _radius(before: np.ndarray, after: np.ndarray) -> float:
    """Half of a usual step, or more where noise or a fine motion spreads the sampled points wider than that."""
    lengths = np.linalg.norm(after - before, axis=1)
    # No step weighs more than the inputs' usual range, so that one odd value does not decide.
    weights = np.minimum(lengths, CELLS_ACROSS) + TINY
    usual_step = np.quantile(lengths, _USUAL_STEP, weights=weights, method="inverted_cdf")
    is_neighbour = np.arange(len(after)) % max(len(after) // _NEIGHBOURS, 8) == 0
    points, neighbours = after[~is_neighbour], after[is_neighbour]
    gaps = np.linalg.norm(points - neighbours[nearest(points, neighbours)], axis=1)
    return float(max(usual_step / 2, 1.5 * np.median(gaps)))
