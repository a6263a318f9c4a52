"""A generated maze in many guises, none of which should matter to an exploration method."""

from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_derl_envs._base import GridEnv, finite_number, whole_number

Cell = tuple[int, int]

MAX_SIZE = 101
OBSERVATIONS = ("one_hot", "sensor", "picture", "window")
MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))
_SENSORS = 24
_PIXELS_PER_CELL = 3
_ATTEMPTS = 1_000
_WALL, _FLOOR, _GOAL, _DECOY, _AGENT = (40, 40, 40), (200, 200, 200), (40, 200, 40), (240, 200, 0), (220, 40, 40)


@dataclass(frozen=True)
class Layout:
    """``decoy`` is off the route from ``start`` to ``goal``."""

    is_wall: np.ndarray
    start: Cell
    goal: Cell
    decoy: Cell


def distances(is_wall: np.ndarray, source: Cell) -> dict[Cell, int]:
    """The fewest steps from ``source`` to each cell that can be reached, by breadth-first search."""
    found = {source: 0}
    queue = deque([source])
    while queue:
        cell = queue.popleft()
        for down, right in MOVES:
            neighbour = (cell[0] + down, cell[1] + right)
            if not is_wall[neighbour] and neighbour not in found:
                found[neighbour] = found[cell] + 1
                queue.append(neighbour)
    return found


