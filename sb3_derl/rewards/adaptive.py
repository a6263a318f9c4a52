"""Counts on cells that fit the data: over a lifetime, and within the episode (after Henaff et al., 2023)."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_derl.common.checks import integer
from sb3_derl.data.transitions import Transitions
from sb3_derl.rewards.scaled import BuiltInReward
from sb3_derl.rewards.tables import EpisodeTables, HashedCounts
from sb3_derl.saving.migrations.states import adaptive_count_state
from sb3_derl.states.cells import mixed
from sb3_derl.states.encoder import StateEncoder


class AdaptiveCount(BuiltInReward):
    """``1 / sqrt(1 + N(s'))``, averaged over a few grids, on the episode's first arrival in a cell.

    It finds out for itself what the agent does not affect, which inputs are categorical, what range the others cover,
    and which pictures look alike.
    With exact states and Discrete actions it adds ``1 / sqrt(1 + N(s, a)) - 1 / sqrt(1 + N(s))``,
    which keeps an action that is seldom taken in a familiar state from being forgotten. Steps are counted at each
    update.

    :param episodic: pay only for an episode's first arrival.
    :param n_grids: the grids over the continuous inputs.
    :param n_axes: the inputs that each grid covers.
    """

    episodic: bool = True
    n_grids: int = 8
    n_axes: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        grids = integer("n_grids", self.n_grids, 1, 256), integer("n_axes", self.n_axes, 1, 64)
        #: The notion of a state, which a decoupled algorithm shares with its frontier and its coverage.
        self.encoder = StateEncoder(
            self.observation_space, self.action_space, self.rng, *grids, self._select.observations
        )
        self._counts = HashedCounts()
        self._episodes = EpisodeTables(self.n_envs)

    @property
    def _counts_actions(self) -> bool:
        return isinstance(self.action_space, spaces.Discrete) and self.encoder.is_exact

    def _keys(self, before: np.ndarray | None, actions: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Those of the state arrived in. If actions count, then of the state acted in, and of the action in it."""
        keys = self.encoder.coarse_keys(after)
        if before is None or not self._counts_actions:
            return keys
        states = self.encoder.coarse_keys(before) + np.uint64(1)
        taken = actions.reshape(-1, 1).astype(np.int64).view(np.uint64)
        return np.concatenate([keys, mixed(states), mixed(states + taken + np.uint64(1))], axis=1)

    def _keys_of(self, steps: Transitions) -> np.ndarray:
        count = steps.rewards.size
        before = self.encoder.rows(steps.observations, count) if self._counts_actions else None
        return self._keys(before, steps.actions, self.encoder.rows(steps.next_observations, count))

    def _bonus(self, keys: np.ndarray, episodic: np.ndarray | float) -> np.ndarray:
        rarities = 1 / np.sqrt(1 + self._counts[keys])
        if self._counts_actions:
            return episodic * rarities[:, 0] + (rarities[:, 2] - rarities[:, 1])
        return episodic * rarities.mean(axis=1)

    def _times(self, transitions: Transitions, episodic: Any) -> np.ndarray:
        return self._bonus(self._keys_of(transitions), np.ravel(episodic)).reshape(transitions.rewards.shape)

    def raw_bonus(self, transitions: Transitions) -> np.ndarray:
        keys = self._keys_of(transitions)
        if self.episodic:
            arrivals = keys[:, 0].tolist() if self.encoder.is_exact else None  # with exact states, all grids are one
            self._kept = self._episodes.arrivals(transitions, self._fine_keys, arrivals) == 1
        return self._bonus(keys, 1.0 if self._kept is None else self._kept.ravel())

    def _fine_keys(self, observations: Any, count: int) -> list[int]:
        return self.encoder.fine_keys(self.encoder.rows(observations, count))

    def _update(self, transitions: Transitions, returns: np.ndarray | None) -> dict[str, float]:
        count = transitions.rewards.size
        if not self.encoder.observe(
            transitions.observations, transitions.actions, transitions.next_observations, count
        ):
            self._counts.add(self._keys_of(transitions))
            return {}
        # The cells are others now, so a sample is counted in place of all steps.
        before, actions, after = self.encoder.survey.sample()
        total = self._counts.total + count
        self._counts = HashedCounts()
        self._counts.add(self._keys(before, actions, after), total / len(after))
        return {}

    def reset(self) -> None:
        self._episodes.reset()

    def _parts(self) -> dict[str, Any]:
        return {"encoder": self.encoder, "counts": self._counts, "episodes": self._episodes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(adaptive_count_state(state))
