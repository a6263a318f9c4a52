"""Whole episodes, put together from rollouts."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sb3_derl.common.arrays import Observations, each, leaves, take
from sb3_derl.common.spaces import Keys, parts
from sb3_derl.data.transitions import Transitions

#: Of a longer episode, only this many last steps are kept.
MAX_STEPS = 1_000
_SHORT = 32  # so many keys cost hardly more than one
_OPEN_BYTES, _EPISODE_BYTES = 192 * 2**20, 4 * 2**20


def steps_kept(space: Any, n_envs: int) -> int:
    """As many as fit 192 MiB for all episodes in progress together, and 4 MiB for any one that has ended."""
    size = sum(part.dtype.itemsize * int(np.prod(part.shape)) for part in leaves(parts(space)))
    copies = 4  # before and after each step, as the agent saw it and raw
    return max(min(MAX_STEPS, _OPEN_BYTES // (copies * size * n_envs), _EPISODE_BYTES // size), 1)


@dataclass
class Episode:
    """One environment's steps. Most episodes are never looked at, so each array is made when first asked for."""

    env: int
    state_keys: Keys
    max_steps: int
    pieces: list[tuple[Transitions, Transitions, slice]]  # stored steps, raw steps, and this episode's part of them
    length: int = 0
    task_return: float = 0.0

    def _gather(self, field: str, raw: bool = False) -> Any:
        pieces = [take(getattr(piece[raw], field), (piece[2], self.env)) for piece in self.pieces]
        return each(lambda *arrays: np.concatenate(arrays)[-self.max_steps :].copy(), *pieces)

    @property
    def is_whole(self) -> bool:
        return self.length <= self.max_steps

    @cached_property
    def observations(self) -> Observations:
        return self._gather("observations")

    @cached_property
    def actions(self) -> np.ndarray:
        return self._gather("actions")

    @cached_property
    def rewards(self) -> np.ndarray:
        return self._gather("rewards")

    @cached_property
    def keys(self) -> list[bytes]:
        """The identity of each state acted in."""
        return self.state_keys(self._gather("observations", raw=True), min(self.length, self.max_steps))

    @cached_property
    def start_key(self) -> bytes:
        if self.length <= min(_SHORT, self.max_steps):
            return self.keys[0]
        _, raw, part = self.pieces[0]
        return self.state_keys(take(raw.observations, (part.start, self.env)), 1)[0]

    @property
    def cut_off_at(self) -> Observations | None:
        """The last observation, if a time limit ended the episode."""
        stored, _, part = self.pieces[-1]
        index = (part.stop - 1, self.env)
        return each(np.copy, take(stored.next_observations, index)) if stored.truncated[index] else None


class EpisodeLog:
    def __init__(self, n_envs: int, state_keys: Keys, max_steps: int = MAX_STEPS) -> None:
        self._open = [Episode(env, state_keys, max_steps, []) for env in range(n_envs)]

    def add(self, stored: Transitions, raw: Transitions) -> Iterator[Episode]:
        """Take in the next steps, and yield the episodes that they end."""
        for env, (dones, rewards) in enumerate(zip(raw.dones.T.tolist(), raw.rewards.T.tolist(), strict=True)):
            start = 0
            for stop in [step + 1 for step, done in enumerate(dones) if done or step == len(dones) - 1]:
                episode = self._open[env]
                episode.pieces.append((stored, raw, slice(start, stop)))
                episode.length += stop - start
                episode.task_return += sum(rewards[start:stop])
                start = stop
                if not episode.is_whole:
                    _drop_old_pieces(episode.pieces, episode.max_steps)
                if dones[stop - 1]:
                    self._open[env] = Episode(env, episode.state_keys, episode.max_steps, [])
                    yield episode


def _drop_old_pieces(pieces: list[tuple[Transitions, Transitions, slice]], max_steps: int) -> None:
    kept = sum(part.stop - part.start for _, _, part in pieces[1:])
    while kept >= max_steps:
        del pieces[0]
        kept -= pieces[0][2].stop - pieces[0][2].start