def _carve(size: int, rng: np.random.Generator) -> np.ndarray:
    """The walls of a perfect maze, by depth-first search. Rooms lie at odd rows and columns."""
    is_wall = np.ones((size, size), bool)
    is_wall[1, 1] = False
    trail = [(1, 1)]
    while trail:
        row, column = trail[-1]
        rooms = [(row + 2 * down, column + 2 * right) for down, right in MOVES]
        closed = [room for room in rooms if min(room) > 0 and max(room) < size and is_wall[room]]
        if not closed:
            trail.pop()
            continue
        room = closed[rng.integers(len(closed))]
        is_wall[room] = False
        is_wall[(row + room[0]) // 2, (column + room[1]) // 2] = False
        trail.append(room)
    return is_wall


def generate(size: int, goal_distance: int, decoy_distance: int, rng: np.random.Generator) -> Layout:
    for _ in range(_ATTEMPTS):
        is_wall = _carve(size, rng)
        row, column = (2 * rng.integers(size // 2, size=2) + 1).tolist()
        from_start = distances(is_wall, (row, column))
        goals = [cell for cell, steps in from_start.items() if steps == goal_distance]
        if not goals:
            continue
        from_goal = distances(is_wall, goals[0])
        for cell, steps in from_start.items():
            is_off_the_route = steps + from_goal[cell] > goal_distance
            if steps == decoy_distance and is_off_the_route:
                return Layout(is_wall, (row, column), goals[0], cell)
    raise ValueError(
        f"Found no maze of size {size} with goal_distance={goal_distance} and decoy_distance={decoy_distance}"
    )


class Maze(GridEnv):
    """Walk up, down, left or right through a perfect maze. The goal pays 1 and ends the episode.

    ``info["is_success"]`` says whether it was reached.

    :param size: cells a side, walls included. It is odd.
    :param layout_seed: decides the walls, the places and the sensor. ``reset(seed=...)`` does not, so that parallel
        and evaluation environments are the same task.
    :param goal_distance: the steps from the start to the goal. By default 40 at size 13, and in proportion to the area.
    :param max_steps: the time limit. By default, three times ``goal_distance``.
    :param observation: ``"one_hot"`` is the position. ``"sensor"`` is 24 standard normal numbers for each position.
        ``"picture"`` is the whole maze in RGB, at 3 pixels a cell. ``"window"`` is the walls in the 3 x 3 cells around.
    :param observation_noise: the standard deviation of Gaussian noise on each input. Pixels run from 0 to 255.
    :param random_action_prob: the chance that a random action replaces the agent's.
    :param n_starts: episodes begin at one of this many cells, all at least 3/4 of ``goal_distance`` from the goal.
    :param coin: what the decoy cell pays, once an episode.
    :param door: if not 0, the decoy cell pays this and ends the episode.
    :param decoy_distance: the steps from the start to the decoy cell, which is off the route to the goal.
    :param reward_noise: the standard deviation of Gaussian noise on every reward.
    :param wall_cost: what walking into a wall costs.
    :param television: so many inputs are added to a flat observation. They are 0, except on the decoy cell, where they
        show random bits.
    :param render_mode: ``"rgb_array"`` or ``None``.
    """

    def __init__(
        self,
        size: int = 13,
        layout_seed: int = 0,
        goal_distance: int | None = None,
        max_steps: int | None = None,
        observation: str = "one_hot",
        observation_noise: float = 0.0,
        random_action_prob: float = 0.0,
        n_starts: int = 1,
        coin: float = 0.0,
        door: float = 0.0,
        decoy_distance: int = 4,
        reward_noise: float = 0.0,
        wall_cost: float = 0.0,
        television: int = 0,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(len(MOVES), render_mode)
        self.size = whole_number("size", size, 7, MAX_SIZE)
        if self.size % 2 == 0:
            raise ValueError(f"size must be odd, not {size!r}")
        if observation not in OBSERVATIONS:
            raise ValueError(f"observation must be one of {', '.join(OBSERVATIONS)}, not {observation!r}")
        area = self.size**2
        if goal_distance is None:
            goal_distance = round(40 * area / 13**2)
        self.goal_distance = whole_number("goal_distance", goal_distance, 1, area)
        self.max_steps = whole_number("max_steps", 3 * self.goal_distance if max_steps is None else max_steps, 1, 10**9)
        self._observation = observation
        self._observation_noise = finite_number("observation_noise", observation_noise, 0)
        self._random_action_prob = finite_number("random_action_prob", random_action_prob, 0, 1)
        self._coin = finite_number("coin", coin)
        self._door = finite_number("door", door)
        self._reward_noise = finite_number("reward_noise", reward_noise, 0)
        self._wall_cost = finite_number("wall_cost", wall_cost, 0)
        self._television = whole_number("television", television, 0, 10_000)
        if television and observation == "picture":
            raise ValueError("television needs a flat observation, not a picture")

        rng = np.random.default_rng(whole_number("layout_seed", layout_seed, 0, 2**32 - 1))
        self.layout = generate(
            self.size, self.goal_distance, whole_number("decoy_distance", decoy_distance, 1, area), rng
        )
        self._readings = rng.standard_normal((self.size, self.size, _SENSORS), dtype=np.float32)
        self.starts = self._choose_starts(whole_number("n_starts", n_starts, 1, area), rng)
        self.observation_space = self._observation_space()
        self._background = np.where(self.layout.is_wall[..., None], _WALL, _FLOOR).astype(np.uint8)
        self._background[self.layout.goal] = _GOAL
        self.position = self.layout.start
        self._steps = 0
        self._has_coin = False

    def _choose_starts(self, count: int, rng: np.random.Generator) -> list[Cell]:
        # A start behind a door could not reach the goal.
        is_blocked = self.layout.is_wall.copy()
        is_blocked[self.layout.decoy] = True
        from_goal = distances(is_blocked, self.layout.goal)
        farthest = max(self.goal_distance, self.max_steps // 2)
        far = [cell for cell, steps in from_goal.items() if 0.75 * self.goal_distance <= steps <= farthest]
        far.remove(self.layout.start)
        if count > len(far) + 1:
            raise ValueError(f"n_starts can be at most {len(far) + 1} in this maze, not {count}")
        return [self.layout.start, *(far[index] for index in rng.permutation(len(far))[: count - 1])]

    def _observation_space(self) -> spaces.Box:
        if self._observation == "picture":
            side = self.size * _PIXELS_PER_CELL
            return spaces.Box(0, 255, (side, side, 3), np.uint8)
        shape = ({"one_hot": self.size**2, "sensor": _SENSORS, "window": 9}[self._observation] + self._television,)
        if self._observation == "sensor" or self._observation_noise:
            return spaces.Box(-np.inf, np.inf, shape, np.float32)
        return spaces.Box(0, 1, shape, np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.position = self.starts[self.np_random.integers(len(self.starts))]
        self._steps = 0
        self._has_coin = False
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        move = self._checked(action)
        if self._random_action_prob and self.np_random.random() < self._random_action_prob:
            move = int(self.np_random.integers(len(MOVES)))
        target = (self.position[0] + MOVES[move][0], self.position[1] + MOVES[move][1])
        if not self.layout.is_wall[target]:
            self.position = target
        self._steps += 1

        is_success = self.position == self.layout.goal
        reward = float(is_success) - self._wall_cost * (self.position != target)
        terminated = is_success
        if self.position == self.layout.decoy:
            reward += self._door + (0.0 if self._has_coin else self._coin)
            terminated = self._door != 0
            self._has_coin = True
        if self._reward_noise:
            reward += self._reward_noise * self.np_random.standard_normal()
        truncated = not terminated and self._steps >= self.max_steps
        return self._observe(), reward, terminated, truncated, {"is_success": is_success}

    def _observe(self) -> np.ndarray:
        row, column = self.position
        if self._observation == "one_hot":
            seen = np.zeros(self.size**2, np.float32)
            seen[row * self.size + column] = 1
        elif self._observation == "sensor":
            seen = self._readings[row, column].copy()
        elif self._observation == "window":
            seen = self.layout.is_wall[row - 1 : row + 2, column - 1 : column + 2].astype(np.float32).ravel()
        else:
            seen = self._draw().repeat(_PIXELS_PER_CELL, axis=0).repeat(_PIXELS_PER_CELL, axis=1)
        if self._television:
            is_on = self.position == self.layout.decoy
            seen = np.append(seen, is_on * self.np_random.integers(2, size=self._television)).astype(np.float32)
        if not self._observation_noise:
            return seen
        noisy = seen + np.float32(self._observation_noise) * self.np_random.standard_normal(seen.shape, np.float32)
        return np.rint(noisy).clip(0, 255).astype(np.uint8) if self._observation == "picture" else noisy

    def _draw(self) -> np.ndarray:
        picture = self._background.copy()
        if self._door or (self._coin and not self._has_coin):
            picture[self.layout.decoy] = _DECOY
        picture[self.position] = _AGENT
        return picture
