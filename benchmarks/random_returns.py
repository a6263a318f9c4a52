"""A random policy's mean return on each field task: the `random` of the two field sweeps."""

import gymnasium as gym
import numpy as np

from sb3_derl_envs.field import TASKS

EPISODES = 200


def episode_return(env: gym.Env, seed: int) -> float:
    env.reset(seed=seed)
    total, done = 0.0, False
    while not done:
        _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
        total, done = total + float(reward), terminated or truncated
    return total


if __name__ == "__main__":
    for name in TASKS:
        with gym.make(f"field/{name}-v0") as env:
            env.action_space.seed(0)
            print(f"{name}: {np.mean([episode_return(env, seed) for seed in range(EPISODES)]):.4g}", flush=True)
