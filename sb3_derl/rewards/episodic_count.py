"""Novelty within the episode, by counting."""

from typing import Any

import numpy as np

from sb3_derl.common.spaces import Keys
from sb3_derl.common.transitions import Transitions
from sb3_derl.rewards.scaled import BuiltInReward
from sb3_derl.rewards.tables import EpisodeTables


class CountsEpisodes(BuiltInReward):
    """A reward that knows how often this episode has arrived at each observation.

    :param bins: count float observations on a grid of this many cells per axis.
    """

    def __init__(self, *args: Any, bins: int | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._keys = Keys(self.observation_space, bins)
        self._episodes = EpisodeTables(self.n_envs)

    def _arrivals(self, transitions: Transitions) -> np.ndarray:
        keys = self._keys(transitions.next_observations, transitions.rewards.size)
        return self._episodes.visit(keys, transitions.dones)

    def reset(self) -> None:
        self._episodes.reset()

    def _parts(self) -> dict[str, Any]:
        return {**super()._parts(), "episodes": self._episodes}


class EpisodicCount(CountsEpisodes):
    """1 for the episode's first arrival at an observation, and 0 for later ones.

    :param first_visit_only: if false, ``1 / sqrt(arrivals)`` instead.
    """

    def __init__(self, *args: Any, first_visit_only: bool = True, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.first_visit_only = first_visit_only

    def raw_bonus(self, transitions: Transitions) -> np.ndarray:
        arrivals = self._arrivals(transitions)
        return arrivals == 1 if self.first_visit_only else arrivals**-0.5
