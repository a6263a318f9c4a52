"""A batch of environment steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sb3_derl.common.arrays import Observations, join, take


@dataclass(frozen=True)
class Transitions:
    """NumPy arrays with leading axes ``[steps, n_envs]``. Observations of a Dict space are dicts of them.

    :param observations: where each action was taken.
    :param actions: as the environment received them.
    :param next_observations: where each action led. At an episode's end this is its true last observation.
    :param rewards: the task's rewards, without any bonus.
    :param terminated: the task ended the episode.
    :param truncated: a time limit ended it.
    """

    observations: Observations
    actions: np.ndarray
    next_observations: Observations
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray

    @property
    def dones(self) -> np.ndarray:
        """Whether each step ended its episode, for either reason."""
        return np.logical_or(self.terminated, self.truncated)


def take_steps(transitions: Transitions, steps: Any) -> Transitions:
    return Transitions(*(take(field, steps) for field in vars(transitions).values()))


def chosen_steps(transitions: Transitions, is_chosen: np.ndarray) -> Transitions:
    """Those where ``is_chosen[step, env]``. Unless that is all, they come as the steps of one environment."""
    if is_chosen.all():
        return transitions
    steps, envs = np.nonzero(is_chosen)
    return take_steps(transitions, (steps[:, None], envs[:, None]))


def join_steps(parts: Sequence[Transitions]) -> Transitions:
    if len(parts) == 1:
        return parts[0]
    return Transitions(*map(join, zip(*(vars(part).values() for part in parts), strict=True)))
