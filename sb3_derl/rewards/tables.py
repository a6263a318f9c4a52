"""Visit counts, for a lifetime and for an episode."""

import warnings
from collections.abc import Callable
from itertools import cycle
from typing import Any

import numpy as np

from sb3_derl.common.arrays import Observations, take
from sb3_derl.common.checks import integer, positive
from sb3_derl.data.transitions import Transitions

MAX_STATES = 1_000_000
#: For all environments together: about 30 MB.
MAX_EPISODIC_STATES = 250_000
_HASH_BITS = 21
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

    def look_up(self, keys: list[bytes]) -> np.ndarray:
        """Each key's count. One that was forgotten has that of a first visit."""
        return np.array([self.counts.get(key, self.increment) for key in keys])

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
        return {"keys": _packed(self.counts), "counts": np.array(list(self.counts.values())), "warned": self._warned}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.counts = dict(zip(map(bytes, state["keys"]), state["counts"].tolist(), strict=True))
        self._warned = state["warned"]


class HashedCounts:
    """Counts 64-bit keys in 8 MiB, however many there are. Keys that collide share a count."""

    def __init__(self) -> None:
        self._counts = np.zeros(2**_HASH_BITS, np.float32)
        #: The rows of keys that it has counted.
        self.total = 0.0

    def __getitem__(self, keys: np.ndarray) -> np.ndarray:
        return self._counts.take((keys >> np.uint64(64 - _HASH_BITS)).view(np.int64))

    def add(self, keys: np.ndarray, weight: float = 1.0) -> None:
        np.add.at(self._counts, (keys >> np.uint64(64 - _HASH_BITS)).view(np.int64).ravel(), np.float32(weight))
        self.total += weight * len(keys)

    def state_dict(self) -> dict[str, Any]:
        places = self._counts.nonzero()[0].astype(np.int32)
        return {"places": places, "counts": self._counts[places], "total": self.total}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._counts[:], self.total = 0, state["total"]
        self._counts[state["places"]] = state["counts"]


class EpisodeTables:
    """One table for each environment, emptied when its episode ends. A full one forgets its older half."""

    def __init__(self, n_envs: int) -> None:
        self._tables: list[dict[Any, float]] = [{} for _ in range(n_envs)]
        self._capacity = max(MAX_EPISODIC_STATES // n_envs, 4)

    def arrivals(
        self, transitions: Transitions, keys_of: Callable[[Observations, int], list[Any]], keys: list[Any] | None = None
    ) -> np.ndarray:
        """How often this episode has been at each next observation, with its start and this arrival included."""
        dones, n_envs = transitions.dones, len(self._tables)
        is_first = np.concatenate([[[not table for table in self._tables]], dones[:-1]])
        count = int(is_first.sum())
        starts = iter(keys_of(take(transitions.observations, is_first), count) if count else ())
        keys, visits = keys or keys_of(transitions.next_observations, dones.size), []
        for key, table, done in zip(keys, cycle(self._tables), dones.ravel().tolist()):
            if not table:
                table[next(starts)] = 1
            table[key] = seen = table.get(key, 0) + 1
            visits.append(seen)
            if done:
                table.clear()
            elif len(table) > self._capacity:
                for old in list(table)[: self._capacity // 2]:
                    del table[old]
        return np.array(visits, np.float64).reshape(-1, n_envs)

    def reset(self) -> None:
        for table in self._tables:
            table.clear()

    def state_dict(self) -> dict[str, Any]:
        """Each table is stored as a :class:`CountTable` is."""
        tables = [{"keys": _packed(own), "counts": np.array([*own.values()]), "warned": False} for own in self._tables]
        return {"tables": tables}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.reset()
        if len(state["tables"]) == len(self._tables):  # with another number of environments, episodes start anew
            for table, saved in zip(self._tables, state["tables"], strict=True):
                keys = saved["keys"].tolist() if saved["keys"].ndim == 1 else map(bytes, saved["keys"])
                table.update(zip(keys, saved["counts"].tolist(), strict=True))


def _packed(keys: dict[Any, float]) -> np.ndarray:
    if isinstance(next(iter(keys), b""), bytes):
        return np.frombuffer(b"".join(keys), np.uint8).reshape(-1, _KEY_BYTES)
    return np.array(list(keys), np.uint64)
