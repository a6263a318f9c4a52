"""State entropy with a random encoder (Seo et al., 2021)."""

from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_derl.common.arrays import as_array
from sb3_derl.common.checks import integer
from sb3_derl.data.transitions import Transitions
from sb3_derl.rewards.learned import NetworkReward, Rows


class _Memory:
    """A uniform sample of all the embeddings so far."""

    def __init__(self, capacity: int, size: int) -> None:
        self._capacity, self.count = capacity, 0
        self.rows = np.zeros((0, size), np.float32)

    def add(self, embeddings: np.ndarray, rng: np.random.Generator) -> None:
        room = self._capacity - len(self.rows)
        if room:
            self.rows = np.concatenate([self.rows, embeddings[:room]])
        places = rng.integers(self.count + 1 + np.arange(len(embeddings)))[room:]
        self.rows[places[places < self._capacity]] = embeddings[room:][places < self._capacity]
        self.count += len(embeddings)

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows, "count": self.count}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows, self.count = state["rows"], state["count"]


class RE3(NetworkReward):
    """``log(1 + d)``, where ``d`` is the distance from the next observation's embedding to its k-th nearest in memory.

    Steps join the memory at each update, and the bonus is 1 until the first. That update also fixes the statistics
    of the observations, because embeddings must not drift.

    :param k: which neighbour.
    :param max_states: the cap on the memory, which is a uniform sample of all steps beyond that.
    """

    k: int = 3
    max_states: int = 10_000
    _freezes_statistics = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.k = integer("k", self.k)
        self._memory = _Memory(integer("max_states", self.max_states, self.k, 10**6), self.embedding_dim)

    def _build(self) -> dict[str, nn.Module]:
        return {"encoder": self._embedding(self.embedding_dim).requires_grad_(False)}

    def _embed(self, rows: Rows) -> th.Tensor:
        return self.networks["encoder"](self._observations(rows.next_observations))

    def _score(self, rows: Rows) -> np.ndarray:
        if not self._memory.count:
            return np.ones(len(rows.actions), np.float32)
        memory = th.from_numpy(self._memory.rows).to(self.device)
        # Distances come from products, which lose digits far from the origin. One odd row would move a mean.
        centre = memory[:: len(memory) // 32 + 1].median(dim=0).values
        distances = th.cdist(self._embed(rows) - centre, memory - centre, compute_mode="use_mm_for_euclid_dist")
        return as_array(distances.topk(min(self.k, len(memory)), largest=False).values[:, -1].log1p())

    def _update(self, transitions: Transitions, returns: np.ndarray | None) -> dict[str, float]:
        if not self._memory.count:
            self._observations.observe(transitions.next_observations)
        self._memory.add(as_array(self._embed(self._rows(transitions))), self.rng)
        return {}

    def _parts(self) -> dict[str, Any]:
        return {**super()._parts(), "memory": self._memory}
