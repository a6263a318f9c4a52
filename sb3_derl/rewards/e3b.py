"""Exploration by elliptical episodic bonuses (Henaff et al., 2022)."""

from typing import Any

import numpy as np

from sb3_derl.common.arrays import as_array
from sb3_derl.common.checks import positive
from sb3_derl.data.transitions import Transitions
from sb3_derl.rewards.icm import InverseDynamicsReward
from sb3_derl.rewards.learned import Rows


class _Ellipses:
    """For each environment, the inverse of ``ridge * I`` plus this episode's ``f f'``."""

    def __init__(self, n_envs: int, size: int, ridge: float) -> None:
        self._empty = np.eye(size) / ridge
        self._inverses = np.tile(self._empty, (n_envs, 1, 1))

    def visit(self, features: np.ndarray, dones: np.ndarray) -> np.ndarray:
        """``f' C^-1 f`` for one step. ``f`` then joins ``C``, by the Sherman-Morrison formula."""
        projected = (self._inverses @ features[..., None])[..., 0]
        distances = (features * projected).sum(axis=1)
        self._inverses -= projected[:, :, None] * projected[:, None, :] / (1 + distances)[:, None, None]
        self.reset(dones)
        return distances

    def reset(self, envs: Any = slice(None)) -> None:
        self._inverses[envs] = self._empty

    def state_dict(self) -> dict[str, Any]:
        return {"inverses": self._inverses}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.reset()
        if len(state["inverses"]) == len(self._inverses):  # with another number of environments, episodes start anew
            self._inverses = state["inverses"]


class E3B(InverseDynamicsReward):
    """``f' C^-1 f``, where ``f`` embeds the next observation and ``C`` sums this episode's earlier ``f f'``.

    :param ridge: ``C`` starts each episode as this times the identity.
    """

    ridge: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._ellipses = _Ellipses(self.n_envs, self.embedding_dim, positive("ridge", self.ridge))

    def _score(self, rows: Rows) -> np.ndarray:
        return as_array(self.networks["embedding"](self._observations(rows.next_observations)))

    def _episodic(self, transitions: Transitions) -> np.ndarray:
        steps = zip(self._scores(transitions).astype(np.float64), transitions.dones, strict=True)
        return np.array([self._ellipses.visit(features, dones) for features, dones in steps])

    def reset(self) -> None:
        self._ellipses.reset()

    def _parts(self) -> dict[str, Any]:
        return {**super()._parts(), "ellipses": self._ellipses}
