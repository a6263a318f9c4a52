"""Statistics across tasks (Agarwal et al., 2021). Each takes a method's runs: for each task, an array of scores."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

Scores = Mapping[str, np.ndarray]
_RESAMPLES = 2000


class Estimate(NamedTuple):
    """A statistic with its 95% interval, which is NaN where a bootstrap has too few runs."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.2f}" + ("" if np.isnan(self.low) else f" ({self.low:.2f} to {self.high:.2f})")


def by_variant(runs: pd.DataFrame, column: str) -> dict[str, Scores]:
    return {
        str(variant): {str(env): task.to_numpy(float) for env, task in own.groupby("env")[column]}
        for variant, own in runs.dropna(subset=column).groupby("variant", sort=False)
    }


def _estimate(samples: list[np.ndarray], statistic: Callable[..., np.ndarray]) -> Estimate:
    """The stratified bootstrap draws runs within each task."""
    low = high = np.nan
    if min(map(len, samples)) > 1:
        rng = np.random.default_rng(0)
        low, high = stats.bootstrap(
            samples, statistic, n_resamples=_RESAMPLES, method="percentile", random_state=rng
        ).confidence_interval
    return Estimate(float(statistic(*samples)), low, high)


def interquartile_mean(scores: Scores) -> Estimate:
    """The mean of the middle half of all runs."""

    def statistic(*tasks: np.ndarray, axis: int = -1) -> np.ndarray:
        return stats.trim_mean(np.concatenate(tasks, axis=axis), 0.25, axis=axis)

    return _estimate(list(scores.values()), statistic)


def share_at_the_mark(scores: Scores) -> Estimate:
    """The share of all runs that score 1, with Wilson's interval."""
    reached = np.concatenate(list(scores.values())) >= 1
    interval = stats.binomtest(int(reached.sum()), len(reached)).proportion_ci(method="wilson")
    return Estimate(float(reached.mean()), interval.low, interval.high)


def profile(scores: Scores, levels: np.ndarray) -> np.ndarray:
    """The share of runs that score above each level, with every task weighing the same."""
    return np.mean([(task[:, None] > levels).mean(axis=0) for task in scores.values()], axis=0)


def probability_of_improvement(first: Scores, second: Scores) -> Estimate | None:
    """The chance that a run of ``first`` beats one of ``second``, on a task that both have. A tie counts half."""
    shared = [task for task in first if task in second]

    def statistic(*samples: np.ndarray, axis: int = -1) -> np.ndarray:
        gaps = (x[..., :, None] - y[..., None, :] for x, y in zip(samples[::2], samples[1::2], strict=True))
        return np.mean([np.heaviside(gap, 0.5).mean(axis=(-2, -1)) for gap in gaps], axis=0)

    return _estimate([scores[task] for task in shared for scores in (first, second)], statistic) if shared else None
