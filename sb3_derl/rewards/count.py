"""Exact visit counts."""

from typing import Any

import numpy as np
import xxhash

from sb3_derl.common.spaces import Keys
from sb3_derl.data.transitions import Transitions
from sb3_derl.rewards.scaled import BuiltInReward
from sb3_derl.rewards.tables import MAX_STATES, CountTable


class Count(BuiltInReward):
    """``1 / sqrt(N(s))``, where ``s`` is the state acted in and ``N`` includes this visit.

    :param increment: what a visit adds to ``N``. A larger one makes the bonus fade sooner.
    :param bins: count float observations and actions on a grid of this many cells per axis.
    :param count_actions: count pairs of state and action, so that an untried action is novel too.
    :param max_states: the cap on the table.
    """

    increment: float = 1.0
    bins: int | None = None
    count_actions: bool = False
    max_states: int = MAX_STATES

    def __post_init__(self) -> None:
        super().__post_init__()
        self._table = CountTable(self.increment, self.max_states)
        self._state_keys = Keys(self.observation_space, self.bins)
        self._action_keys = Keys(self.action_space, self.bins) if self.count_actions else None

    def _keys(self, transitions: Transitions) -> list[bytes]:
        keys = self._state_keys(transitions.observations, transitions.rewards.size)
        if self._action_keys:
            pairs = zip(keys, self._action_keys(transitions.actions, len(keys)), strict=True)
            keys = [xxhash.xxh3_128_digest(state + action) for state, action in pairs]
        return keys

    def raw_bonus(self, transitions: Transitions) -> np.ndarray:
        return np.array(self._table.visit(self._keys(transitions))) ** -0.5

    def _lasting(self, transitions: Transitions) -> np.ndarray:
        return self._table.look_up(self._keys(transitions)) ** -0.5

    def _parts(self) -> dict[str, Any]:
        return {"table": self._table}
