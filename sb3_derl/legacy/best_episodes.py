"""The best episodes so far, for the exploiter to imitate."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sb3_derl.common.arrays import Observations, each, join, take
from sb3_derl.common.returns import discounted_sum
from sb3_derl.data.episodes import Episode, StateKeys
from sb3_derl.data.storage_view import StorageView

_EPISODES = 4
_BATCH_SIZE = 16
_TIE = 1e-6
_MOST_STRAYING = 0.25
_ENOUGH_REPEATS = 40
_SPAN = 20  # episodes, of the running share that equal the best


@dataclass(frozen=True)
class Examples:
    """Steps to imitate."""

    observations: Observations
    actions: np.ndarray
    discounted_rewards: np.ndarray
    #: For the steps whose episodes a time limit cut off: their places here, and where and how much later it did.
    cut_rows: np.ndarray
    cut_observations: Observations
    cut_discounts: np.ndarray

    def returns(self, state_values: Callable[[Observations], np.ndarray]) -> np.ndarray:
        """Each step's return, completed after a time limit by the learner's own values."""
        returns = self.discounted_rewards.copy()
        if len(self.cut_rows):
            returns[self.cut_rows] += self.cut_discounts * state_values(self.cut_observations)
        return returns


def _agreement(own: list[Any], other: list[Any]) -> int:
    """For how many items two lists begin alike."""
    if own != other:
        for index, (first, second) in enumerate(zip(own, other, strict=False)):
            if first != second:
                return index
    return min(len(own), len(other))


class BestEpisodes:
    """Keeps the few episodes with the highest task return.

    An episode may owe its return to luck, so imitation stops ``lifetime`` gradient steps after the last new one
    was kept. It stops sooner if the same actions from the same start earn less, or often lead elsewhere. The
    episodes then stay as a record to beat, and ordinary learning keeps or undoes what was copied. It also rests
    while most episodes equal the best one, and keeps its remaining steps for when that policy is lost.
    """

    def __init__(self, view: StorageView, keys: StateKeys) -> None:
        self._view = view
        self._keys = keys
        self.kept: list[dict[str, Any]] = []  # best first
        self._steps_left = 0
        self._repeated = self._strayed = 0  # kept steps that were taken again, and those that then led elsewhere
        self._equalled = 0.0
        self._table: dict[str, Any] | None = None

    @property
    def _is_wanted(self) -> bool:
        return self._steps_left > 0 and self._equalled < 0.5

    def add(self, episode: Episode, lifetime: int) -> None:
        lead = episode.task_return - self.kept[0]["task_return"] if self.kept else np.inf
        self._equalled = 0.0 if lead > _TIE else self._equalled + ((lead >= -_TIE) - self._equalled) / _SPAN
        if self._is_wanted and episode.is_whole and any(self._shows_luck(episode, kept) for kept in self.kept):
            self._steps_left = 0
        if len(self.kept) == _EPISODES and episode.task_return <= self.kept[-1]["task_return"] + _TIE:
            return
        entry = {
            "task_return": episode.task_return,
            "observations": episode.observations,
            "actions": episode.actions,
            "rewards": episode.rewards,
            "cut_off_at": episode.cut_off_at,
            "keys": episode.keys(self._keys) if episode.is_whole else [None],
        }
        self.kept = sorted([*self.kept, entry], key=lambda kept: -kept["task_return"])[:_EPISODES]
        self._steps_left, self._table = lifetime, None

    def _shows_luck(self, episode: Episode, kept: dict[str, Any]) -> bool:
        if episode.start_key(self._keys) != kept["keys"][0]:
            return False
        shared = min(episode.length, len(kept["actions"]))
        same = _agreement(episode.actions.tolist(), kept["actions"].tolist())
        if same == shared and episode.task_return < kept["task_return"] - _TIE:
            return True
        if repeated := min(same, shared - 1):
            arrived = _agreement(episode.keys(self._keys)[1 : repeated + 1], kept["keys"][1 : repeated + 1])
            self._repeated += min(arrived + 1, repeated)
            self._strayed += arrived < repeated
        return self._strayed > _MOST_STRAYING * max(self._repeated, _ENOUGH_REPEATS)

    def sample(self, gamma: float, rng: np.random.Generator) -> Examples | None:
        """Steps from the better of two random episodes each, or ``None`` if imitation has stopped."""
        if not self._is_wanted:
            return None
        self._steps_left -= 1
        if self._table is None or self._steps_left % 100 == 0:  # the scale of normalised rewards drifts
            self._table = self._tabulate(gamma)
        table, view = self._table, self._view
        first, second, place = rng.random((3, _BATCH_SIZE))
        episodes = (np.minimum(first, second) * len(self.kept)).astype(int)
        steps = (place * table["lengths"][episodes]).astype(int)
        rows = table["starts"][episodes] + steps
        cut_rows = table["is_cut"][episodes].nonzero()[0]
        cut = episodes[cut_rows]
        return Examples(
            view.normalize_obs(take(table["observations"], rows)),
            table["actions"][rows],
            table["returns"][rows],
            cut_rows,
            view.normalize_obs(take(table["ends"], cut)),
            gamma ** (table["lengths"][cut] - steps[cut_rows]),
        )

    def _tabulate(self, gamma: float) -> dict[str, Any]:
        lengths = np.array([len(kept["rewards"]) for kept in self.kept])
        ends = [take(k["observations"], -1) if k["cut_off_at"] is None else k["cut_off_at"] for k in self.kept]
        discounts = np.full(lengths.sum(), gamma)
        discounts[lengths.cumsum() - 1] = 0
        return {
            "lengths": lengths,
            "starts": lengths.cumsum() - lengths,
            "observations": join([kept["observations"] for kept in self.kept]),
            "actions": join([kept["actions"] for kept in self.kept]),
            "returns": discounted_sum(
                self._view.normalize_reward(join([kept["rewards"] for kept in self.kept])), discounts
            ),
            "is_cut": np.array([kept["cut_off_at"] is not None for kept in self.kept]),
            "ends": each(lambda *arrays: np.array(arrays), *ends),
        }

    def state_dict(self) -> dict[str, Any]:
        tallies = {"repeated": self._repeated, "strayed": self._strayed, "equalled": self._equalled}
        return {"kept": self.kept, "steps_left": self._steps_left, **tallies}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.kept, self._steps_left, self._table = state["kept"], state["steps_left"], None
        self._repeated, self._strayed, self._equalled = state["repeated"], state["strayed"], state.get("equalled", 0.0)
