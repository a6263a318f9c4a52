"""Visit counts, for a lifetime and for an episode."""

import warnings
from typing import Any

import numpy as np

from sb3_derl.common.checks import integer, positive

MAX_STATES = 1_000_000
_KEY_BYTES = 16
_CHECK_RECURRENCE_AT = 100_000


class CountTable:
    """Counts 16-byte keys. When full, it forgets the half that it has seen least."""

    def __init__(self, increment: float = 1.0, max_states: int = MAX_STATES) -> None:
        self.increment = positive("increment", increment)
        self.max_states = integer("max_states", max_states, 2)
        self.counts: dict[bytes, float] = {}
        self._warned = False

    def visit(self, keys: list[bytes]) -> list[float]:
        """Count each key in turn, and return its count with that visit included."""
        counts, increment, result = self.counts, self.increment, []
        for key in keys:
            count = counts.get(key)
            if count is None:
                count = 0.0
                if len(counts) in (self.max_states, _CHECK_RECURRENCE_AT):
                    self._make_room()
            counts[key] = count = count + increment
            result.append(count)
        return result

    def _make_room(self) -> None:
        full = len(self.counts) == self.max_states
        if not self._warned and (full or sum(self.counts.values()) < 1.1 * self.increment * len(self.counts)):
            self._warned = True
            warnings.warn(
                f"The count table holds {len(self.counts):,} distinct states, and keeps {self.max_states:,} at most. "
                "Counts say little about states that seldom recur: set `bins`, or use 'hash_count' or 'rnd'.",
                stacklevel=2,
            )
        if full:
            kept = sorted(self.counts.items(), key=lambda item: item[1])[self.max_states // 2 :]
            self.counts.clear()
            self.counts.update(kept)

    def state_dict(self) -> dict[str, Any]:
        keys = np.frombuffer(b"".join(self.counts), np.uint8).reshape(-1, _KEY_BYTES)
        return {"keys": keys, "counts": np.array(list(self.counts.values())), "warned": self._warned}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.counts = dict(zip(map(bytes, state["keys"]), state["counts"].tolist(), strict=True))
        self._warned = state["warned"]


class EpisodeTables:
    """One table for each environment, emptied when its episode ends."""

    def __init__(self, n_envs: int) -> None:
        self._tables = [CountTable() for _ in range(n_envs)]

    def visit(self, keys: list[bytes], dones: np.ndarray) -> np.ndarray:
        """This episode's count of each key, with that visit included. ``dones`` is ``[steps, n_envs]``."""
        visits = np.empty(dones.shape)
        for env, table in enumerate(self._tables):
            own, start = keys[env :: len(self._tables)], 0
            for stop in (dones[:, env].nonzero()[0] + 1).tolist():
                visits[start:stop, env] = table.visit(own[start:stop])
                table.counts.clear()
                start = stop
            visits[start:, env] = table.visit(own[start:])
        return visits

    def reset(self) -> None:
        for table in self._tables:
            table.counts.clear()

    def state_dict(self) -> dict[str, Any]:
        return {"tables": [table.state_dict() for table in self._tables]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.reset()
        if len(state["tables"]) == len(self._tables):  # with another number of environments, episodes start anew
            for table, saved in zip(self._tables, state["tables"], strict=True):
                table.load_state_dict(saved)
