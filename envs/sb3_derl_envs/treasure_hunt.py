"""Treasure Hunt (Kim et al., 2019)."""

import math
from collections import deque
from functools import cache
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_derl_envs._base import GridEnv, finite_number, whole_number
from sb3_derl_envs.distractions import add_noise

MAX_RESOLUTION = 2_048
_SIZE = 11
_CORNER = 3
_STILL_STEPS = 8
_REWARD = 3.0
_FEWEST_BOXES, _MOST_BOXES, _NOISE = 5, 50, 0.3
_MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1), (0, 0))  # up, down, left, right, stand still
_AGENT_SHADE, _ITEM_SHADE, _TRACE_SHADE = 0, 90, 200

Cell = tuple[int, int]


def _pixels_of(cell: Cell, resolution: int) -> tuple[slice, slice]:
    rows, columns = (slice(i * resolution // _SIZE, (i + 1) * resolution // _SIZE) for i in cell)
    return rows, columns


@cache
def _cover(height: int, width: int, sides: int) -> np.ndarray:
    """The share of each pixel of a cell that a regular polygon covers."""
    fine = 8
    y, x = np.meshgrid(*((np.arange(n * fine) + 0.5) * 2 / (n * fine) - 1 for n in (height, width)), indexing="ij")
    normals = 2 * np.pi * np.arange(sides)[:, None, None] / sides
    inside = (y * np.cos(normals) + x * np.sin(normals) <= np.cos(np.pi / sides)).all(axis=0)
    return inside.reshape(height, fine, width, fine).mean(axis=(1, 3))


def _with_boxes(frame: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Random boxes that each fill a cell, drawn at once: where several fall on one cell, their variances add."""
    boxes = np.bincount(rng.integers(_SIZE**2, size=rng.integers(_FEWEST_BOXES, _MOST_BOXES + 1)), minlength=_SIZE**2)
    widths = np.diff(np.arange(_SIZE + 1) * len(frame) // _SIZE)
    std = _NOISE * np.sqrt(boxes).reshape(_SIZE, _SIZE)
    return add_noise(frame, std.repeat(widths, axis=0).repeat(widths, axis=1), rng)


class TreasureHunt(GridEnv):
    """Collect items on an 11 x 11 map. Each pays 3, and shows only from nearby.

    The agent is a black disc, the item a dark pentagon, and the last three items collected light ones.
    ``info["distracted"]`` says whether this frame has noise, and ``info["distracted_share"]`` is the share of the
    episode's steps so far that led to one.

    The Euclidean distance, the limit of 500 steps and the absence of frame skipping are our reading of the paper.

    :param distraction: when 5 to 50 cells fill with noise. ``"movement"``: once the agent has not moved for
        8 steps. ``"location"``: while it is in the 3 x 3 cells of a corner. ``None``: never.
    :param resolution: the side of the grey image, in pixels.
    :param render_mode: ``"rgb_array"`` or ``None``.
    :param sight: an item shows from less than so many cells away. The paper has 4, and fewer make rewards sparser.
    """

    def __init__(
        self, distraction: str | None = None, resolution: int = 84, render_mode: str | None = None, sight: float = 4
    ) -> None:
        super().__init__(len(_MOVES), render_mode)
        self.distraction = None if distraction is None else str(distraction).lower()
        if self.distraction not in (None, "movement", "location"):
            raise ValueError(f"distraction must be None, 'movement' or 'location', not {distraction!r}")
        self.resolution = whole_number("resolution", resolution, _SIZE, MAX_RESOLUTION)
        self.sight = finite_number("sight", sight, 0)
        self.observation_space = spaces.Box(0, 255, (self.resolution, self.resolution, 1), np.uint8)
        self._traces: deque[Cell] = deque(maxlen=3)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        # Noise has its own stream, so that a seed hides the same items under every onset condition.
        self._noise = np.random.default_rng(self.np_random.integers(2**63))
        self._agent = divmod(int(self.np_random.integers(_SIZE**2)), _SIZE)
        self._hide_item()
        self._traces.clear()
        self._still = self._steps = self._distracted_steps = 0
        return self._observe()

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        move = _MOVES[self._checked(action)]
        row, column = (min(max(at + by, 0), _SIZE - 1) for at, by in zip(self._agent, move, strict=True))
        self._still = self._still + 1 if (row, column) == self._agent else 0
        self._agent = (row, column)
        found = self._agent == self._item
        if found:
            self._traces.append(self._item)
            self._hide_item()
        observation, info = self._observe()
        self._steps += 1
        self._distracted_steps += info["distracted"]
        info["distracted_share"] = self._distracted_steps / self._steps
        return observation, _REWARD * found, False, False, info

    def _hide_item(self) -> None:
        anywhere_else = self._agent[0] * _SIZE + self._agent[1] + int(self.np_random.integers(1, _SIZE**2))
        self._item: Cell = divmod(anywhere_else % _SIZE**2, _SIZE)

    def _distracted(self) -> bool:
        if self.distraction == "movement":
            return self._still >= _STILL_STEPS
        return self.distraction == "location" and all(i < _CORNER or i >= _SIZE - _CORNER for i in self._agent)

    def _observe(self) -> tuple[np.ndarray, dict]:
        shapes = [(cell, 5, _TRACE_SHADE) for cell in self._traces]
        if math.dist(self._agent, self._item) < self.sight:
            shapes.append((self._item, 5, _ITEM_SHADE))
        frame = np.full((self.resolution, self.resolution), 255, np.uint8)
        for cell, sides, shade in [*shapes, (self._agent, 32, _AGENT_SHADE)]:
            pixels = frame[_pixels_of(cell, self.resolution)]
            pixels[:] = 255 - (255 - shade) * _cover(*pixels.shape, sides)
        distracted = self._distracted()
        self._frame = (_with_boxes(frame, self._noise) if distracted else frame)[..., None]
        return self._frame, {"distracted": distracted}

    def _draw(self) -> np.ndarray:
        return self._frame.repeat(3, axis=2)
