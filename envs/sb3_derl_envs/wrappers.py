"""Wrappers that vary any task: fewer decisions, a decoy, noise, or other units."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_derl_envs._base import finite_number, whole_number

MAX_REPEAT = MAX_NOISY_INPUTS = 100_000


class ActionRepeat(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Take each action several times, or until the episode ends, and sum the rewards.

    :param env: any environment.
    :param num_repeats: how many of its steps make one.
    """

    def __init__(self, env: gym.Env, num_repeats: int = 4) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, num_repeats=num_repeats)
        gym.Wrapper.__init__(self, env)
        self.num_repeats = whole_number("num_repeats", num_repeats, 1, MAX_REPEAT)

    # Gymnasium has a `RepeatAction`, but not in the older releases that we support.
    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        rewards: list[float] = []
        has_ended = False
        while len(rewards) < self.num_repeats and not has_ended:
            observation, reward, terminated, truncated, info = self.env.step(action)
            rewards.append(float(reward))
            has_ended = terminated or truncated
        return observation, sum(rewards), terminated, truncated, info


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


class Coin(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Add a small reward, once an episode. Near the start, it tempts an agent to stop exploring.

    :param env: any environment.
    :param is_found: takes an observation, and says whether the coin is there.
    :param reward: what the coin pays.
    :param ends_episode: whether taking it ends the episode, which makes it a decoy.
    """

    def __init__(
        self, env: gym.Env, is_found: Callable[[Any], bool], reward: float = 0.05, ends_episode: bool = False
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(
            self, is_found=is_found, reward=reward, ends_episode=ends_episode, _disable_deepcopy=True
        )
        gym.Wrapper.__init__(self, env)
        if not callable(is_found):
            raise ValueError(f"is_found must be a function of the observation, not {is_found!r}")
        self._is_found = is_found
        self._reward = finite_number("reward", reward)
        self._ends_episode = ends_episode
        self._is_taken = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        self._is_taken = False
        return super().reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        total = float(reward)
        if not self._is_taken and self._is_found(observation):
            self._is_taken = True
            total += self._reward
            terminated = terminated or self._ends_episode
        return observation, total, terminated, truncated, info


class NoisyRewards(gym.RewardWrapper, gym.utils.RecordConstructorArgs):
    """Add Gaussian noise to every reward. The task's own random numbers are left alone.

    :param env: any environment.
    :param std: the noise's standard deviation.
    """

    def __init__(self, env: gym.Env, std: float = 0.01) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, std=std)
        gym.RewardWrapper.__init__(self, env)
        self._std = finite_number("std", std, 0)
        self._rng = np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        if seed is not None:
            self._rng = np.random.default_rng(seed).spawn(2)[1]  # the first is that of NoisyInputs
        return super().reset(seed=seed, options=options)

    def reward(self, reward: Any) -> float:
        return float(reward) + self._std * self._rng.standard_normal()


class RescaleRewards(gym.RewardWrapper, gym.utils.RecordConstructorArgs):
    """Pay ``scale * reward + shift``. A shift leaves the task the same only if all its episodes are equally long.

    :param env: any environment.
    :param scale: the factor.
    :param shift: what is added at every step.
    """

    def __init__(self, env: gym.Env, scale: float = 1.0, shift: float = 0.0) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, scale=scale, shift=shift)
        gym.RewardWrapper.__init__(self, env)
        self._scale = finite_number("scale", scale)
        self._shift = finite_number("shift", shift)

    def reward(self, reward: Any) -> float:
        return self._scale * float(reward) + self._shift


class RescaleInputs(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """Show ``scale * observation + shift``, as unbounded floats.

    :param env: an environment with Box observations.
    :param scale: the factor.
    :param shift: what is added to every input.
    """

    def __init__(self, env: gym.Env, scale: float = 1.0, shift: float = 0.0) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, scale=scale, shift=shift)
        gym.ObservationWrapper.__init__(self, env)
        if not isinstance(env.observation_space, spaces.Box):
            raise ValueError(f"RescaleInputs needs Box observations, not {env.observation_space}")
        self._scale = finite_number("scale", scale)
        self._shift = finite_number("shift", shift)
        self.observation_space = spaces.Box(-np.inf, np.inf, env.observation_space.shape, np.float32)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return (self._scale * np.asarray(observation, np.float64) + self._shift).astype(np.float32)
