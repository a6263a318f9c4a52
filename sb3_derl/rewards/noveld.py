"""NovelD (Zhang et al., 2021)."""

import numpy as np

from sb3_derl.common.arrays import as_array
from sb3_derl.common.checks import number
from sb3_derl.data.transitions import Transitions
from sb3_derl.rewards.episodic_count import CountsEpisodes
from sb3_derl.rewards.learned import Rows
from sb3_derl.rewards.rnd import RND


class NovelD(RND, CountsEpisodes):
    """``max(n(s') - alpha * n(s), 0)`` on the episode's first arrival at ``s'``, with ``n`` from RND.

    :param alpha: the weight of the novelty left behind.
    """

    alpha: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        number("alpha", self.alpha, 0)

    def _score(self, rows: Rows) -> np.ndarray:
        return as_array(self._error(rows.next_observations) - self.alpha * self._error(rows.observations)).clip(min=0)

    def _episodic(self, transitions: Transitions) -> np.ndarray:
        return self._arrivals(transitions) == 1
