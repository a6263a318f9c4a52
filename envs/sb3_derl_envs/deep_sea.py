"""DeepSea (Osband et al., 2020)."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_derl_envs._base import GridEnv, whole_number

MAX_SIZE = 1_000
_COST_OF_THE_DIVE = 0.01


class DeepSea(GridEnv):
    """Sink through an N x N grid, one row a step. Only N moves to the right in a row reach the treasure.

    The agent sees its cell as a one-hot. Moving right costs 0.01 / N, and pays 1 in the last column. The last step's
    ``info["is_success"]`` says whether that was paid.

    :param size: N.
    :param mapping_seed: decides which action means "right" in each cell. ``reset(seed=...)`` does not,
        so that parallel and evaluation environments are the same task.
    :param deterministic: if false, a move to the right fails one time in N, and the rewards in the two
        bottom corners carry unit Gaussian noise.
    :param render_mode: ``"rgb_array"`` or ``None``.
    """

    def __init__(
        self, size: int = 10, mapping_seed: int = 42, deterministic: bool = True, render_mode: str | None = None
    ) -> None:
        super().__init__(2, render_mode)
        self.size = self.episode_length = size = whole_number("size", size, 1, MAX_SIZE)
        if deterministic not in (True, False):
            raise ValueError(f"deterministic must be true or false, not {deterministic!r}")
        self.deterministic = deterministic
        self.observation_space = spaces.Box(0.0, 1.0, (size, size), np.float32)
        layout = np.random.RandomState(whole_number("mapping_seed", mapping_seed, 0, 2**32 - 1))
        self._right = layout.binomial(1, 0.5, (size, size)).tolist()
        self._move_cost = _COST_OF_THE_DIVE / size
        self._row = self._column = 0

        # The best policy pays for a move only while it is still on the diagonal.
        on_course = (1.0 if deterministic else 1 - 1 / size) ** np.arange(size)
        self.optimal_return = round(float(on_course[-1] - self._move_cost * on_course.sum()), 12)
        self.worst_return = -self._move_cost * (size - 1)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._row = self._column = 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        last = self.size - 1
        reward = 0.0
        if not self.deterministic and self._row == last and self._column in (0, last):
            reward += self.np_random.standard_normal()
        goes_right = self._checked(action) == self._right[self._row][self._column]
        has_treasure = bool(goes_right and self._column == last)
        if goes_right:
            reward += has_treasure - self._move_cost
            if self.deterministic or self.np_random.random() > 1 / self.size:
                self._column = min(self._column + 1, last)
        else:
            self._column = max(self._column - 1, 0)
        self._row += 1
        terminated = self._row == self.size
        return self._observe(), reward, terminated, False, {"is_success": has_treasure} if terminated else {}

    def _observe(self) -> np.ndarray:
        observation = np.zeros((self.size, self.size), np.float32)
        if self._row < self.size:
            observation[self._row, self._column] = 1.0
        return observation

    def _draw(self) -> np.ndarray:
        water = np.linspace((150, 210, 240), (10, 40, 100), self.size).astype(np.uint8)
        picture = water[:, None].repeat(self.size, axis=1)
        picture[-1, -1] = (255, 200, 0)
        picture[min(self._row, self.size - 1), self._column] = (220, 50, 50)
        return picture
