"""What a learner is given: the steps of several environments, and sequences cut from them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from sb3_derl.common.arrays import Observations, each, flatten, join, take
from sb3_derl.data.transitions import Transitions, join_steps

#: By a learner's role, the state of its recurrent policy. A feed-forward policy has none.
States = dict[str, np.ndarray]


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
    :param correction: the name of the correction for steps that another policy took.
    :param states: before each step, and before any reset for a new episode.
    :param next_states: after each step.
    :param latest: where the environments stand after these steps. It has no axis for the steps.
    """

    steps: Transitions
    log_probs: np.ndarray
    episode_starts: np.ndarray
    is_scripted: np.ndarray
    correction: str | None = None
    states: States = field(default_factory=dict)
    next_states: States = field(default_factory=dict)
    latest: Observations = None

    def with_rewards(self, rewards: np.ndarray) -> "Rollout":
        return replace(self, steps=replace(self.steps, rewards=rewards))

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


def join_rollouts(parts: Sequence[Rollout]) -> Rollout:
    if len(parts) == 1:
        return parts[0]
    return replace(
        parts[-1],
        steps=join_steps([part.steps for part in parts]),
        log_probs=join([part.log_probs for part in parts]),
        episode_starts=join([part.episode_starts for part in parts]),
        is_scripted=join([part.is_scripted for part in parts]),
        states=join([part.states for part in parts]),
        next_states=join([part.next_states for part in parts]),
    )
