"""What a learner is given: the steps of several environments, and sequences cut from them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from sb3_derl.common.arrays import Observations, each, flatten, leaves, take
from sb3_derl.data.transitions import Transitions

#: By a learner's role, the state of its recurrent policy. A feed-forward policy has none.
States = dict[str, np.ndarray]
_PART_BYTES = 4 * 2**20


class Sequences(NamedTuple):
    """Equally long sequences side by side, flattened: the first step of each, then the second of each, and so on.

    A feed-forward policy takes them as unrelated rows.

    :param observations: one row for each step.
    :param episode_starts: whether each row is the first of its episode.
    :param states: before each sequence's first step. Without any, the rows are one sequence from a blank state.
    """

    observations: Observations
    episode_starts: np.ndarray | None = None
    states: States | None = None


@dataclass(frozen=True)
class Rollout:
    """Steps for one learner. Every array has the leading axes ``[steps, n_envs]``.

    :param steps: with that learner's rewards, and the actions as they were drawn.
    :param log_probs: what whoever chose each action gave it.
    :param episode_starts: whether each step is the first of its episode.
    :param is_scripted: whether a strategy fixed the action, so that no other could have been drawn.
    :param is_left_out: whether an on-policy learner must not train on the step. A return ends before such a one.
    :param correction: the name of the correction for steps that another policy took.
    :param states: before each step, and before any reset for a new episode.
    :param next_states: after each step.
    :param latest: where the environments stand after these steps. It has no axis for the steps.
    """

    steps: Transitions
    log_probs: np.ndarray
    episode_starts: np.ndarray
    is_scripted: np.ndarray
    is_left_out: np.ndarray
    correction: str | None = None
    states: States = field(default_factory=dict)
    next_states: States = field(default_factory=dict)
    latest: Observations = None

    @property
    def n_parts(self) -> int:
        """Into how many parts it must be cut, for the observations of each to take about 4 MiB at most."""
        return 1 + sum(array.nbytes for array in leaves(self.steps.observations)) // _PART_BYTES

    def last_part(self) -> "Rollout":
        return take_rollout(self, slice(-math.ceil(len(self.log_probs) / self.n_parts), None))

    def with_rewards(self, rewards: np.ndarray) -> "Rollout":
        return replace(self, steps=replace(self.steps, rewards=rewards))

    def cut_off(self) -> "Rollout":
        """With its last step as a time limit would leave it, so that no return runs on into what follows."""
        truncated = self.steps.truncated.copy()
        truncated[-1] = ~self.steps.terminated[-1]
        return replace(self, steps=replace(self.steps, truncated=truncated))

    def sequences(self) -> Sequences:
        """Each environment's steps as one sequence."""
        return Sequences(flatten(self.steps.observations), self.episode_starts.ravel(), take(self.states, 0))

    def sequences_at(self, rows: np.ndarray) -> Sequences:
        """The steps at ``rows``, ``[length, sequences]``. A row is ``step * n_envs + env``."""
        observations = each(lambda array: array.take(rows.ravel(), axis=0), flatten(self.steps.observations))
        return Sequences(observations, self.episode_starts.take(rows.ravel()), take(flatten(self.states), rows[0]))

    def successors(self, chosen: np.ndarray) -> Sequences:
        """Where the ``chosen`` steps led, each as one more step of its own episode."""
        observations = take(self.steps.next_observations, chosen)
        return Sequences(observations, np.zeros(np.count_nonzero(chosen), bool), take(self.next_states, chosen))


def _map(function: Callable[..., Any], *rollouts: Rollout) -> Rollout:
    """Apply ``function`` to each array with the axes ``[steps, n_envs]``, of all ``rollouts`` at once."""
    steps = (each(function, *fields) for fields in zip(*(vars(own.steps).values() for own in rollouts), strict=True))
    names = ("log_probs", "episode_starts", "is_scripted", "is_left_out", "states", "next_states")
    others = {name: each(function, *(vars(own)[name] for own in rollouts)) for name in names}
    return replace(rollouts[-1], steps=Transitions(*steps), **others)


def take_rollout(rollout: Rollout, index: Any) -> Rollout:
    return _map(lambda array: array[index], rollout)


def join_rollouts(parts: Sequence[Rollout], axis: int = 0) -> Rollout:
    """One after another, or with ``axis=1`` side by side."""
    return parts[0] if len(parts) == 1 else _map(lambda *arrays: np.concatenate(arrays, axis=axis), *parts)
