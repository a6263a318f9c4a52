"""N-step and prioritised sampling from SB3's replay buffers."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer

from sb3_derl.common.arrays import Observations, each, flatten, take
from sb3_derl.data.storage_view import StorageView
from sb3_derl.data.transitions import Transitions

_MIN_PRIORITY = 1e-6


class Sample(NamedTuple):
    rows: np.ndarray
    observations: Observations
    actions: np.ndarray
    returns: np.ndarray  # the discounted rewards of n steps, or of fewer at the end of an episode or of the data
    last_observations: Observations
    last_discounts: np.ndarray  # 0 after termination


class SumTree:
    """Draws indices in proportion to their priorities, in logarithmic time."""

    def __init__(self, size: int) -> None:
        self._depth = max(size - 1, 1).bit_length()
        self._sums = np.zeros(2 << self._depth)
        self.priorities = self._sums[1 << self._depth :]

    def set(self, indices: np.ndarray, priorities: Any) -> None:
        self.priorities[indices] = priorities
        nodes = indices + (1 << self._depth)
        for _ in range(self._depth):
            nodes = nodes >> 1
            self._sums[nodes] = self._sums[2 * nodes] + self._sums[2 * nodes + 1]

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        mass = (np.arange(count) + rng.random(count)) * (self._sums[1] / count)
        nodes = np.ones(count, dtype=np.int64)
        for _ in range(self._depth):
            left = self._sums[2 * nodes]
            go_right = (mass >= left) & (self._sums[2 * nodes + 1] > 0)
            mass -= left * go_right
            nodes = 2 * nodes + go_right
        return nodes - (1 << self._depth)


class Replay:
    """Stores steps in a stock buffer. A row is one environment's step: ``position * n_envs + env``."""

    def __init__(self, size: int, view: StorageView, action_space: spaces.Space, n_envs: int, prioritized: bool):
        self._size, self._view, self._action_space, self._n_envs = size, view, action_space, n_envs
        self._tree = SumTree(max(size // n_envs, 1) * n_envs) if prioritized else None
        self._max_priority = 1.0

    @cached_property
    def buffer(self) -> ReplayBuffer:
        """Made when first needed, which a model loaded only to act never does."""
        cls: Any = DictReplayBuffer if isinstance(self._view.space, spaces.Dict) else ReplayBuffer
        return cls(self._size, self._view.space, self._action_space, "cpu", self._n_envs)

    def use(self, buffer: ReplayBuffer) -> None:
        raise ValueError("replay_buffer cannot be replaced. Add to it, or use load_replay_buffer.")

    def __len__(self) -> int:
        return self.buffer.size() * self.buffer.n_envs

    def add(self, steps: Transitions) -> None:
        buffer = self.buffer
        keep = slice(-buffer.buffer_size, None)
        count = len(steps.rewards[keep])
        positions = (buffer.pos + np.arange(count)) % buffer.buffer_size

        def write(target: np.ndarray, source: np.ndarray) -> None:
            target[positions] = source[keep].reshape(count, *target.shape[1:])

        each(write, buffer.observations, steps.observations)
        each(write, buffer.next_observations, steps.next_observations)
        write(buffer.actions, steps.actions)
        write(buffer.rewards, steps.rewards)
        write(buffer.dones, steps.dones)
        write(buffer.timeouts, steps.truncated)
        buffer.full |= buffer.pos + count >= buffer.buffer_size
        buffer.pos = (buffer.pos + count) % buffer.buffer_size
        if self._tree:
            self._tree.set((positions[:, None] * buffer.n_envs + np.arange(buffer.n_envs)).ravel(), self._max_priority)

    def cut(self) -> None:
        """End the episodes in progress as a time limit would, so that no return runs on into what follows."""
        if len(self):
            last = self.buffer.pos - 1
            self.buffer.timeouts[last, self.buffer.dones[last] == 0] = 1
            self.buffer.dones[last] = 1

    def sample(self, batch_size: int, n_steps: int, gamma: float, rng: np.random.Generator) -> Sample:
        buffer, n_envs = self.buffer, self.buffer.n_envs
        rows = self._tree.draw(batch_size, rng) if self._tree else rng.integers(len(self), size=batch_size)
        ahead = (rows[:, None] + n_envs * np.arange(n_steps)) % buffer.dones.size
        stops = (buffer.dones.take(ahead) > 0) | (ahead // n_envs == (buffer.pos - 1) % buffer.buffer_size)
        stops[:, -1] = True
        extra_steps = stops.argmax(axis=1)
        last = (rows + n_envs * extra_steps) % buffer.dones.size
        discounts = np.float32(gamma) ** np.arange(n_steps + 1, dtype=np.float32)
        return Sample(
            rows,
            self._view.observations(each(lambda array: array.take(rows, axis=0), flatten(buffer.observations))),
            buffer.actions.take(rows),
            (self._view.rewards(buffer.rewards.take(ahead)) * (np.arange(n_steps) <= extra_steps[:, None]))
            @ discounts[:-1],
            self._view.observations(each(lambda array: array.take(last, axis=0), flatten(buffer.next_observations))),
            discounts[extra_steps + 1] * (buffer.dones.take(last) == buffer.timeouts.take(last)),
        )

    def weights(self, rows: np.ndarray, exponent: float) -> np.ndarray | None:
        """Importance weights that undo prioritised sampling, with 1 as the batch's largest."""
        if self._tree is None:
            return None
        priorities = self._tree.priorities[rows]
        return ((priorities.min() / priorities) ** exponent).astype(np.float32)

    def prioritize(self, rows: np.ndarray, errors: np.ndarray, exponent: float) -> None:
        if self._tree:
            priorities = (np.abs(errors, dtype=np.float64) + _MIN_PRIORITY) ** exponent
            self._tree.set(rows, priorities)
            self._max_priority = max(self._max_priority, float(priorities.max()))

    def state(self) -> dict[str, Any]:
        """The steps, oldest first, as the fields of :class:`Transitions`, and their priorities."""
        buffer = self.buffer
        order = np.roll(np.arange(buffer.size()), -buffer.pos) if buffer.full else slice(buffer.pos)
        truncated = buffer.timeouts[order] > 0
        return {
            "observations": take(buffer.observations, order),
            "actions": buffer.actions[order],
            "next_observations": take(buffer.next_observations, order),
            "rewards": buffer.rewards[order],
            "terminated": (buffer.dones[order] > 0) & ~truncated,
            "truncated": truncated,
            "priorities": self._tree.priorities[: buffer.dones.size].reshape(buffer.dones.shape)[order]
            if self._tree
            else np.ones(truncated.shape),
        }

    def load(self, state: dict[str, Any]) -> None:
        """Replace the steps with those of :meth:`state`, which may come from another number of environments."""
        fields = {name: state[name] for name in (*Transitions.__dataclass_fields__, "priorities")}
        shapes = [each(lambda array: array.shape[2:], x) for x in (fields["observations"], self.buffer.observations)]
        if shapes[0] != shapes[1]:
            raise ValueError(f"The replay buffer holds observations of shape {shapes[0]}, not {shapes[1]}")
        self.buffer.reset()
        if self._tree:
            self._tree = SumTree(self.buffer.dones.size)
        if not fields["rewards"].size:
            return
        if fields["rewards"].shape[1] != self.buffer.n_envs:
            fields = _regrouped(fields, self.buffer.n_envs)
        priorities = fields.pop("priorities")[-self.buffer.buffer_size :].ravel()
        self.add(Transitions(**fields))
        if self._tree:
            self._tree.set(np.arange(len(priorities)), priorities)
            self._max_priority = max(float(priorities.max()), 1.0)


def _regrouped(fields: dict[str, Any], n_envs: int) -> dict[str, Any]:
    """Lay the environments' histories end to end, and cut that into ``n_envs`` columns."""
    length, old_envs = fields["rewards"].shape
    new_length = -(-length * old_envs // n_envs)
    places = np.arange(new_length * n_envs).reshape(n_envs, new_length).T % (length * old_envs)  # repeats pad the end
    fields = {name: take(field, (places % length, places // length)) for name, field in fields.items()}
    fields["truncated"] |= (places % length == length - 1) & ~fields["terminated"]
    return fields
