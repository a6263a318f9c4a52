"""Small tools for samples whose rows are steps."""

import numpy as np

TINY = 1e-20
_FAR = 2.0  # times the range of the other values


def usual_range(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's least and greatest value, but for odd ones: those of a hundredth that lie far beyond all others."""
    ordered = np.sort(rows.T, axis=1).T
    n_odd = len(rows) // 100
    low, high = ordered[n_odd], ordered[-1 - n_odd]
    is_usual = (ordered >= low - _FAR * (high - low)) & (ordered <= high + _FAR * (high - low))
    # Where nearly all values are the same, the others are all that there is to see, so only a pair is left out.
    low, high = np.where(high > low, [low, high], ordered[[min(2, n_odd), -1 - min(2, n_odd)]])
    return np.where(is_usual, ordered, low).min(axis=0), np.where(is_usual, ordered, high).max(axis=0)


def standardised(rows: np.ndarray) -> np.ndarray:
    return np.asarray((rows - rows.mean(axis=0)) / (rows.std(axis=0) + TINY))


def unit_spread(rows: np.ndarray) -> np.ndarray:
    """Centred, with variances that add up to 1."""
    return np.asarray((rows - rows.mean(axis=0)) / np.sqrt(rows.var(axis=0).sum() + TINY))


def covariance(one: np.ndarray, other: np.ndarray | None = None) -> np.ndarray:
    """Of columns that are centred already."""
    return np.asarray(one.T @ (one if other is None else other) / len(one))


def whitening(matrix: np.ndarray, ridge: float) -> np.ndarray:
    """The inverse square root of a covariance, to whose variances ``ridge`` is added."""
    variances, axes = np.linalg.eigh(matrix)
    return np.asarray(axes / np.sqrt(np.maximum(variances, 1e-7) + ridge) @ axes.T)


def ratios(numerator: np.ndarray, denominator: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Directions along which two covariances are both diagonal, and the ratio of their variances along each."""
    basis = whitening(denominator, 0)
    values, axes = np.linalg.eigh(basis @ (numerator + numerator.T) @ basis / 2)
    return basis @ axes, values


def nearest(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each point, the index of the nearest of ``others``."""
    halves = np.vecdot(others, others) / 2  # a point's own norm changes no order
    parts = np.array_split(points, 1 + len(points) * len(others) // 2**17)  # each fits in the processor's cache
    return np.concatenate([(part @ others.T - halves).argmax(axis=1) for part in parts])
