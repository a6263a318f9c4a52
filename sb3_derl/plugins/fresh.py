"""A bonus that a stock algorithm's replay buffer works out when it draws a batch."""

from functools import partial
from typing import Any

import numpy as np

from sb3_derl.common.arrays import as_array, each
from sb3_derl.data.buffers import (
    at,
    chains,
    discounted_bonus,
    samples_as_in_sb3,
    transitions_at,
    transitions_in,
    with_rows,
)
from sb3_derl.plugins.shaper import Shaper

_KEPT = "intrinsic_reward_kept"  # the buffer's attribute, and so a name in its saved file
_HAS_BONUSES = "intrinsic_reward_is_stored"  # the same


def note_stored_bonuses(buffer: Any) -> None:
    vars(buffer)[_HAS_BONUSES] = True


def mark_an_old_buffer(buffer: Any, saved_state: dict[str, Any]) -> None:
    """Up to format 2, a callback stored its bonuses without the mark that says so."""
    if saved_state["format_version"] <= 2 and _KEPT not in vars(buffer):
        note_stored_bonuses(buffer)


def suits_fresh_bonuses(buffer: Any, has_trained_plainly: bool) -> bool:
    """Whether a buffer draws as SB3's do, and is known to hold the task's rewards alone.

    :param has_trained_plainly: its model has trained, and never with a bonus. Otherwise an unmarked buffer may be
        from a file of format 2.
    """
    is_plain = _HAS_BONUSES not in vars(buffer) and (_KEPT in vars(buffer) or has_trained_plainly)
    return samples_as_in_sb3(buffer) and (is_plain or not buffer.size())


class FreshSampler:
    """Stands in for ``buffer.sample``. The buffer holds task rewards, and beside them the episodic part of a bonus."""

    def __init__(self, buffer: Any, shaper: Shaper) -> None:
        if _HAS_BONUSES in vars(buffer) and buffer.size():
            raise ValueError(
                "The replay buffer holds bonuses already, which fresh_bonus=True would pay again. Reset it first."
            )
        vars(buffer).pop(_HAS_BONUSES, None)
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
        if samples_as_in_sb3(buffer):
            batch, rows = with_rows(buffer, partial(type(buffer).sample, buffer, batch_size, env))
            ahead, counted = chains(buffer, rows, getattr(buffer, "n_steps", 1), buffer.dones)
            bonus = discounted_bonus(self._bonus, ahead, counted, getattr(buffer, "gamma", 1))
        else:  # nothing is known of these steps' episodes, so each counts as new to its own
            batch = type(buffer).sample(buffer, batch_size, None)
            bonus = self._runner.recompute(transitions_in(buffer, batch), None) - self._shaper.centre
            batch = batch if env is None else _normalized(batch, env, buffer)
        intrinsic_coef, extrinsic_coef = self._shaper.intrinsic_coef, self._shaper.extrinsic_coef
        batch.rewards.mul_(extrinsic_coef).add_(buffer.to_torch(bonus[:, None]), alpha=intrinsic_coef)
        return batch

    def __reduce__(self) -> tuple[Any, tuple]:
        return partial, (type(self.buffer).sample, self.buffer)  # a saved buffer is a plain one


def _normalized(batch: Any, normalizer: Any, buffer: Any) -> Any:
    def observations(tensors: Any) -> Any:
        return each(buffer.to_torch, normalizer.normalize_obs(each(as_array, tensors)))

    return batch._replace(
        observations=observations(batch.observations),
        next_observations=observations(batch.next_observations),
        rewards=buffer.to_torch(normalizer.normalize_reward(as_array(batch.rewards))),
    )
