"""Novelty within the episode, by counting."""

from typing import Any

import numpy as np

from sb3_derl.common.spaces import Keys
from sb3_derl.data.transitions import Transitions
from sb3_derl.rewards.scaled import BuiltInReward
from sb3_derl.rewards.tables import EpisodeTables


class CountsEpisodes(BuiltInReward):
    """A reward that knows how often this episode has arrived at each observation.

    :param bins: count float observations on a grid of this many cells per axis.
    """

    bins: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keys = Keys(self.observation_space, self.bins)
        self._episodes = EpisodeTables(self.n_envs)

    def _arrivals(self, transitions: Transitions) -> np.ndarray:
        return self._episodes.arrivals(transitions, self._keys)

    def reset(self) -> None:
        self._episodes.reset()

    def _parts(self) -> dict[str, Any]:
        return {**super()._parts(), "episodes": self._episodes}


class EpisodicCount(CountsEpisodes):
    """1 for the episode's first arrival at an observation, and 0 for later ones and for a return to its start.

    :param first_visit_only: if false, ``1 / sqrt(arrivals)`` instead.
    """

    first_visit_only: bool = True

    def _episodic(self, transitions: Transitions) -> np.ndarray:
        arrivals = self._arrivals(transitions)
        return arrivals == 1 if self.first_visit_only else arrivals**-0.5
