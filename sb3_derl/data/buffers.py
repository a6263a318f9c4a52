"""Reading SB3's replay buffers by row. A row is one environment's step: ``position * n_envs + env``."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer

from sb3_derl.common.arrays import Observations, as_array, each, flatten
from sb3_derl.common.spaces import parts
from sb3_derl.data.transitions import Transitions

_STOCK_CLASSES = (ReplayBuffer, DictReplayBuffer, NStepReplayBuffer, HerReplayBuffer)
_SAMPLING = ("sample", "_get_samples", "_get_real_samples", "_get_virtual_samples")


def is_plain(buffer: ReplayBuffer) -> bool:
    """Whether a buffer only stores steps, so that we may write and draw them ourselves."""
    is_stock = type(buffer) in (ReplayBuffer, DictReplayBuffer) and not vars(buffer).keys() & {"add", "sample"}
    return is_stock and not buffer.optimize_memory_usage


def samples_as_in_sb3(buffer: ReplayBuffer) -> bool:
    """Whether a buffer draws by SB3's own code. Of any other, nothing is known but what its ``sample`` returns."""
    own = [cls for cls in type(buffer).__mro__ if vars(cls).keys() & set(_SAMPLING)]
    return all(cls in _STOCK_CLASSES or cls.__module__ == ReplayBuffer.__module__ for cls in own)


def at(arrays: Observations, rows: np.ndarray) -> Observations:
    return each(lambda array: array.take(rows, axis=0), flatten(arrays))


def following_at(buffer: Any, rows: np.ndarray) -> Observations:
    if buffer.optimize_memory_usage:
        return at(buffer.observations, (rows + buffer.n_envs) % buffer.dones.size)
    return at(buffer.next_observations, rows)


def chains(buffer: Any, rows: np.ndarray, n_steps: int, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the ``n_steps`` rows from it on, and which of those come before an end or the newest."""
    ahead = (rows[:, None] + buffer.n_envs * np.arange(n_steps)) % buffer.dones.size
    stops = (ends.take(ahead) + buffer.dones.take(ahead) > 0) | (
        ahead // buffer.n_envs == (buffer.pos - 1) % buffer.buffer_size
    )
    stops[:, -1] = True
    return ahead, np.arange(n_steps) <= stops.argmax(axis=1)[:, None]


def transitions_at(buffer: Any, rows: np.ndarray) -> Transitions:
    """These rows as the steps of one environment, in the shapes and units that it used."""
    dones, timeouts = buffer.dones.take(rows) > 0, buffer.timeouts.take(rows) > 0
    before, after = at(buffer.observations, rows), following_at(buffer, rows)
    fields = (before, at(buffer.actions, rows), after, buffer.rewards.take(rows), dones & ~timeouts, dones & timeouts)
    return _shaped(buffer, Transitions(*fields))


def transitions_in(buffer: Any, batch: Any) -> Transitions:
    """The same for what a buffer's ``sample`` returned, without normalisation."""
    before, after = (each(as_array, tensors) for tensors in (batch.observations, batch.next_observations))
    terminated = as_array(batch.dones) > 0
    fields = (before, as_array(batch.actions), after, as_array(batch.rewards), terminated, np.zeros_like(terminated))
    return _shaped(buffer, Transitions(*fields))


def _shaped(buffer: Any, flat: Transitions) -> Transitions:
    def shaped(space: Any, array: np.ndarray) -> np.ndarray:
        return array.reshape(len(array), 1, *space.shape)

    space = buffer.action_space
    actions = shaped(space, flat.actions)
    if isinstance(space, spaces.Box):
        actions = space.low + 0.5 * (actions + 1) * (space.high - space.low)
    before = each(shaped, parts(buffer.observation_space), flat.observations)
    after = each(shaped, parts(buffer.observation_space), flat.next_observations)
    columns = (column.reshape(-1, 1) for column in (flat.rewards, flat.terminated, flat.truncated))
    return Transitions(before, actions, after, *columns)


class _RowNumbers:
    """Stands in for a buffer's actions, and gives the row of each entry that is asked for."""

    def __init__(self, n_envs: int) -> None:
        self._n_envs = n_envs

    def __getitem__(self, index: Any) -> np.ndarray:
        return (np.asarray(index[0], np.int64) * self._n_envs + index[1])[:, None]


def with_rows(buffer: Any, sample: Callable[[], Any]) -> tuple[Any, np.ndarray]:
    """``sample()`` of a buffer that :func:`samples_as_in_sb3`, and the rows that it drew, which SB3 does not tell."""
    actions = buffer.actions
    buffer.actions = _RowNumbers(buffer.n_envs)
    try:
        batch = sample()
    finally:
        buffer.actions = actions
    rows = as_array(batch.actions).ravel()
    return batch._replace(actions=buffer.to_torch(at(actions, rows))), rows


def discounted_bonus(
    bonus: Callable[[np.ndarray], np.ndarray], ahead: np.ndarray, counted: np.ndarray, gamma: float
) -> np.ndarray:
    """The discounted bonuses along each of :func:`chains`. ``bonus`` turns rows into their bonuses."""
    bonuses = np.zeros(ahead.shape, np.float32)
    bonuses[counted] = bonus(ahead[counted])
    return bonuses @ np.float32(gamma) ** np.arange(ahead.shape[1], dtype=np.float32)
