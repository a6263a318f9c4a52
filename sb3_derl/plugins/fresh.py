"""A bonus that a stock algorithm's replay buffer works out when it draws a batch."""

from functools import partial
from typing import Any

import numpy as np

from sb3_derl.data.buffers import at, chains, discounted, transitions_at, with_rows
from sb3_derl.plugins.shaper import Shaper

_KEPT = "intrinsic_reward_kept"  # the buffer's attribute, and so a name in its saved file


class FreshSampler:
    """Stands in for ``buffer.sample``. The buffer holds task rewards, and beside them the episodic part of a bonus."""

    def __init__(self, buffer: Any, shaper: Shaper) -> None:
        self.buffer, self._shaper, self._runner = buffer, shaper, shaper.runner
        self._runner.start_keeping()
        shape = (*buffer.dones.shape, self._runner.module.n_kept)
        if np.shape(getattr(buffer, _KEPT, ())) != shape:
            setattr(buffer, _KEPT, np.ones(shape, np.float32))
        self._position = buffer.pos
        buffer.sample = self

    def keep(self) -> None:
        """The step that was just scored is about to be stored."""
        getattr(self.buffer, _KEPT)[self.buffer.pos] = self._runner.kept[-1]
        self._position = self.buffer.pos

    def _bonus(self, rows: np.ndarray) -> np.ndarray:
        kept = at(getattr(self.buffer, _KEPT), rows)
        return self._runner.recompute(transitions_at(self.buffer, rows), kept) - self._shaper.centre

    def __call__(self, batch_size: int, env: Any = None) -> Any:
        buffer = self.buffer
        if (buffer.pos - self._position) % buffer.buffer_size > 1:  # training has gone on without the callback
            return type(buffer).sample(buffer, batch_size, env)
        batch, rows = with_rows(buffer, partial(type(buffer).sample, buffer, batch_size, env))
        n_steps = getattr(buffer, "n_steps", 1)
        discounts = np.float32(getattr(buffer, "gamma", 1)) ** np.arange(n_steps, dtype=np.float32)
        bonus = discounted(self._bonus, *chains(buffer, rows, n_steps, buffer.dones), discounts)
        intrinsic_coef, extrinsic_coef = self._shaper.intrinsic_coef, self._shaper.extrinsic_coef
        batch.rewards.mul_(extrinsic_coef).add_(buffer.to_torch(bonus[:, None]), alpha=intrinsic_coef)
        return batch

    def __reduce__(self) -> tuple[Any, tuple]:
        return partial, (type(self.buffer).sample, self.buffer)  # a saved buffer is a plain one
