"""A random action, held for a log-uniform number of steps, after ez-greedy (Dabney et al., 2021)."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_derl.common.arrays import Observations
from sb3_derl.common.masks import choice_sizes
from sb3_derl.common.randomness import Randomness
from sb3_derl.exploration.behaviour import Strategy

_LONGEST = 100
_SHARE_OF_EPISODES = 0.5  # the others show what the policies do when left alone


class HeldActions(Strategy):
    """:param bounds: those of a Box's actions, flat and in the units that the actors use."""

    def __init__(self, model: Any, random: Randomness, bounds: tuple[np.ndarray, np.ndarray] | None) -> None:
        super().__init__(model, random)
        self._bounds = bounds
        if bounds is not None:
            self.log_prob = -float(np.log(np.maximum(bounds[1] - bounds[0], 1e-8)).sum())
        self._waits = [0] * model.n_envs
        self._held: list[list[Any]] = [[] for _ in range(model.n_envs)]

    @property
    def is_on(self) -> bool:
        return self.model.repeat_prob > 0

    def begin(self, env: int, start: Observations | None, exploits: bool) -> bool:
        self._held[env] = []
        if takes_part := self.random.rng.random() < _SHARE_OF_EPISODES:
            self._waits[env] = self.random.rng.geometric(self.model.repeat_prob)
        return takes_part

    def act(self, env: int, mask: np.ndarray | None) -> Any:
        if not self._held[env]:
            self._waits[env] -= 1
            if self._waits[env] > 0 or not self.is_on:
                return None
            self._waits[env] = self.random.rng.geometric(self.model.repeat_prob)
            self._held[env] = [self._draw(mask)] * int(_LONGEST ** self.random.rng.random())
        return self._held[env].pop()

    def _draw(self, mask: np.ndarray | None) -> Any:
        space, rng = self.model.action_space, self.random.rng
        if self._bounds is not None:
            return rng.uniform(*self._bounds)
        if mask is not None:
            legal = [rng.choice(part.nonzero()[0]) for part in np.split(mask, np.cumsum(choice_sizes(space))[:-1])]
            return np.reshape(legal, space.shape)
        if isinstance(space, spaces.MultiBinary):
            return rng.integers(2, size=space.shape)
        return rng.integers(space.n if isinstance(space, spaces.Discrete) else space.nvec)
