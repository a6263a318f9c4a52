"""Wrappers that vary any task: fewer decisions, or inputs that mean nothing."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_derl_envs._base import whole_number

MAX_REPEAT = MAX_NOISY_INPUTS = 100_000


class ActionRepeat(gym.wrappers.RepeatAction):
    """Take each action several times, or until the episode ends, and sum the rewards.

    :param env: any environment.
    :param num_repeats: how many of its steps make one.
    """

    def __init__(self, env: gym.Env, num_repeats: int = 4) -> None:
        super().__init__(env, whole_number("num_repeats", num_repeats, 1, MAX_REPEAT))


class NoisyInputs(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """Flatten the observation, and add inputs that are drawn anew at every step, uniformly from 0 to 1.

    The task's own random numbers are left alone.

    :param env: an environment whose observations Gymnasium can flatten.
    :param n_inputs: how many to add.
    """

    def __init__(self, env: gym.Env, n_inputs: int = 4) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, n_inputs=n_inputs)
        gym.ObservationWrapper.__init__(self, env)
        self.n_inputs = whole_number("n_inputs", n_inputs, 0, MAX_NOISY_INPUTS)
        flat = spaces.flatten_space(env.observation_space)
        if not isinstance(flat, spaces.Box):
            raise ValueError(f"NoisyInputs needs observations that flatten to an array, not {env.observation_space}")
        low, high = (np.r_[bound, [value] * self.n_inputs] for bound, value in [(flat.low, 0), (flat.high, 1)])
        self.observation_space = spaces.Box(low.astype(np.float32), high.astype(np.float32))
        self._rng = np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        if seed is not None:
            self._rng = np.random.default_rng(seed).spawn(1)[0]
        return super().reset(seed=seed, options=options)

    def observation(self, observation: Any) -> np.ndarray:
        flat: Any = spaces.flatten(self.env.observation_space, observation)
        return np.concatenate([flat, self._rng.random(self.n_inputs)], dtype=np.float32)
