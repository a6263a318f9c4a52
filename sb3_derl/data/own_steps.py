"""Rollouts for an on-policy explorer that acts in only some of the episodes."""

from dataclasses import replace

import numpy as np

from sb3_derl.common.arrays import each, put, take
from sb3_derl.data.rollout import Rollout, join_rollouts, take_rollout


class OwnSteps:
    """Queues each environment's steps of the explorer's episodes, and lays pieces of the queues side by side.

    A step's next observation is mostly the observation of the step after it. Pictures are too large to hold twice, so
    a waiting step has ``None`` in its place, unless it is the last of an episode or of a piece.
    """

    def __init__(self, n_envs: int) -> None:
        self._queues: list[list[Rollout]] = [[] for _ in range(n_envs)]
        self._pieces: list[Rollout] = []
        self._was_own = np.ones(n_envs, bool)

    def add(self, rollout: Rollout, is_own: np.ndarray, n_steps: int) -> list[Rollout]:
        """Returns the rollouts, each ``[n_steps, n_envs]``, that these steps complete."""
        # In a very long episode, the explorer may take over in the middle.
        takes_over = is_own & ~np.concatenate([self._was_own[None], is_own[:-1]])
        rollout = replace(rollout, episode_starts=rollout.episode_starts | takes_over)
        self._was_own = is_own[-1]

        for env in np.flatnonzero(is_own.any(axis=0)):
            queue = self._queues[env]
            own = take_rollout(rollout, (np.flatnonzero(is_own[:, env]), slice(env, env + 1)))
            queue.append(_without_repeats(own))
            while sum(len(part.log_probs) for part in queue) >= n_steps:
                piece, rest = _split(join_rollouts(queue), n_steps)
                self._pieces.append(piece)
                queue[:] = [rest]

        n_envs = len(self._queues)
        self._pieces = [piece for piece in self._pieces if len(piece.log_probs) == n_steps]  # `n_steps` may change
        complete = []
        while len(self._pieces) >= n_envs:
            joined = join_rollouts(self._pieces[:n_envs], axis=1)
            del self._pieces[:n_envs]
            complete.append(_cut_at_gaps(_with_repeats(joined)))
        return complete


def _without_repeats(rollout: Rollout) -> Rollout:
    steps = rollout.steps
    is_last = np.ones_like(rollout.episode_starts)
    is_last[:-1] = rollout.episode_starts[1:]
    ends = np.full(is_last.shape, None)
    for index in zip(*np.nonzero(is_last), strict=True):
        ends[index] = each(np.copy, take(steps.next_observations, index))
    return replace(rollout, steps=replace(steps, next_observations=ends))


def _split(rollout: Rollout, n_steps: int) -> tuple[Rollout, Rollout]:
    """One environment's first ``n_steps`` waiting steps, and the rest."""
    steps = rollout.steps
    if steps.next_observations[n_steps - 1, 0] is None:
        steps.next_observations[n_steps - 1, 0] = each(np.copy, take(steps.observations, (n_steps, 0)))
    rows = np.arange(len(rollout.log_probs))  # they make copies, where slices would keep the whole alive
    return take_rollout(rollout, rows[:n_steps]), take_rollout(rollout, rows[n_steps:])


def _with_repeats(rollout: Rollout) -> Rollout:
    steps = rollout.steps
    following = each(lambda array: np.roll(array, -1, axis=0), steps.observations)
    for index, end in np.ndenumerate(steps.next_observations):
        if end is not None:
            put(following, index, end)
    return replace(rollout, steps=replace(steps, next_observations=following))


def _cut_at_gaps(rollout: Rollout) -> Rollout:
    """Where the explorer left an episode before its end, no return may run on into the next one."""
    steps = rollout.steps
    truncated = steps.truncated.copy()
    truncated[:-1] |= rollout.episode_starts[1:] & ~steps.terminated[:-1]
    return replace(rollout, steps=replace(steps, truncated=truncated))
