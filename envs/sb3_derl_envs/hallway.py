"""Hallway (Schäfer et al., 2021)."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_derl_envs._base import GridEnv, whole_number

MAX_SIDE = 100_000
_LEFT, _STAY = 0, 1
_COST = 0.01
_STAYS_PER_PAYMENT = 10


class Hallway(GridEnv):
    """Walk to a goal and wait on it, while novelty lies further down the hall.

    Actions are left, stay and right; the last two cost 0.01. The first arrival at the goal pays 1, and so
    does every tenth stay on it. An episode lasts ``2 * left`` steps. The agent sees only its position.

    :param left: steps from the start to the goal.
    :param right: empty cells beyond the goal.
    :param render_mode: ``"rgb_array"`` or ``None``.
    """

    def __init__(self, left: int = 10, right: int = 10, render_mode: str | None = None) -> None:
        super().__init__(3, render_mode)
        self.left = whole_number("left", left, 1, MAX_SIDE)
        self.right = whole_number("right", right, 0, MAX_SIDE)
        self.episode_length = 2 * self.left
        self._cells = self.left + self.right + 1
        self.observation_space = spaces.Box(0.0, 1.0, (self._cells,), np.float32)
        payments = self.left // _STAYS_PER_PAYMENT
        self.optimal_return = max(round(1 + payments - _COST * (self.left + _STAYS_PER_PAYMENT * payments), 12), 0.0)
        self.worst_return = -_COST * self.episode_length
        self._position = self._time = self._stays = 0
        self._arrived = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._position = self._time = self._stays = 0
        self._arrived = False
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        action = self._checked(action)
        self._position = min(max(self._position + action - 1, 0), self._cells - 1)
        self._time += 1
        reward = 0.0 if action == _LEFT else -_COST
        if self._position == self.left:
            if not self._arrived:
                self._arrived = True
                reward += 1.0
            elif action == _STAY:
                self._stays += 1
                reward += self._stays % _STAYS_PER_PAYMENT == 0
        return self._observe(), reward, self._time >= self.episode_length, False, {}

    def _observe(self) -> np.ndarray:
        observation = np.zeros(self._cells, np.float32)
        observation[self._position] = 1.0
        return observation

    def _draw(self) -> np.ndarray:
        picture = np.full((3, self._cells, 3), 70, np.uint8)
        picture[1, 0::2], picture[1, 1::2] = 235, 215
        picture[:, self.left] = (255, 200, 0)
        picture[1, self._position] = (220, 50, 50)
        return picture
