"""A corridor that needs exploring, with a television that never shows the same thing twice."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_derl_envs._base import GridEnv, whole_number

MAX_LENGTH = MAX_PIXELS = 1_000
_WATCH = 2
_CRUMB, _TREASURE = 0.1, 1.0


class NoisyTelevision(GridEnv):
    """Each room has two doors: one leads on, and the other back to the first room. The third action is to watch.

    The agent sees its room as a one-hot, and then the screen, which is dark unless it has just watched. The episode's
    first arrival in the rooms 2 and 4 pays 0.1, and in the last room 1. An episode lasts ``2 * length`` steps, and
    ``info["watching"]`` is the share of its steps so far that were spent watching.

    :param length: the doors on the way to the last room.
    :param noise: whether the screen shows uniform noise when watched. If false, it stays dark.
    :param n_pixels: the size of the screen.
    :param mapping_seed: decides which door leads on in each room.
    :param render_mode: ``"rgb_array"`` or ``None``.
    """

    def __init__(
        self,
        length: int = 27,
        noise: bool = True,
        n_pixels: int = 16,
        mapping_seed: int = 42,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(3, render_mode)
        self.length = whole_number("length", length, 5, MAX_LENGTH)
        self.n_pixels = whole_number("n_pixels", n_pixels, 1, MAX_PIXELS)
        if noise not in (True, False):
            raise ValueError(f"noise must be true or false, not {noise!r}")
        self.noise, self.episode_length = noise, 2 * self.length
        self.observation_space = spaces.Box(0.0, 1.0, (self.length + 1 + self.n_pixels,), np.float32)
        layout = np.random.default_rng(whole_number("mapping_seed", mapping_seed, 0, 2**32 - 1))
        self._onward = layout.integers(2, size=self.length + 1).tolist()
        self._pays = {2: _CRUMB, 4: _CRUMB, self.length: _TREASURE}
        self.optimal_return, self.worst_return = round(sum(self._pays.values()), 12), 0.0
        self._room = self._furthest = self._time = self._watched = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._room = self._furthest = self._time = self._watched = 0
        return self._observe(False), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        action = self._checked(action)
        self._time += 1
        self._watched += action == _WATCH
        if action != _WATCH:
            self._room = min(self._room + 1, self.length) if action == self._onward[self._room] else 0
        reward = self._pays.get(self._room, 0.0) if self._room > self._furthest else 0.0
        self._furthest = max(self._furthest, self._room)
        info = {"watching": self._watched / self._time}
        return self._observe(action == _WATCH), reward, self._time >= self.episode_length, False, info

    def _observe(self, is_watching: bool) -> np.ndarray:
        self._observation = np.zeros(self.length + 1 + self.n_pixels, np.float32)
        self._observation[self._room] = 1.0
        if is_watching and self.noise:
            self._observation[-self.n_pixels :] = self.np_random.random(self.n_pixels)
        return self._observation

    def _draw(self) -> np.ndarray:
        picture = np.full((3, max(self.length + 1, self.n_pixels), 3), 70, np.uint8)
        picture[0, : self.n_pixels] = 255 * self._observation[-self.n_pixels :, None]
        picture[2, : self.length + 1] = 225
        picture[2, list(self._pays)] = (255, 200, 0)
        picture[2, self._room] = (220, 50, 50)
        return picture
