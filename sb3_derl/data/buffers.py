"""Reading SB3's replay buffers by row. A row is one environment's step: ``position * n_envs + env``."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_derl.common.arrays import Observations, each, flatten
from sb3_derl.common.spaces import parts
from sb3_derl.data.transitions import Transitions


def at(arrays: Observations, rows: np.ndarray) -> Observations:
    return each(lambda array: array.take(rows, axis=0), flatten(arrays))


def following_at(buffer: Any, rows: np.ndarray) -> Observations:
    if buffer.optimize_memory_usage:
        return at(buffer.observations, (rows + buffer.n_envs) % buffer.dones.size)
    return at(buffer.next_observations, rows)


def chains(buffer: Any, rows: np.ndarray, n_steps: int, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the ``n_steps`` rows from it on, and which of those come before any of ``ends`` or the newest."""
    ahead = (rows[:, None] + buffer.n_envs * np.arange(n_steps)) % buffer.dones.size
    stops = (ends.take(ahead) > 0) | (ahead // buffer.n_envs == (buffer.pos - 1) % buffer.buffer_size)
    stops[:, -1] = True
    return ahead, np.arange(n_steps) <= stops.argmax(axis=1)[:, None]


def transitions_at(buffer: Any, rows: np.ndarray) -> Transitions:
    """These rows as the steps of one environment, in the shapes and units that it used."""

    def shaped(space: Any, array: np.ndarray) -> np.ndarray:
        return array.reshape(len(rows), 1, *space.shape)

    space, rows_2d = buffer.action_space, rows[:, None]
    actions = shaped(space, at(buffer.actions, rows))
    if isinstance(space, spaces.Box):
        actions = space.low + 0.5 * (actions + 1) * (space.high - space.low)
    before, after = (
        each(shaped, parts(buffer.observation_space), arrays)
        for arrays in (at(buffer.observations, rows), following_at(buffer, rows))
    )
    dones, timeouts = buffer.dones.take(rows_2d) > 0, buffer.timeouts.take(rows_2d) > 0
    return Transitions(before, actions, after, buffer.rewards.take(rows_2d), dones & ~timeouts, dones & timeouts)


class _RowNumbers:
    """Stands in for a buffer's actions, and gives the row of each entry that is asked for."""

    def __init__(self, n_envs: int) -> None:
        self._n_envs = n_envs

    def __getitem__(self, index: Any) -> np.ndarray:
        return (np.asarray(index[0], np.int64) * self._n_envs + index[1])[:, None]


def with_rows(buffer: Any, sample: Callable[[], Any]) -> tuple[Any, np.ndarray]:
    """A buffer's own ``sample()``, and the rows that it drew, which SB3 does not tell."""
    actions, buffer.actions = buffer.actions, _RowNumbers(buffer.n_envs)
    try:
        batch = sample()
        if batch.actions.dtype != th.int64:
            raise TypeError("they were altered")
    except (TypeError, AttributeError) as error:
        name = type(buffer).__name__
        raise ValueError(f"{name}.sample must return self.actions[positions, envs] as it is ({error})") from error
    finally:
        buffer.actions = actions
    rows = batch.actions.cpu().numpy().ravel()
    return type(batch)(*(buffer.to_torch(at(actions, rows)) if x is batch.actions else x for x in batch)), rows
