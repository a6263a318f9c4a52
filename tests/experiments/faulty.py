"""Environments that fail once training is under way. Sweeps import this through `gym_packages`."""

import os

import gymnasium as gym

from tests.helpers import Clock


class Crashing(Clock):
    def step(self, action):
        os._exit(9)


gym.register("Spoiled-v0", Clock, kwargs={"spoil": (2, "reward", float("nan"))})
gym.register("Crashing-v0", Crashing)
