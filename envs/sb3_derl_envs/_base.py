"""What the environments share: argument checks and drawing."""

import math
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def whole_number(name: str, value: Any, low: int, high: int) -> int:
    """Return ``value`` as an int, or raise if it is not a whole number from ``low`` to ``high``."""
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high or value % 1:
        raise ValueError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}")
    return int(float(value))


def finite_number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """Return ``value`` as a float, or raise if it is not a finite number from ``low`` to ``high``."""
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, not {value!r}")
    if not low <= float(value) <= high:
        raise ValueError(f"{name} must be from {low:g} to {high:g}, not {value!r}")
    return float(value)


def is_picture(space: spaces.Space, wrapper: str) -> bool:
    """Whether observations are pictures. Raise unless they are that or vectors."""
    if isinstance(space, spaces.Box):
        if len(space.shape) == 1:
            return False
        if len(space.shape) == 3 and space.dtype == np.uint8 and space.shape[2] <= min(space.shape[:2]):
            return True
    raise ValueError(f"{wrapper} needs vectors, or uint8 pictures with their channels last, not {space}")


def enlarge(picture: np.ndarray, longest_side: int = 400) -> np.ndarray:
    """Repeat the pixels of a small picture until it is comfortable to look at."""
    scale = max(longest_side // max(picture.shape[:2]), 1)
    return picture.repeat(scale, axis=0).repeat(scale, axis=1)


class GridEnv(gym.Env[np.ndarray, Any]):
    """An environment with a few discrete actions that renders as an RGB array."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012

    def __init__(self, n_actions: int, render_mode: str | None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode must be None or 'rgb_array', not {render_mode!r}")
        self.render_mode = render_mode
        self.action_space = spaces.Discrete(n_actions)
        self._actions = range(n_actions)

    def _checked(self, action: int) -> int:
        index = int(action)
        if index != action or index not in self._actions:
            raise ValueError(f"The action must be one of {list(self._actions)}, not {action!r}")
        return index

    def _draw(self) -> np.ndarray:
        raise NotImplementedError

    def render(self) -> Any:
        return enlarge(self._draw()) if self.render_mode == "rgb_array" else None
