"""What the agent has to do in a drawn task. Every job takes place on a board of tiles, so that any view can show it.

A job's script reads only what every view shows: the agent's cell, its gauge to the nearest half, and the goal.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_derl_envs.maze import MOVES, Cell, distances, generate

SIZE = 13
FLOOR, WALL, GOAL, KEY, GATE, LURE = range(6)


class Job:
    """``new`` is what is new in each episode, and ``rng`` decides all that is not."""

    action_space: spaces.Space = spaces.Discrete(5)
    #: The action that does nothing.
    wait: Any = 4
    max_steps = 120
    tiles: np.ndarray
    goal: Cell
    #: The agent's row and column. A cell reaches half a unit to each side of its whole numbers.
    place: tuple[float, float]
    #: The rest of the state, from 0 to 1: whether the key is held, or the car's velocity. Some jobs have none.
    gauge: float | None = None

    def __init__(self, new: str, rng: np.random.Generator) -> None:
        self.new = new

    @property
    def cell(self) -> Cell:
        return round(self.place[0]), round(self.place[1])

    # Wrappers call these three with an observation, which the job has no need of.
    def is_lured(self, *_: Any) -> bool:
        """Whether the agent is at a place near the start, where a coin, a decoy or noise may be."""
        return self.tiles[self.cell] == LURE

    def is_in_gate(self, _: Any) -> bool:
        return self.tiles[self.cell] == GATE

    def is_noisy_action(self, action: Any, _: Any) -> bool:
        return action[0] > 0.5 if isinstance(self.action_space, spaces.Box) else action == self.wait

    def begin(self, rng: np.random.Generator) -> None:
        raise NotImplementedError

    def move(self, action: Any) -> None:
        raise NotImplementedError

    def script(self) -> tuple[Any, bool]:
        """An action that leads to the goal, and whether it may enter the gate."""
        raise NotImplementedError

    def reverse(self, action: Any) -> Any:
        return action if action == self.wait else int(action) ^ 1


@dataclass(frozen=True)
class Plan:
    """A board, with the cells at which an episode may start and end. Every route between them passes the gate."""

    tiles: np.ndarray
    starts: list[Cell]
    goals: list[Cell]


def _pick(cells: list[Cell], rng: np.random.Generator) -> Cell:
    return cells[rng.integers(len(cells))]


def _maze(rng: np.random.Generator) -> Plan:
    layout = generate(SIZE, goal_distance=40, decoy_distance=4, rng=rng)
    is_blocked = layout.is_wall.copy()
    is_blocked[layout.decoy] = True
    from_start, from_goal = distances(is_blocked, layout.start), distances(is_blocked, layout.goal)
    gate = next(cell for cell in from_start if from_start[cell] == from_goal[cell] == 20)
    tiles = np.where(layout.is_wall, WALL, FLOOR)
    tiles[gate], tiles[layout.decoy] = GATE, LURE
    far = [cell for cell, steps in distances(is_blocked, gate).items() if 12 <= steps <= 24]
    is_blocked[gate] = True
    starts, goals = (
        [end, *(cell for cell in distances(is_blocked, end) if cell in far and cell != end)]
        for end in (layout.start, layout.goal)
    )
    return Plan(tiles, starts, goals)


def _two_rooms(has_key: bool, rng: np.random.Generator) -> Plan:
    """The gap in the wall is near the top, and the goal near the bottom. The whole is then turned and mirrored."""
    tiles = np.pad(np.full((SIZE - 2, SIZE - 2), FLOOR), 1, constant_values=WALL)
    tiles[:, 6] = WALL
    tiles[rng.integers(1, 4), 6], tiles[6, 1] = GATE, LURE
    if has_key:
        tiles[rng.integers(10, 12), rng.integers(1, 6)] = KEY
    ends = np.zeros_like(tiles)
    ends[slice(1, 5) if has_key else slice(8, 12), 1:5] = 1
    ends[9:12, 7:12] = 2
    turns, mirror = int(rng.integers(4)), rng.choice([1, -1])
    tiles, ends = (np.rot90(board, turns)[::mirror].copy() for board in (tiles, ends))
    starts, goals = ([(r, c) for r, c in rng.permutation(np.argwhere(ends == end)).tolist()] for end in (1, 2))
    return Plan(tiles, starts, goals)


def _corridors(has_key: bool, rng: np.random.Generator) -> Plan:
    """Six corridors of five cells, side by side. The next gap, the key and the goal each show from their corridor."""
    tiles = np.full((SIZE, SIZE), WALL)
    tiles[4:9, 1:12:2] = FLOOR
    *gaps, start, goal, key = rng.integers(4, 9, size=8).tolist()
    tiles[gaps, range(2, 11, 2)] = FLOOR
    tiles[gaps[-1], 10], tiles[3, 1] = GATE, LURE
    if has_key:
        tiles[key, 9] = KEY
    return Plan(tiles, [(start, 1)], [(goal, 11)])


class Walk(Job):
    """Walk through a maze: up, down, left or right, or wait."""

    has_key = False

    def __init__(self, new: str, rng: np.random.Generator) -> None:
        super().__init__(new, rng)
        self._plan = self._lay_out(rng)
        self._steps_to: dict[Cell, dict[Cell, int]] = {}

    def _lay_out(self, rng: np.random.Generator) -> Plan:
        return _maze(rng)

    def begin(self, rng: np.random.Generator) -> None:
        if self.new == "layout":
            self._plan, self._steps_to = _corridors(self.has_key, rng), {}
        self.place = _pick(self._plan.starts, rng) if self.new == "start" else self._plan.starts[0]
        self.goal = _pick(self._plan.goals, rng) if self.new == "goal" else self._plan.goals[0]
        self.tiles = self._plan.tiles.copy()
        self.tiles[self.goal] = GOAL
        self.gauge = 0.0 if self.has_key else None

    def _go(self, down: float, right: float) -> None:
        row, column = self.place[0] + down, self.place[1] + right
        cell = round(row), round(column)
        tile = self.tiles[cell]
        is_locked = tile == GATE and self.gauge == 0
        if tile != WALL and not is_locked:
            self.place = row, column
        if tile == KEY:
            self.gauge, self.tiles[cell] = 1.0, FLOOR

    def move(self, action: Any) -> None:
        if action != self.wait:
            self._go(*MOVES[action])

    def script(self) -> tuple[Any, bool]:
        target: Any = tuple(np.argwhere(self.tiles == KEY)[0].tolist()) if self.gauge == 0 else self.goal
        if target not in self._steps_to:
            self._steps_to[target] = distances(np.isin(self.tiles, (WALL, LURE)), target)
        row, column = self.cell
        cells = [(row + down, column + right) for down, right in MOVES]
        best = min(cells, key=lambda cell: self._steps_to[target].get(cell, math.inf))
        return cells.index(best), self.tiles[best] == GATE


class KeyAndDoor(Walk):
    """The gate is locked until the agent has stepped on the key."""

    has_key = True

    def _lay_out(self, rng: np.random.Generator) -> Plan:
        return _two_rooms(self.has_key, rng)


class Point(Walk):
    """Pass a wall, by up to 0.6 cells a step on each axis."""

    action_space = spaces.Box(-1, 1, (2,), np.float32)
    wait = np.zeros(2, np.float32)

    def _lay_out(self, rng: np.random.Generator) -> Plan:
        return _two_rooms(self.has_key, rng)

    def move(self, action: Any) -> None:
        down, right = (0.6 * min(max(float(push), -1.0), 1.0) for push in action)
        # One axis at a time, so that it slides along walls, and cuts no corner.
        self._go(down, 0)
        self._go(0, right)

    def script(self) -> tuple[Any, bool]:
        direction, may_enter_gate = super().script()
        return np.array(MOVES[direction], np.float32), may_enter_gate

    def reverse(self, action: Any) -> Any:
        return np.negative(action)


class Lock(Job):
    """Enter ten digits, each one of four, or wait. A wrong digit undoes them all."""

    max_steps = 60

    def __init__(self, new: str, rng: np.random.Generator) -> None:
        super().__init__(new, rng)
        self._code = rng.integers(4, size=10).tolist()
        self.goal = (6, 11)
        self.tiles = np.full((SIZE, SIZE), WALL)
        self.tiles[6, 1:12] = FLOOR
        self.tiles[6, 7], self.tiles[self.goal], self.tiles[5, 1] = GATE, GOAL, LURE

    @property
    def _entered(self) -> int:
        return self.cell[1] - 1

    def begin(self, rng: np.random.Generator) -> None:
        self.place = 6, 1 + (int(rng.integers(4)) if self.new == "start" else 0)

    def move(self, action: Any) -> None:
        if action == self._code[self._entered]:
            self.place = 6, self.cell[1] + 1
        elif action != self.wait:
            # One of the wrong second digits leads to the lure, from which the code begins again too.
            self.place = (5 if self._entered == 1 and action == self._code[1] ^ 1 else 6), 1

    def script(self) -> tuple[Any, bool]:
        return self._code[self._entered], self.tiles[6, self.cell[1] + 1] == GATE


class Car(Job):
    """Swing out of a valley, with the physics of Moore (1990): push left or right, or wait."""

    action_space = spaces.Discrete(3)
    wait = 2
    max_steps = 200

    def __init__(self, new: str, rng: np.random.Generator) -> None:
        super().__init__(new, rng)
        self._start, self._power = rng.uniform(-0.6, -0.4), rng.uniform(0.001, 0.0012)
        self.tiles = np.full((SIZE, SIZE), FLOOR)
        for x in np.linspace(-1.2, 0.5, 100):
            self._put(x, 0)
            self.tiles[self.cell[0] + 1 :, self.cell[1]] = WALL
            self.tiles[: self.cell[0] + 1, self.cell[1]] = FLOOR
        self.goal = self.cell
        self.tiles[self.goal] = GOAL

    def _put(self, x: float, velocity: float) -> None:
        self._x, self._velocity = x, velocity
        self.place = 7 - 3 * math.sin(3 * x), 1 + 9.501 * (x + 1.2) / 1.7  # the last column begins at x = 0.5
        self.gauge = 0.5 + velocity / 0.14

    def is_lured(self, *_: Any) -> bool:
        return self._x < -0.65

    def begin(self, rng: np.random.Generator) -> None:
        self._put(rng.uniform(-0.6, -0.4) if self.new == "start" else self._start, 0)

    def move(self, action: Any) -> None:
        velocity = self._velocity + (-1, 1, 0)[action] * self._power - 0.0025 * math.cos(3 * self._x)
        velocity = min(max(velocity, -0.07), 0.07)
        x = self._x + velocity
        self._put(*((x, velocity) if x > -1.2 else (-1.2, 0)))

    def script(self) -> tuple[Any, bool]:
        return int(self._velocity >= 0), False


JOBS: dict[str, type[Job]] = {"maze": Walk, "key and door": KeyAndDoor, "lock": Lock, "car": Car, "point": Point}
