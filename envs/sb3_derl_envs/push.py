"""A disc that pushes a puck to a goal, with Gymnasium-Robotics' goal interface."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_derl_envs._base import finite_number

_SPEED = 0.1  # along each axis, in a step
_CONTACT = 0.2  # the two radii together
_TOLERANCE = 0.1
_SUBSTEPS = 2
_WALL = 2.0


class Push(gym.Env[Any, np.ndarray]):
    """An action is the disc's velocity. A step pays 0 while the puck is within 0.1 of its goal, and otherwise -1.

    The puck starts within 0.2 of the centre along each axis, and the goal lies 0.2 to 0.5 from it. Nothing but a time
    limit ends an episode.

    :param distance: how far from the puck the disc starts. They touch at 0.2.
    :param render_mode: ``"rgb_array"`` or ``None``.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, distance: float = 0.3, render_mode: str | None = None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode must be None or 'rgb_array', not {render_mode!r}")
        self.render_mode = render_mode
        self._distance = finite_number("distance", distance, _CONTACT, 1.5)
        sizes = {"observation": 4, "achieved_goal": 2, "desired_goal": 2}
        self.observation_space = spaces.Dict({key: spaces.Box(-5, 5, (size,)) for key, size in sizes.items()})
        self.action_space = spaces.Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        # Places are complex numbers.
        uniform = self.np_random.uniform
        self._puck = complex(*uniform(-0.2, 0.2, 2))
        self._disc = self._puck + self._distance * np.exp(2j * np.pi * uniform())
        self._goal = self._puck + uniform(0.2, 0.5) * np.exp(2j * np.pi * uniform())
        return self._observation(), {}

    def step(self, action: np.ndarray) -> tuple[dict, float, bool, bool, dict]:
        move = complex(*np.clip(action, -1, 1)) * _SPEED / _SUBSTEPS
        for _ in range(_SUBSTEPS):
            self._disc = complex(*(min(max(x, -_WALL), _WALL) for x in _pair(self._disc + move)))
            if abs(offset := self._puck - self._disc) < _CONTACT:
                self._puck = self._disc + _CONTACT * offset / abs(offset)
        observation = self._observation()
        reward = float(self.compute_reward(observation["achieved_goal"], observation["desired_goal"], {}))
        return observation, reward, False, False, {"is_success": reward == 0}

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> np.ndarray:
        """For one pair of goals, or for a batch."""
        return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) <= _TOLERANCE) - 1.0

    def scripted_action(self) -> np.ndarray:
        """Go round the puck to the side that faces away from the goal, and push."""
        way = self._goal - self._puck
        if abs(way) < _TOLERANCE / 2:
            return np.zeros(2, np.float32)
        behind = -way / abs(way)
        angle = float(np.angle((self._disc - self._puck) / behind))
        # The better they line up, the further the disc presses in.
        radius = _CONTACT + min(0.2 * abs(angle) - min(abs(way), 0.08), 0.04)
        move = (self._puck + radius * behind * np.exp(1j * (angle - np.clip(angle, -0.5, 0.5))) - self._disc) / _SPEED
        return np.array(_pair(move / max(abs(move.real), abs(move.imag), 1)), np.float32)

    def render(self) -> Any:
        """The goal is green, the puck blue and the disc red."""
        if self.render_mode is None:
            return None
        axis = np.linspace(-_WALL, _WALL, 400)
        picture = np.zeros((400, 400, 3), np.uint8)
        for channel, place in enumerate([self._disc, self._goal, self._puck]):
            picture[np.abs(axis - 1j * axis[:, None] - place) <= _CONTACT / 2, channel] = 255
        return picture

    def _observation(self) -> dict[str, np.ndarray]:
        return {
            "observation": np.array([*_pair(self._disc), *_pair(self._puck - self._disc)], np.float32),
            "achieved_goal": np.array(_pair(self._puck), np.float32),
            "desired_goal": np.array(_pair(self._goal), np.float32),
        }


def _pair(place: complex) -> tuple[float, float]:
    return place.real, place.imag
