"""Temporally extended actions: a random one, held for a log-uniform number of steps (Dabney et al., 2021)."""

import numpy as np
from gymnasium import spaces

from sb3_derl.common.arrays import Observations
from sb3_derl.common.masks import choice_sizes
from sb3_derl.common.randomness import Randomness
from sb3_derl.common.spaces import UNBOUNDED
from sb3_derl.data.episodes import Role
from sb3_derl.exploration.behaviour import Strategy
from sb3_derl.exploration.config import DecouplingConfig
from sb3_derl.exploration.scheduler import EXTENDED, USUAL_REPEAT_PROB

_LONGEST = 100
_SHARE_OF_EPISODES = 0.5  # the others show what the policies do when left alone


class ExtendedActions(Strategy):
    """:param is_squashed: the actors' Box actions run from -1 to 1, rather than in the environment's units."""

    def __init__(
        self, config: DecouplingConfig, space: spaces.Space, is_squashed: bool, n_envs: int, random: Randomness
    ) -> None:
        self._config = config
        self._space = space
        self._random = random
        self._bounds = _bounds(space, is_squashed) if isinstance(space, spaces.Box) else None
        if self._bounds is not None:
            self.log_prob = -float(np.log(np.maximum(self._bounds[1] - self._bounds[0], 1e-8)).sum())
        self._waits = [0] * n_envs
        self._held: list[list[np.ndarray]] = [[] for _ in range(n_envs)]

    @property
    def is_on(self) -> bool:
        return self._config.repeat_prob != 0

    @property
    def _chance(self) -> float:
        """Of starting one, at each step."""
        return USUAL_REPEAT_PROB if isinstance(self._config.repeat_prob, str) else self._config.repeat_prob

    def begin(self, env: int, role: Role) -> bool:
        self._held[env] = []
        takes_part = role.strategy == EXTENDED
        if self._config.repeat_prob != "auto" and not role.exploits:
            takes_part = self._random.rng.random() < _SHARE_OF_EPISODES
        if takes_part:
            self._waits[env] = self._random.rng.geometric(self._chance)
        return takes_part

    def act(self, env: int, mask: np.ndarray | None, raw_observations: Observations) -> np.ndarray | None:
        if not self._held[env]:
            self._waits[env] -= 1
            if self._waits[env] > 0 or not self.is_on:
                return None
            self._waits[env] = self._random.rng.geometric(self._chance)
            self._held[env] = [self._draw(mask)] * int(_LONGEST ** self._random.rng.random())
        return self._held[env].pop()

    def _draw(self, mask: np.ndarray | None) -> np.ndarray:
        space, rng = self._space, self._random.rng
        if self._bounds is not None:
            return rng.uniform(*self._bounds)
        if mask is not None:
            legal = [rng.choice(part.nonzero()[0]) for part in np.split(mask, np.cumsum(choice_sizes(space))[:-1])]
            return np.reshape(legal, space.shape or ())
        if isinstance(space, spaces.MultiBinary):
            return rng.integers(2, size=space.shape)
        assert isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
        return np.asarray(rng.integers(space.n if isinstance(space, spaces.Discrete) else space.nvec))


def _bounds(space: spaces.Box, is_squashed: bool) -> tuple[np.ndarray, np.ndarray]:
    """Flat, in the units that the actors use. Where a bound says nothing, it is as far as a new policy reaches."""
    low, high = space.low.ravel(), space.high.ravel()
    if is_squashed:
        return -np.ones_like(low), np.ones_like(low)
    has_low, has_high = np.abs(low) < UNBOUNDED, np.abs(high) < UNBOUNDED
    low = np.where(has_low, low, np.minimum(high - 2, -1))
    return low, np.where(has_high, high, np.maximum(low + 2, 1))
