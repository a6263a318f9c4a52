"""Rollouts for an on-policy explorer that acts in only some of the episodes."""

from dataclasses import replace

import numpy as np

from sb3_derl.data.rollout import Rollout, join_rollouts, take_rollout


class OwnSteps:
    """Queues each environment's steps of the explorer's episodes, and lays pieces of the queues side by side."""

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
            queue.append(take_rollout(rollout, (np.flatnonzero(is_own[:, env]), slice(env, env + 1))))
            while sum(len(part.log_probs) for part in queue) >= n_steps:
                whole = join_rollouts(queue)
                rows = np.arange(len(whole.log_probs))  # they make copies, where slices would keep `whole` alive
                self._pieces.append(take_rollout(whole, rows[:n_steps]))
                queue[:] = [take_rollout(whole, rows[n_steps:])]

        n_envs = len(self._queues)
        self._pieces = [piece for piece in self._pieces if len(piece.log_probs) == n_steps]  # `n_steps` may change
        complete = []
        while len(self._pieces) >= n_envs:
            complete.append(_cut_at_gaps(join_rollouts(self._pieces[:n_envs], axis=1)))
            del self._pieces[:n_envs]
        return complete


def _cut_at_gaps(rollout: Rollout) -> Rollout:
    """Where the explorer left an episode before its end, no return may run on into the next one."""
    steps = rollout.steps
    truncated = steps.truncated.copy()
    truncated[:-1] |= rollout.episode_starts[1:] & ~steps.terminated[:-1]
    return replace(rollout, steps=replace(steps, truncated=truncated))
