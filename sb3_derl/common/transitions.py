"""A batch of environment steps, and operations on observations that may be dicts of arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

#: An array, or for a Dict space a dict of arrays.
Observations = Any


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


def each(function: Callable[..., Any], *observations: Observations) -> Observations:
    """Apply ``function`` to arrays, or key by key to dicts of arrays."""
    if isinstance(observations[0], dict):
        return {key: function(*(part[key] for part in observations)) for key in observations[0]}
    return function(*observations)


def leaves(observations: Observations) -> list[Any]:
    """The arrays in ``observations``, in the order of their keys."""
    return [observations[key] for key in sorted(observations)] if isinstance(observations, dict) else [observations]


def take(observations: Observations, index: Any) -> Observations:
    if isinstance(observations, dict):
        return {key: array[index] for key, array in observations.items()}
    return observations[index]


def put(observations: Observations, index: Any, values: Observations) -> None:
    each(lambda array, value: array.__setitem__(index, value), observations, values)


def join(parts: Sequence[Observations]) -> Observations:
    """Concatenate along the first axis."""
    return parts[0] if len(parts) == 1 else each(lambda *arrays: np.concatenate(arrays), *parts)


def flatten(observations: Observations) -> Observations:
    """Merge the axes ``[steps, n_envs]`` into one."""
    if isinstance(observations, dict):
        return {key: flatten(array) for key, array in observations.items()}
    return observations.reshape(-1, *observations.shape[2:])


def take_steps(transitions: Transitions, steps: Any) -> Transitions:
    return Transitions(*(take(field, steps) for field in vars(transitions).values()))


def join_steps(parts: Sequence[Transitions]) -> Transitions:
    if len(parts) == 1:
        return parts[0]
    return Transitions(*map(join, zip(*(vars(part).values() for part in parts), strict=True)))
