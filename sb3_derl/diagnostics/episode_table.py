"""A row for each episode of a run, and what can be told from those rows without knowing the task's sign or units."""

import math
from typing import Any

import numpy as np

from sb3_derl.data.episodes import Episode

#: ``step`` is where it ended, ``peak`` its best reward for one step, and ``success`` NaN if the task does not say.
#: An episode is ``own`` if the exploiter, or the only learner, had it to itself.
_COLUMNS = ("step", "return", "length", "peak", "success", "own")
ROW = np.dtype([(name, np.float64) for name in _COLUMNS])
_UNTRAINED_STEPS = 2_000
_FEWEST_UNTRAINED, _MOST_UNTRAINED = 5, 50
_MOST_ROWS, _LATEST_ROWS = 8_192, 2_048
_LEAST_STEP_GAIN = 0.05  # of the range of a step's reward
_OTHER_LENGTH = 0.2  # of the usual length


def untrained(rows: np.ndarray) -> np.ndarray:
    """The run's first episodes, whoever acted in them."""
    count = np.count_nonzero(rows["step"] <= rows["step"][0] + _UNTRAINED_STEPS)
    return rows[: min(max(count, _FEWEST_UNTRAINED), _MOST_UNTRAINED)]


def are_rewarded(rows: np.ndarray, first: np.ndarray) -> np.ndarray:
    """Which episodes succeeded. Where the task does not say, those that got further than the ``first`` ones.

    Such an episode beat their median return, and either had a better step or ended much sooner or later. One that
    only avoided their costs did neither.
    """
    peak, length = np.median(first["peak"]), np.median(first["length"])
    step_range = first["peak"].max() - (first["return"] / first["length"]).min()
    has_a_better_step = rows["peak"] > peak + max(_LEAST_STEP_GAIN * step_range, 1e-6 * abs(peak))
    has_another_length = np.abs(rows["length"] - length) > _OTHER_LENGTH * length
    got_further = (rows["return"] > np.median(first["return"])) & (has_a_better_step | has_another_length)
    return np.where(np.isnan(rows["success"]), got_further, rows["success"] > 0)


def row_of(episode: Episode, step: int) -> tuple[float, ...]:
    success = math.nan if episode.is_success is None else float(episode.is_success)
    return step, episode.task_return, episode.length, episode.peak, success, float(episode.role.is_exploiters_own)


class EpisodeTable:
    """When full, it drops every second row between the first ones and the latest."""

    def __init__(self) -> None:
        self._rows = np.zeros(0, ROW)
        self._waiting: list[tuple[float, ...]] = []
        self.count = 0
        self.rewarded_count = 0
        self.best_return = -math.inf
        self.first_reward_step: int | None = None

    def add(self, episode: Episode, step: int) -> None:
        self._waiting.append(row_of(episode, step))
        if len(self._waiting) >= _LATEST_ROWS:
            self._catch_up()

    @property
    def rows(self) -> np.ndarray:
        self._catch_up()
        return self._rows

    def _catch_up(self) -> None:
        if not self._waiting:
            return
        new = np.sort(np.array(self._waiting, ROW), order="step", kind="stable")
        self._waiting = []
        rows = np.concatenate([self._rows, new])
        self.count += len(new)
        self.best_return = max(self.best_return, float(new["return"].max()))

        # Until the untrained episodes are all in, what counts as rewarded may still change.
        first = untrained(rows)
        is_settled = len(first) < len(self._rows)
        judged = new if is_settled else rows
        steps = judged["step"][are_rewarded(judged, first)]
        self.rewarded_count = len(steps) + (self.rewarded_count if is_settled else 0)
        if self.first_reward_step is None or not is_settled:
            self.first_reward_step = int(steps[0]) if len(steps) else None

        if len(rows) > _MOST_ROWS:
            middle = slice(_MOST_UNTRAINED, -_LATEST_ROWS)
            rows = np.concatenate([rows[: middle.start], rows[middle][::2], rows[middle.stop :]])
        self._rows = rows

    def state_dict(self) -> dict[str, Any]:
        rows = self.rows.view(np.float64).reshape(-1, len(_COLUMNS)).copy()
        totals = ("count", "rewarded_count", "best_return", "first_reward_step")
        return {"rows": rows, **{name: vars(self)[name] for name in totals}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update({name: value for name, value in state.items() if name != "rows"})
        self._rows = rows_in(state)


def rows_in(state: dict[str, Any]) -> np.ndarray:
    return np.array(state["rows"], np.float64).reshape(-1, len(_COLUMNS)).view(ROW).ravel()
