"""Whole episodes, put together from rollouts. The scheduler, self-imitation and the diagnosis all read these."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import spaces

from sb3_derl.common.arrays import Observations, each, take
from sb3_derl.common.spaces import nbytes
from sb3_derl.data.transitions import Transitions

#: Of a longer episode, only this many last steps are kept.
MAX_STEPS = 1_000
_OPEN_BYTES = 192 * 2**20
_EPISODE_BYTES = 4 * 2**20


class StateKeys(Protocol):
    @property
    def version(self) -> int:
        """Rises whenever states get other keys."""

    def __call__(self, observations: Observations, count: int, /) -> list[Any]:
        """The identity of each of ``count`` observations."""


class Role(NamedTuple):
    """Who acts in an episode.

    :param exploits: the exploiter acts, and not the explorer.
    :param is_alone: no strategy may take part.
    :param strategy: the name of the one that the scheduler chose, among those whose setting is ``"auto"``.
    :param has_strategy: some strategy does take part.
    """

    exploits: bool = False
    is_alone: bool = False
    strategy: str | None = None
    has_strategy: bool = False

    @property
    def is_exploiters_own(self) -> bool:
        return self.exploits and not self.has_strategy


class Piece(NamedTuple):
    """A batch of steps, as stored and raw, and one episode's part of them."""

    stored: Transitions
    raw: Transitions
    steps: slice


def steps_kept(space: spaces.Space, n_envs: int) -> int:
    """As many as fit 192 MiB for all episodes in progress together, and 4 MiB for any one that has ended."""
    size = nbytes(space)
    copies = 4  # before and after each step, as the agent saw it and raw
    return max(min(MAX_STEPS, _OPEN_BYTES // (copies * size * n_envs), _EPISODE_BYTES // size), 1)


@dataclass
class Episode:
    """One environment's steps. Most episodes are never looked at, so each array is made when first asked for."""

    env: int
    max_steps: int
    pieces: list[Piece] = field(default_factory=list)
    length: int = 0
    task_return: float = 0.0
    #: Its best reward for one step.
    peak: float = -math.inf
    bonus: float = 0.0
    #: Its last step's place in the batch that ended it.
    last_step: int = 0
    #: What its last step's ``info["is_success"]`` said, if anything.
    is_success: bool | None = None
    role_steps: Counter[Role] = field(default_factory=Counter)

    @property
    def role(self) -> Role:
        """Who acted in most of it. Only a very long episode has more than one."""
        return max(self.role_steps, key=self.role_steps.__getitem__, default=Role(exploits=True, is_alone=True))

    @property
    def is_whole(self) -> bool:
        return self.length <= self.max_steps

    def _gather(self, select: Callable[[Piece], Observations]) -> Observations:
        pieces = [take(select(piece), (piece.steps, self.env)) for piece in self.pieces]
        return each(lambda *arrays: np.concatenate(arrays)[-self.max_steps :].copy(), *pieces)

    @cached_property
    def observations(self) -> Observations:
        return self._gather(lambda piece: piece.stored.observations)

    @cached_property
    def actions(self) -> np.ndarray:
        return self._gather(lambda piece: piece.stored.actions)

    @cached_property
    def rewards(self) -> np.ndarray:
        return self._gather(lambda piece: piece.stored.rewards)

    @cached_property
    def raw_observations(self) -> Observations:
        return self._gather(lambda piece: piece.raw.observations)

    @property
    def cut_off_at(self) -> Observations | None:
        """The last observation, if a time limit ended the episode."""
        stored, _, steps = self.pieces[-1]
        index = (steps.stop - 1, self.env)
        return each(np.copy, take(stored.next_observations, index)) if stored.truncated[index] else None


class EpisodeLog:
    """:param max_steps: the steps that it keeps of each episode. With 0 it keeps only their totals."""

    def __init__(self, n_envs: int, max_steps: int = MAX_STEPS) -> None:
        self._open = [Episode(env, max_steps) for env in range(n_envs)]

    def add(
        self,
        stored: Transitions,
        raw: Transitions,
        infos: Sequence[Sequence[dict[str, Any]]] = (),
        roles: Sequence[Sequence[Role]] = (),
        bonus: np.ndarray | None = None,
    ) -> list[Episode]:
        """Take in the next steps, and return the episodes that they end, environment by environment."""
        ended = []
        roles_by_env = list(zip(*roles, strict=True))
        bonuses = (np.zeros_like(raw.rewards) if bonus is None else bonus).T.tolist()
        for env, (dones, rewards) in enumerate(zip(raw.dones.T.tolist(), raw.rewards.T.tolist(), strict=True)):
            start = 0
            for stop in [step + 1 for step, done in enumerate(dones) if done or step == len(dones) - 1]:
                episode = self._open[env]
                episode.length += stop - start
                episode.task_return += sum(rewards[start:stop])
                episode.peak = max(episode.peak, *rewards[start:stop])
                episode.bonus += sum(bonuses[env][start:stop])
                if roles_by_env:
                    episode.role_steps.update(roles_by_env[env][start:stop])
                if episode.max_steps:
                    episode.pieces.append(Piece(stored, raw, slice(start, stop)))
                    _drop_old_pieces(episode)
                if dones[stop - 1]:
                    episode.last_step = stop - 1
                    success = infos[stop - 1][env].get("is_success") if infos else None
                    episode.is_success = None if success is None else bool(success)
                    ended.append(episode)
                    self._open[env] = Episode(env, episode.max_steps)
                start = stop
        return ended


def _drop_old_pieces(episode: Episode) -> None:
    if episode.is_whole:
        return
    pieces = episode.pieces
    kept = sum(piece.steps.stop - piece.steps.start for piece in pieces[1:])
    while kept >= episode.max_steps:
        del pieces[0]
        kept -= pieces[0].steps.stop - pieces[0].steps.start
