"""The identity of a state, for the frontier and for imitation's check on luck."""

from typing import Any

import numpy as np
import xxhash
from gymnasium import spaces

from sb3_derl.common.arrays import Observations, leaves
from sb3_derl.common.spaces import Keys, is_picture, parts
from sb3_derl.data.transitions import Transitions
from sb3_derl.states.cells import Survey

_STEPS = 4096  # in which to find the noise


class StateKeys(Keys):
    """Digests of exact observations, without the inputs that the first steps show to be noise."""

    def __init__(self, space: spaces.Space) -> None:
        super().__init__(space)
        self._survey = Survey(space, np.random.default_rng(0))
        self._steps_left = 0 if any(map(is_picture, leaves(parts(space)))) else _STEPS
        self._is_noise = self._survey.is_noise

    def observe(self, steps: Transitions) -> None:
        if self._steps_left <= 0:
            return
        self._steps_left -= steps.rewards.size
        self._survey.observe(steps.observations, steps.actions, steps.next_observations, steps.rewards.size)
        before, self._is_noise = self._is_noise, self._survey.is_noise
        self.version += not np.array_equal(before, self._is_noise)

    def __call__(self, members: Observations, count: int) -> list[bytes]:
        if not self._is_noise.any():
            return super().__call__(members, count)
        rows = np.ascontiguousarray(self._survey.flat(members, count)[:, ~self._is_noise], np.float32) + np.float32(0)
        return list(map(xxhash.xxh3_128_digest, rows))

    def state_dict(self) -> dict[str, Any]:
        return {"is_noise": self._is_noise, "steps_left": self._steps_left}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._is_noise = self._survey.is_noise = state["is_noise"]
        self._steps_left = state["steps_left"]
