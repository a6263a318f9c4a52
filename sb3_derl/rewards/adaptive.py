"""Counts on cells that fit the data: over a lifetime, and within the episode (after Henaff et al., 2023)."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_derl.common.cells import Cells, Survey, mixed
from sb3_derl.common.checks import integer
from sb3_derl.data.transitions import Transitions
from sb3_derl.rewards.scaled import BuiltInReward
from sb3_derl.rewards.tables import EpisodeTables, HashedCounts

_EPISODIC_AXES = 6


class AdaptiveCount(BuiltInReward):
    """``1 / sqrt(1 + N(s'))``, averaged over a few grids, on the episode's first arrival in a cell.

    It finds out for itself which inputs are noise, which have a few levels, and what range the others cover. With
    exact states and Discrete actions it adds ``1 / sqrt(1 + N(s, a)) - 1 / sqrt(1 + N(s))``, which keeps an action
    that is seldom taken in a familiar state from being forgotten. Steps are counted at each update.

    :param episodic: pay only for an episode's first arrival.
    :param n_grids: the grids over the measured inputs.
    :param n_axes: the inputs that each grid covers.
    """

    episodic: bool = True
    n_grids: int = 8
    n_axes: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        self._survey = Survey(self.observation_space, self.rng)
        self._cells = Cells(
            self._survey, integer("n_grids", self.n_grids, 1, 256), integer("n_axes", self.n_axes, 1, 64)
        )
        self._episode_cells = Cells(self._survey, 1, _EPISODIC_AXES)
        self._counts, self._episodes = HashedCounts(), EpisodeTables(self.n_envs)

    @property
    def _counts_actions(self) -> bool:
        return isinstance(self.action_space, spaces.Discrete) and not self._survey.widths.any()

    def _keys(self, before: Any, actions: np.ndarray, after: Any, count: int) -> np.ndarray:
        """Those of the state arrived in. If actions count, then of the state acted in, and of the action in it."""
        keys = self._cells(self._survey.flat(after, count))
        if not self._counts_actions:
            return keys
        states = self._cells(self._survey.flat(before, count)) + np.uint64(1)
        taken = actions.reshape(count, 1).astype(np.int64).view(np.uint64)
        return np.concatenate([keys, mixed(states), mixed(states + taken + np.uint64(1))], axis=1)

    def _bonus(self, keys: np.ndarray, episodic: Any) -> np.ndarray:
        rarities = 1 / np.sqrt(1 + self._counts[keys])
        if self._counts_actions:
            return episodic * rarities[:, 0] + (rarities[:, 2] - rarities[:, 1])
        return episodic * rarities.mean(axis=1)

    def _keys_of(self, steps: Transitions) -> np.ndarray:
        return self._keys(steps.observations, steps.actions, steps.next_observations, steps.rewards.size)

    def _times(self, transitions: Transitions, episodic: Any) -> np.ndarray:
        return self._bonus(self._keys_of(transitions), np.ravel(episodic)).reshape(transitions.rewards.shape)

    def raw_bonus(self, transitions: Transitions) -> np.ndarray:
        keys = self._keys_of(transitions)
        if self.episodic:
            is_measured = self._survey.widths.any()
            arrivals = None if is_measured else keys[:, 0].tolist()  # with exact states, all grids are one
            self._kept = self._episodes.arrivals(transitions, self._episode_keys, arrivals) == 1
        return self._bonus(keys, 1.0 if self._kept is None else self._kept.ravel())

    def _episode_keys(self, observations: Any, count: int) -> list[int]:
        cells = self._episode_cells if self._survey.widths.any() else self._cells
        return cells(self._survey.flat(observations, count)).ravel().tolist()

    def _update(self, transitions: Transitions, returns: np.ndarray | None) -> dict[str, float]:
        steps = transitions.observations, transitions.actions, transitions.next_observations, transitions.rewards.size
        if self._survey.observe(*steps):  # the cells are others now, so the sample is counted in place of all steps
            self._refit()
            before, actions, after = self._survey.sample()
            total, self._counts = self._counts.total + steps[-1], HashedCounts()
            self._counts.add(self._keys(before, actions, after, len(after)), total / len(after))
        else:
            self._counts.add(self._keys(*steps))
        return {}

    def _refit(self) -> None:
        self._cells.refit()
        self._episode_cells.refit()

    def reset(self) -> None:
        self._episodes.reset()

    def _parts(self) -> dict[str, Any]:
        return {"survey": self._survey, "counts": self._counts, "episodes": self._episodes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._refit()
