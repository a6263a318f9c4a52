"""A job as an environment, seen in one of four ways."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_derl_envs.drawn_jobs import SIZE, WALL, Job

# By tile. Levels lie more than 80 apart, so that bystanders' light never makes one colour into another.
_COLOURS = np.array([(90, 90, 90), (0, 0, 0), (0, 175, 0), (175, 175, 0), (0, 0, 175), (175, 90, 0)], np.uint8)
_AGENT, _GAUGE = (175, 0, 0), (0, 175, 175)
_PIXELS_PER_CELL = 3
_GAUGE_LEVELS = 10  # even, so that the sign of a velocity shows
_SENSORS, _SENSOR_NOISE = 24, 0.05


class JobEnv(gym.Env[np.ndarray, Any]):
    """The goal pays 1 and ends the episode. ``rng`` decides the sensor."""

    def __init__(self, job: Job, view: str, rng: np.random.Generator) -> None:
        self._job, self._view, self._steps = job, view, 0
        self.action_space = job.action_space
        job.begin(rng)
        self._frequencies = rng.normal(0, 4, (_SENSORS, len(self._coordinates())))
        self._phases = rng.uniform(0, 2 * np.pi, _SENSORS)
        shape = self._observe().shape
        if view == "picture":
            self.observation_space = spaces.Box(0, 255, shape, np.uint8)
        else:
            low, high = (-np.inf, np.inf) if view == "sensor" else (0, 1)
            self.observation_space = spaces.Box(low, high, shape, np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._job.begin(self.np_random)
        self._steps = 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        self._job.move(action)
        self._steps += 1
        is_success = self._job.cell == self._job.goal
        truncated = not is_success and self._steps >= self._job.max_steps
        return self._observe(), float(is_success), is_success, truncated, {"is_success": is_success}

    def _observe(self) -> np.ndarray:
        if self._view == "one-hot":
            return self._one_hot()
        if self._view == "picture":
            return self.picture()
        if self._view == "coordinates":
            return self._coordinates()
        readings = np.sin(self._frequencies @ self._coordinates() + self._phases)
        return self.np_random.normal(readings, _SENSOR_NOISE).astype(np.float32)

    def _coordinates(self) -> np.ndarray:
        job = self._job
        places = [*job.place, *job.goal] if job.new == "goal" else job.place
        return np.array([x / (SIZE - 1) for x in places] + ([] if job.gauge is None else [job.gauge]), np.float32)

    def _gauge_level(self) -> int | None:
        return None if self._job.gauge is None else min(int(self._job.gauge * _GAUGE_LEVELS), _GAUGE_LEVELS - 1)

    def _one_hot(self) -> np.ndarray:
        """The agent's cell and any new goal's, or in a new layout the 9 x 3 tiles around it. Then the gauge."""
        job, (row, column), level = self._job, self._job.cell, self._gauge_level()
        if job.new == "layout":
            tiles = self._window(4, 1).ravel()
            size, ones = tiles.size * len(_COLOURS), (tiles + np.arange(tiles.size) * len(_COLOURS)).tolist()
        else:
            size, ones = SIZE**2, [row * SIZE + column]
        if job.new == "goal":
            size, ones = 2 * size, [*ones, size + job.goal[0] * SIZE + job.goal[1]]
        if level is not None:
            size, ones = size + _GAUGE_LEVELS, [*ones, size + level]
        seen = np.zeros(size, np.float32)
        seen.put(ones, 1)
        return seen

    def _window(self, rows: int, columns: int) -> np.ndarray:
        """The tiles up to so many cells from the agent. Beyond the board they are walls."""
        board = np.full((3 * SIZE, 3 * SIZE), WALL)
        board[SIZE:-SIZE, SIZE:-SIZE] = self._job.tiles
        row, column = (SIZE + index for index in self._job.cell)
        return board[row - rows : row + rows + 1, column - columns : column + columns + 1]

    def picture(self) -> np.ndarray:
        """The board, or in a new layout a window with the agent at its middle. The gauge is a bar at the top."""
        half, has_window = SIZE // 2, self._job.new == "layout"
        cells = _COLOURS.take(self._window(half, half) if has_window else self._job.tiles, axis=0)
        cells[(half, half) if has_window else self._job.cell] = _AGENT
        picture = cells.repeat(_PIXELS_PER_CELL, axis=1).repeat(_PIXELS_PER_CELL, axis=0)
        if (level := self._gauge_level()) is not None:
            picture[_PIXELS_PER_CELL, _PIXELS_PER_CELL : _PIXELS_PER_CELL * (2 + level)] = _GAUGE
        return picture
