"""What a run's record shows, in terms that do not depend on the sign or the units of its rewards."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from sb3_derl.diagnostics.episode_table import ROW, are_rewarded, rows_in, untrained

_FEWEST_EPISODES, _MOST_EPISODES = 10, 100
#: No run is said to have failed in fewer steps, or to have no episodes.
FEWEST_STEPS = 4_000


class Mean(NamedTuple):
    value: float
    error: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Mean":
        return cls(float(values.mean()), float(values.std()) / math.sqrt(max(len(values) - 1, 1)))

    def exceeds(self, other: "Mean", errors: float = 2.5) -> bool:
        """By so many standard errors, and by more than rounding."""
        return self.value - other.value > max(errors * math.hypot(self.error, other.error), 1e-6 * abs(other.value))


@dataclass(frozen=True)
class Evidence:
    """Tables of episodes. All but ``rows`` and ``first`` have only those that the main learner had to itself.

    :param measure: the column that is judged: ``"success"``, or ``"return"`` if the task does not tell of successes.
    :param is_endless: a row is a period of the run, and its return is the reward for a step.
    :param first: the untrained episodes.
    :param eighths: the episodes of each eighth of the run.
    :param last: at most 100, from the end of the last eighth.
    :param best: the highest return of any episode, whoever acted.
    :param greedy: the greedy policy's mean measure, if that is known.
    """

    measure: str
    is_endless: bool
    rows: np.ndarray
    first: np.ndarray
    eighths: list[np.ndarray]
    last: np.ndarray
    best: float
    greedy: Mean | None

    def mean(self, *tables: np.ndarray) -> Mean:
        return Mean.of(np.nan_to_num(np.concatenate(tables)[self.measure]))

    def progress(self, value: float) -> float:
        """A share of successes, or else how far a return lies from the untrained mean, 0, to the best episode's, 1."""
        if self.measure == "success":
            return value
        low = self.mean(self.first).value
        high = max(self.best, low if self.greedy is None else self.greedy.value)
        return (value - low) / (high - low) if high > low else 0.0

    @property
    def return_name(self) -> str:
        return "reward for a step" if self.is_endless else "return"

    @property
    def level(self) -> float:
        """What the policy achieves now, sampled or greedy."""
        return max(self.mean(self.last).value, -math.inf if self.greedy is None else self.greedy.value)

    @property
    def has_risen(self) -> bool:
        return any(self.mean(*late).exceeds(self.mean(self.first)) for late in ([self.last], self.eighths[6:]))

    def got_further(self, rows: np.ndarray) -> float:
        """The share of these episodes that did more than avoid the untrained ones' costs."""
        return float(are_rewarded(rows, self.first).mean())


def evidence_of(state: dict[str, Any], greedy: list[tuple[float, float]] | None) -> Evidence | None:
    """``None`` if there are too few episodes to go on."""
    rows = rows_in(state["episodes"])
    is_endless = not len(rows) and state["steps"] >= FEWEST_STEPS
    if is_endless:
        rows = _periods_as_episodes(state)
    if len(rows) < _FEWEST_EPISODES:
        return None
    own = rows[rows["own"] > 0] if np.count_nonzero(rows["own"]) >= _FEWEST_EPISODES else rows
    ends = np.searchsorted(own["step"], np.linspace(rows["step"][0], own["step"][-1], 9), side="right")
    # An eighth with few episodes takes in the ones before it.
    fewest = _FEWEST_EPISODES // 2
    eighths = [own[max(min(start, stop - fewest), 0) : max(stop, 1)] for start, stop in pairwise(ends)]

    measure = "return" if np.isnan(rows["success"]).all() else "success"
    last = eighths[-1][-_MOST_EPISODES:]
    # The last eighth's evaluations stand in for greedy episodes. Each is a mean, of five episodes by SB3's default.
    greedy = greedy or 5 * [row[1:] for row in state["evaluations"] if row[0] > state["steps"] * 7 / 8]
    played = np.reshape(greedy, (-1, 2))[:, int(measure == "success")]
    error = np.nan_to_num(last[measure]).std() / math.sqrt(max(len(played), 1))  # if it is like the sampled policy
    return Evidence(
        measure=measure,
        is_endless=is_endless,
        rows=rows,
        first=rows[: max(len(rows) // 16, 2)] if is_endless else untrained(rows),
        eighths=eighths,
        last=last,
        best=max(state["episodes"]["best_return"], float(rows["return"].max())),
        greedy=None if is_endless or np.isnan(played).all() else Mean(np.nan_to_num(played).mean(), error),
    )


def _periods_as_episodes(state: dict[str, Any]) -> np.ndarray:
    history = state["history"]
    counted = history["own_steps"] > 0
    rows = np.zeros(np.count_nonzero(counted), ROW)
    rows["step"] = np.minimum((state["periods"][counted] + 1) * state["period"], state["steps"])
    rows["return"] = rows["peak"] = history["own_reward"][counted] / history["own_steps"][counted]
    rows["length"] = rows["own"] = 1
    rows["success"] = np.nan
    return rows
