"""Things that the agent cannot affect, and must heed. What an observation shows holds for the next action."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_derl_envs._base import is_picture

_SIGN = 175  # the brightness of a hazard's mark in a picture


class Hazard(gym.Wrapper):
    """Is in one of a few phases, which a vector shows as more inputs, and a picture as a mark on its edge."""

    def __init__(self, env: gym.Env, n_phases: int, n_safe_phases: int) -> None:
        super().__init__(env)
        self._n_phases, self._n_safe_phases = n_phases, n_safe_phases
        # Phases lie on a circle. The edge of a picture is that circle, pushed out to a square.
        angles = 2 * np.pi * np.arange(n_phases) / n_phases + np.pi / 4
        circle = np.c_[np.sin(angles), np.cos(angles)]
        self._places = 0.5 + 0.5 * circle / np.abs(circle).max(axis=1, keepdims=True)
        self._inputs = self._places.astype(np.float32) if n_phases > 2 else np.array([[0], [1]], np.float32)
        self._is_picture = is_picture(env.observation_space, type(self).__name__)
        shape: Any = env.observation_space.shape
        if self._is_picture:
            self.observation_space = spaces.Box(0, 255, shape, np.uint8)
        else:
            self.observation_space = spaces.Box(-np.inf, np.inf, (shape[0] + len(self._inputs[0]),), np.float32)
        self._rng = np.random.default_rng()
        self._phase = 0

    @property
    def is_active(self) -> bool:
        """Whether it acts on the next step."""
        return self._phase >= self._n_safe_phases

    def paint(self, picture: np.ndarray) -> np.ndarray:
        """A copy of ``picture`` with the mark."""
        size = max(min(picture.shape[:2]) // 13, 1)
        down, across = self._places[self._phase].tolist()
        top, left = round(down * (picture.shape[0] - size)), round(across * (picture.shape[1] - size))
        marked = picture.copy()
        marked[top : top + size, left : left + size] = _SIGN
        return marked

    def _show(self, observation: np.ndarray) -> np.ndarray:
        if self._is_picture:
            return self.paint(observation)
        return np.concatenate([observation, self._inputs[self._phase]], dtype=np.float32)

    def _first_phase(self) -> int:
        return int(self._rng.integers(self._n_phases))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._rng = np.random.default_rng([seed, 2, self._n_phases])
        self._phase = self._first_phase()
        return self._show(observation), info


class Gate(Hazard, gym.utils.RecordConstructorArgs):
    """A place that is unsafe to enter three quarters of the time. Entering it then ends the episode, with no reward.

    :param env: an environment whose observations are vectors, or uint8 pictures with their channels last.
    :param is_inside: takes an observation, and says whether the agent is in the gate.
    :param keeper: a ``"light"`` changes at random, and shows 1 when the gate is unsafe. A ``"guard"`` walks a round
        of 12 posts, shows as two coordinates, and sees the gate from 9 of them.
    """

    def __init__(self, env: gym.Env, is_inside: Callable[[np.ndarray], bool], keeper: str = "light") -> None:
        gym.utils.RecordConstructorArgs.__init__(self, is_inside=is_inside, keeper=keeper, _disable_deepcopy=True)
        if keeper not in ("light", "guard"):
            raise ValueError(f"keeper must be 'light' or 'guard', not {keeper!r}")
        if not callable(is_inside):
            raise ValueError(f"is_inside must be a function of the observation, not {is_inside!r}")
        Hazard.__init__(self, env, *((12, 3) if keeper == "guard" else (2, 1)))
        self._is_inside, self._has_guard = is_inside, keeper == "guard"
        self._was_inside = False

    def _first_phase(self) -> int:
        self._was_inside = False
        return super()._first_phase() if self._has_guard else int(self._rng.random() < 0.75)

    def step(self, action: Any) -> tuple[np.ndarray, Any, bool, bool, dict]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        is_inside = self._is_inside(observation)
        if is_inside and not self._was_inside and self.is_active:
            reward, terminated, info = 0.0, True, {**info, "is_success": False}
        self._was_inside = is_inside
        if self._has_guard:
            self._phase = (self._phase + 1) % self._n_phases
        elif self._rng.random() < (0.2 if self.is_active else 0.6):
            self._phase = 1 - self._phase
        return self._show(observation), reward, terminated, truncated, info


class Wind(Hazard, gym.utils.RecordConstructorArgs):
    """Gusts that blow at half of all steps, at random, and turn the agent's action round. It sees 1 before a gust.

    :param env: an environment whose observations are vectors, or uint8 pictures with their channels last.
    :param reverse: takes an action, and returns its opposite. By default it negates, which suits Box actions.
    """

    def __init__(self, env: gym.Env, reverse: Callable[[Any], Any] | None = None) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, reverse=reverse, _disable_deepcopy=True)
        if not (callable(reverse) or (reverse is None and isinstance(env.action_space, spaces.Box))):
            raise ValueError(f"With {env.action_space}, reverse must be a function of the action, not {reverse!r}")
        Hazard.__init__(self, env, n_phases=2, n_safe_phases=1)
        self._reverse = reverse or np.negative

    def step(self, action: Any) -> tuple[np.ndarray, Any, bool, bool, dict]:
        taken = self._reverse(action) if self.is_active else action
        observation, reward, terminated, truncated, info = self.env.step(taken)
        self._phase = int(self._rng.random() < 0.5)
        return self._show(observation), reward, terminated, truncated, info
