"""Never Give Up (Badia et al., 2020), and its episodic part alone."""

from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_derl.common.arrays import Observations, as_array, flatten, take
from sb3_derl.common.checks import integer, number, positive
from sb3_derl.data.transitions import Transitions
from sb3_derl.rewards.icm import InverseDynamicsReward
from sb3_derl.rewards.learned import Loss, Rows
from sb3_derl.rewards.statistics import Moments

MAX_BYTES = 64 * 2**20


class _Episodes:
    """Each environment's latest embeddings of this episode, and the mean squared distance to a neighbour so far."""

    def __init__(self, n_envs: int, capacity: int, size: int, k: int) -> None:
        self._k = k
        self._capacity = min(capacity, max(MAX_BYTES // (4 * n_envs * size), 1))
        self._rows = np.zeros((n_envs, self._capacity, size), np.float32)
        self.lengths = np.zeros(n_envs, int)
        self._odd_steps = k + 7  # an odd embedding is a neighbour until the episode has k others
        self._distances = Moments(odd_steps=self._odd_steps)

    def add(self, envs: np.ndarray, embeddings: np.ndarray) -> None:
        self._rows[envs, self.lengths[envs] % self._capacity] = embeddings
        self.lengths[envs] += 1

    def nearest(self, embeddings: np.ndarray) -> np.ndarray:
        """Squared distances to the ``k`` nearest, over their running mean. A missing neighbour's is infinite."""
        rows = self._rows[:, : self.lengths.max()]
        distances = np.square(rows - embeddings[:, None]).sum(axis=2, dtype=np.float64)
        distances[np.arange(rows.shape[1]) >= self.lengths[:, None]] = np.inf
        distances = np.sort(distances, axis=1)[:, : self._k]
        count, total, _, _ = self._distances.add(distances[np.isfinite(distances)][None])[0]
        return distances / max(total / count, 1e-12)

    def state_dict(self) -> dict[str, Any]:
        return {
            "rows": self._rows[:, : self.lengths.max()],
            "lengths": self.lengths,
            "totals": self._distances.totals[:2],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._distances, self.lengths[:] = Moments((*state["totals"], 0), self._odd_steps), 0
        if len(state["lengths"]) == len(self.lengths):  # with another number of environments, episodes start anew
            self._rows[:, : state["rows"].shape[1]], self.lengths = state["rows"], state["lengths"]


class PseudoCounts(InverseDynamicsReward):
    """``1 / (sqrt(sum K) + c)``, over the k nearest of this episode's embeddings to that of the next observation.

    ``K = epsilon / (max(d - cluster_distance, 0) + epsilon)``, for a squared distance ``d`` over its running mean.

    :param k: the neighbours.
    :param kernel_epsilon: the kernel's epsilon.
    :param cluster_distance: embeddings closer than this count as one.
    :param pseudo_count: the constant ``c``.
    :param max_similarity: the bonus is 0 where its denominator exceeds this.
    :param max_states: the embeddings kept for each episode, within 64 MiB for all environments together.
    """

    k: int = 10
    kernel_epsilon: float = 1e-4
    cluster_distance: float = 0.008
    pseudo_count: float = 1e-3
    max_similarity: float = 8.0
    max_states: int = 1_000

    def __post_init__(self) -> None:
        super().__post_init__()
        self.k = integer("k", self.k)
        number("cluster_distance", self.cluster_distance, 0)
        for name in ("kernel_epsilon", "pseudo_count", "max_similarity"):
            positive(name, getattr(self, name))
        self._episodes = _Episodes(self.n_envs, integer("max_states", self.max_states), self.embedding_dim, self.k)

    @th.no_grad()
    def _embeddings(self, observations: Observations) -> np.ndarray:
        return as_array(self.networks["embedding"](self._observations(observations)))

    def _episodic(self, transitions: Transitions) -> np.ndarray:
        episodes, bonuses = self._episodes, np.empty(transitions.rewards.shape)
        arrivals = self._embeddings(flatten(transitions.next_observations)).reshape(*bonuses.shape, -1)
        for step, (embeddings, dones) in enumerate(zip(arrivals, transitions.dones, strict=True)):
            if len(starting := (episodes.lengths == 0).nonzero()[0]):
                episodes.add(starting, self._embeddings(take(transitions.observations, (step, starting))))
            distances = np.maximum(episodes.nearest(embeddings) - self.cluster_distance, 0)
            kernels = self.kernel_epsilon / (distances + self.kernel_epsilon)
            similarity = np.sqrt(kernels.sum(axis=1)) + self.pseudo_count
            bonuses[step] = (similarity <= self.max_similarity) / similarity
            episodes.add(np.arange(self.n_envs), embeddings)
            episodes.lengths[dones] = 0
        return bonuses

    def reset(self) -> None:
        self._episodes.lengths[:] = 0

    def _parts(self) -> dict[str, Any]:
        return {**super()._parts(), "episodes": self._episodes}


class NGU(PseudoCounts):
    """``pseudo_counts`` times ``clip(1 + (e - mean) / deviation, 1, max_scale)``, where ``e`` is RND's error.

    The mean and the deviation are running ones, which move at each update.

    :param max_scale: the most that lifetime novelty multiplies the bonus by.
    """

    max_scale: float = 5.0

    def __post_init__(self) -> None:
        super().__post_init__()
        number("max_scale", self.max_scale, 1)
        self._errors = _Errors()

    def _build(self) -> dict[str, nn.Module]:
        target = self._embedding(self.embedding_dim).requires_grad_(False)
        return {**super()._build(), "target": target, "predictor": self._embedding(self.embedding_dim)}

    def _error(self, rows: Rows) -> th.Tensor:
        inputs = self._observations(rows.next_observations)
        return (self.networks["predictor"](inputs) - self.networks["target"](inputs)).square().sum(dim=1)

    def _score(self, rows: Rows) -> np.ndarray:
        return (1 + self._errors.standardized(as_array(self._error(rows)))).clip(1, self.max_scale)

    def _lasting(self, transitions: Transitions) -> np.ndarray:
        return self._scores(transitions)

    def _losses(self, rows: Rows) -> dict[str, Loss]:
        errors = self._error(rows)
        self._errors.add(as_array(errors))
        return {**super()._losses(rows), "prediction_loss": (errors.mean(), 1.0)}

    def _parts(self) -> dict[str, Any]:
        return {**super()._parts(), "errors": self._errors}


class _Errors:
    def __init__(self) -> None:
        self._moments = Moments()

    def add(self, errors: np.ndarray) -> None:
        self._moments.add(errors[:, None])

    def standardized(self, errors: np.ndarray) -> np.ndarray:
        count, total, squares = self._moments.totals
        if not count:
            return np.zeros_like(errors)
        return (errors - total / count) / np.sqrt(max(squares / count - (total / count) ** 2, 1e-16))

    def state_dict(self) -> dict[str, Any]:
        return {"totals": self._moments.totals}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._moments = Moments(state["totals"])
