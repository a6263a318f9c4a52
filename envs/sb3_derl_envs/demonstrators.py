"""Policies to record demonstrations with. Each takes an environment and its observation, and gives an action."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def scripted(env: gym.Env, observation: Any) -> Any:
    """For a drawn task, or ``Push``."""
    return env.get_wrapper_attr("scripted_action")()


def random(env: gym.Env, observation: Any) -> Any:
    return env.action_space.sample()


def dawdling(env: gym.Env, observation: Any, pace: float = 0.4) -> Any:
    """As :func:`scripted`, but slower. With Discrete actions it waits at random, which is a drawn task's last one."""
    action, space = scripted(env, observation), env.action_space
    if isinstance(space, spaces.Discrete):
        return action if space.np_random.random() < pace else space.n - 1
    return pace * action


def pick_and_place(env: gym.Env, observation: dict[str, np.ndarray]) -> np.ndarray:
    """For FetchPickAndPlace: come down on the block with open fingers, close them, and carry it to the goal."""
    to_block, opening = observation["observation"][6:9], observation["observation"][9:11].sum()
    if np.linalg.norm(to_block) > 0.02:
        height = min(2 * np.linalg.norm(to_block[:2]), 0.06)  # stay above the block until over it
        move, grip = to_block + np.array([0, 0, height]), 1
    elif opening > 0.052:
        move, grip = to_block, -1
    else:
        move, grip = observation["desired_goal"] - observation["achieved_goal"], -1
    return np.clip([*(10 * move), grip], -1, 1).astype(np.float32)
