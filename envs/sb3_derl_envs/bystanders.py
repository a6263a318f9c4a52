"""Things in an observation that never matter to the task."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_derl_envs._base import is_picture, whole_number

KINDS = ("drift", "wanderers", "waves", "constant", "noise")
_PLACES = 12  # on each axis, for a wanderer
_BRIGHTNESS = 80  # the most that bystanders add to a pixel


class Bystanders(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Show values from 0 to 1 that never matter. The task's own random numbers are left alone.

    A vector gets them as more inputs. In a picture, wanderers are sprites and the other kinds are a backdrop.

    :param env: an environment whose observations are vectors, or uint8 pictures with their channels last.
    :param kind: ``"drift"`` moves slowly and at random. ``"wanderers"`` are pairs of coordinates that walk on a grid.
        ``"waves"`` follow a clock. These three go on across episodes. ``"constant"`` is drawn for each episode.
        ``"noise"`` is new random bits at each step where ``is_on`` holds, and otherwise 0.
    :param n_values: how many values there are.
    :param is_on: for noise: takes the action just taken and the observation that followed. By default it always holds.
    :param blend_seed: if given, a vector and its bystanders are mixed by a rotation that is drawn from this seed.
    """

    def __init__(
        self,
        env: gym.Env,
        kind: str = "drift",
        n_values: int = 12,
        is_on: Callable[[Any, np.ndarray], bool] | None = None,
        blend_seed: int | None = None,
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self, kind=kind, n_values=n_values, is_on=is_on, blend_seed=blend_seed, _disable_deepcopy=True
        )
        gym.Wrapper.__init__(self, env)
        if kind not in KINDS:
            raise ValueError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}")
        if is_on is not None and (kind != "noise" or not callable(is_on)):
            raise ValueError("is_on must be a function of the action and the observation, and kind must be 'noise'")
        self._kind, self._is_on = kind, is_on
        self._count = whole_number("n_values", n_values, 1, 1_000)
        if kind == "wanderers" and self._count % 2:
            raise ValueError(f"A wanderer has two coordinates, so n_values must be even, not {n_values}")
        self._is_picture = is_picture(env.observation_space, "Bystanders")
        self._rotation: np.ndarray | None = None
        shape: Any = env.observation_space.shape
        if self._is_picture:
            if blend_seed is not None:
                raise ValueError("blend_seed needs a vector, not a picture")
            # The backdrop is a grid of squares, and each channel of a square shows one of the values.
            side = int(np.ceil(np.sqrt(self._count)))
            row, column, channel = np.indices(shape)
            self._shown = (row * side // shape[0] * side + column * side // shape[1] + channel) % self._count
            self.observation_space = spaces.Box(0, 255, shape, np.uint8)
        else:
            size = shape[0] + self._count
            self.observation_space = spaces.Box(-np.inf, np.inf, (size,), np.float32)
            if blend_seed is not None:
                rng = np.random.default_rng(whole_number("blend_seed", blend_seed, 0, 2**32 - 1))
                self._rotation = np.linalg.qr(rng.standard_normal((size, size)))[0].astype(np.float32)
        self._periods = np.geomspace(23, 997, self._count)
        self._start(np.random.default_rng())

    def _start(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._values = rng.random(self._count)
        self._places = rng.integers(_PLACES, size=self._count)
        self._clock = int(rng.integers(10**6))

    def _advance(self, is_on: bool) -> np.ndarray:
        if self._kind == "drift":
            moved = self._values + 0.02 * self._rng.standard_normal(self._count)
            self._values = 1 - np.abs(1 - np.abs(moved))  # it bounces off 0 and 1
        elif self._kind == "wanderers":
            moves = (3 * self._rng.random(self._count)).astype(int) - 1
            self._places = np.minimum(np.maximum(self._places + moves, 0), _PLACES - 1)
            self._values = self._places / (_PLACES - 1)
        elif self._kind == "waves":
            self._clock += 1
            self._values = 0.5 + 0.5 * np.sin(2 * np.pi * self._clock / self._periods)
        elif self._kind == "noise":
            self._values = self._rng.random(self._count).round() if is_on else np.zeros(self._count)
        return self._values

    def _show(self, observation: np.ndarray, values: np.ndarray) -> np.ndarray:
        if not self._is_picture:
            inputs = np.concatenate([observation, values], dtype=np.float32)
            return inputs if self._rotation is None else self._rotation @ inputs
        if self._kind == "wanderers":
            light = np.zeros_like(observation)
            height, width = (max(side // _PLACES, 1) for side in light.shape[:2])
            for index, (row, column) in enumerate(self._places.reshape(-1, 2).tolist()):
                top, left = row * height, column * width
                light[top : top + height, left : left + width, index % light.shape[2]] = _BRIGHTNESS
        else:
            light = (_BRIGHTNESS * values).astype(np.uint8).take(self._shown)
        return np.minimum(observation, 255 - light) + light  # light is added, so that it hides nothing

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._start(np.random.default_rng([seed, 1, KINDS.index(self._kind)]))
        if self._kind == "constant":
            self._values = self._rng.random(self._count)
        return self._show(observation, self._advance(self._is_on is None)), info

    def step(self, action: Any) -> tuple[np.ndarray, Any, bool, bool, dict]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        values = self._advance(self._is_on is None or self._is_on(action, observation))
        return self._show(observation, values), reward, terminated, truncated, info
