"""The part of an observation that a reward is curious about."""

from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_derl.common.checks import check_keys, integer
from sb3_derl.data.transitions import Transitions


class Selection:
    """:param inputs: keys of a Dict space, or indices into any other once flattened. ``None`` is everything."""

    def __init__(self, space: Any, inputs: Any) -> None:
        self.space, self._inputs = space, inputs
        if inputs is None:
            return
        if not isinstance(inputs, list | tuple | range | np.ndarray) or not len(inputs):
            raise ValueError(f"inputs must list indices or Dict keys, as in [0, 1] or ['position'], not {inputs!r}")
        if isinstance(space, spaces.Dict):
            check_keys("key in inputs", self._inputs, space.spaces)
            self.space = spaces.Dict({key: space[key] for key in self._inputs})
            return
        size = int(np.prod(space.shape))
        self._inputs = chosen = [integer("inputs", index, -size, size - 1) for index in inputs]
        if isinstance(space, spaces.Box):
            self.space = spaces.Box(space.low.ravel()[chosen], space.high.ravel()[chosen], dtype=space.dtype.type)
        elif isinstance(space, spaces.MultiBinary):
            self.space = spaces.MultiBinary(len(chosen))
        else:
            sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
            self.space = spaces.MultiDiscrete(sizes[chosen], start=np.ravel(space.start)[chosen])

    def observations(self, observations: Any, count: int) -> Any:
        """The chosen inputs of ``count`` observations along one axis."""
        return self._part(observations, (count,))

    def _part(self, observations: Any, leading: tuple[int, ...]) -> Any:
        if self._inputs is None:
            return observations
        if isinstance(observations, dict):
            return {key: observations[key] for key in self.space}
        return observations.reshape(*leading, -1)[..., self._inputs]

    def __call__(self, transitions: Transitions) -> Transitions:
        if self._inputs is None:
            return transitions
        before = self._part(transitions.observations, transitions.rewards.shape)
        after = self._part(transitions.next_observations, transitions.rewards.shape)
        return replace(transitions, observations=before, next_observations=after)
