"""What a replay knows of each row beside what SB3's buffer holds. A user may add to that buffer, or reset it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xxhash

from sb3_derl.common.arrays import Observations, flatten, leaves, take
from sb3_derl.common.limit import Limit
from sb3_derl.data.buffers import at, is_plain
from sb3_derl.data.mask_table import MaskTable
from sb3_derl.data.priorities import Priorities


class ReplayNotes:
    """:param on_added: is told of new rows, whoever wrote them."""

    def __init__(self, buffer: Any, is_prioritized: bool, on_added: Callable[[np.ndarray], None]) -> None:
        self._buffer = buffer
        self._is_prioritized = is_prioritized
        self._on_added = on_added
        self._clear()

    def _clear(self) -> None:
        #: Where the next row does not follow on from this one.
        self.ends = np.zeros(self._buffer.dones.shape, bool)
        #: By name, what was added beside the steps. It is 1 for those that came without it.
        self.extras: dict[str, np.ndarray] = {}
        self.priorities = Priorities(self.ends.size) if self._is_prioritized else None
        self.mask_table: MaskTable | None = None
        self.reward_limit = Limit()
        #: How many of the newest positions hold steps of the task as it now is.
        self.n_current = self._buffer.buffer_size
        # The buffer as we last saw it.
        self._position, self._was_full, self._checksum = 0, False, 0

    def extra(self, name: str, rows: np.ndarray) -> np.ndarray | None:
        return at(self.extras[name], rows) if name in self.extras else None

    def next_masks_of(self, observations: Observations) -> np.ndarray:
        """For steps whose rows are unknown."""
        if self.mask_table is None:
            size, masks = self._buffer.size(), self.extras["next_masks"]
            self.mask_table = MaskTable(self.ends.size, masks.shape[-1])
            self.mask_table.add(flatten(take(self._buffer.next_observations, slice(size))), flatten(masks[:size]))
        return self.mask_table.look_up(observations)

    def add(self, positions: np.ndarray, extras: dict[str, Any]) -> None:
        """Steps were just written at these positions."""
        buffer = self._buffer
        for name, values in {**dict.fromkeys(self.extras, 1), **extras}.items():
            if name not in self.extras:
                self.extras[name] = np.empty((*self.ends.shape, *extras[name].shape[2:]), extras[name].dtype)
                self.extras[name][: buffer.size()] = 1
            self.extras[name][positions] = values
        self.n_current += len(positions)
        self.reward_limit.observe(buffer.rewards[positions])
        rows = (positions[:, None] * buffer.n_envs + np.arange(buffer.n_envs)).ravel()
        self._on_added(rows)
        if self.priorities:
            self.priorities.set(rows, self.priorities.highest)
        self._position, self._was_full = buffer.pos, buffer.full
        self._checksum = self._checksum_of_the_ends()

    def _checksum_of_the_ends(self) -> int:
        """Of the first row and the newest that we know of. Either changes if the buffer is reset and filled again."""
        buffer, rows = self._buffer, [0, self._position - 1]
        arrays = (*leaves(buffer.observations), buffer.actions, buffer.rewards)
        return xxhash.xxh3_64_intdigest(b"".join(array[rows].tobytes() for array in arrays))

    def _was_reset(self) -> bool:
        buffer = self._buffer
        if not buffer.full and (self._was_full or buffer.pos < self._position):
            return True
        has_wrapped = buffer.full and (not self._was_full or buffer.pos < self._position or not self._position)
        has_steps = self._position > 0 or self._was_full
        return has_steps and not has_wrapped and self._checksum != self._checksum_of_the_ends()

    def catch_up(self) -> None:
        """Take in what a user has added. Each such step leads on to the next only if their observations say so."""
        buffer = self._buffer
        if self._was_reset():
            self._clear()
        start = self._position
        if (start, self._was_full) == (buffer.pos, buffer.full):
            return
        count = buffer.size() if buffer.full > self._was_full and buffer.pos >= start else buffer.pos - start
        positions = (start + np.arange(count if count >= 0 else count + buffer.buffer_size)) % buffer.buffer_size
        self.ends[start - 1] = True
        self.ends[positions] = buffer.dones[positions] > 0
        if is_plain(buffer):
            for after, before in zip(leaves(buffer.next_observations), leaves(buffer.observations), strict=True):
                differs = after[positions] != before[(positions + 1) % buffer.buffer_size]
                self.ends[positions] |= differs.any(axis=tuple(range(2, differs.ndim)))
        self.ends[buffer.pos - 1] = True
        self.add(positions, {})
