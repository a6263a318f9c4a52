"""Rewarding impact-driven exploration (Raileanu and Rocktäschel, 2020)."""

import numpy as np

from sb3_derl.common.arrays import as_array
from sb3_derl.data.transitions import Transitions
from sb3_derl.rewards.episodic_count import CountsEpisodes
from sb3_derl.rewards.icm import ICM
from sb3_derl.rewards.learned import Rows


class RIDE(ICM, CountsEpisodes):
    """The squared change of ICM's embedding, over the root of the episode's arrivals at the next observation."""

    def _score(self, rows: Rows) -> np.ndarray:
        before, after = self._forward(rows)[:2]
        return np.square(as_array(after) - as_array(before)).sum(axis=1)

    def _episodic(self, transitions: Transitions) -> np.ndarray:
        return self._arrivals(transitions) ** -0.5
