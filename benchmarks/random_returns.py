"""A random policy's mean return on field tasks: the `random` of the field sweeps.

Usage: python benchmarks/random_returns.py [NAME ...]
"""

import sys

import gymnasium as gym
import numpy as np

from sb3_derl_envs.field import TASKS

EPISODES = {"atari": 10, "bsuite_memory": 20_000}  # by the kind of task; any other gets 200


def episode_return(env: gym.Env, seed: int) -> float:
    env.reset(seed=seed)
    total, done = 0.0, False
    while not done:
        _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
        total, done = total + float(reward), terminated or truncated
    return total


if __name__ == "__main__":
    for name in sys.argv[1:] or TASKS:
        builder = TASKS[name][0]
        scoring = {"for_scoring": True} if builder in ("maze", "variant", "doom") else {}
        with gym.make(f"field/{name}-v0", **scoring) as env:
            env.action_space.seed(0)
            seeds = range(EPISODES.get(builder, 200))
            print(f"{name}: {np.mean([episode_return(env, seed) for seed in seeds]):.4g}", flush=True)
