"""Gymnasium environments and wrappers for exploration research. Importing this package registers them."""

from functools import partial

import gymnasium as gym

from sb3_derl_envs.bystanders import Bystanders
from sb3_derl_envs.deep_sea import DeepSea
from sb3_derl_envs.distractions import Distract, NoisyBackground, ObjectPatch, PixelNoise, RandomBoxes
from sb3_derl_envs.drawn import Drawn
from sb3_derl_envs.field import TASKS
from sb3_derl_envs.hallway import Hallway
from sb3_derl_envs.hazards import Gate, Wind
from sb3_derl_envs.maze import Maze
from sb3_derl_envs.minigrid_view import MiniGridOneHot
from sb3_derl_envs.noisy_television import NoisyTelevision
from sb3_derl_envs.push import Push
from sb3_derl_envs.treasure_hunt import TreasureHunt
from sb3_derl_envs.wrappers import ActionRepeat, Coin, NoisyInputs, NoisyRewards, RescaleInputs, RescaleRewards

__all__ = [
    "ActionRepeat",
    "Bystanders",
    "Coin",
    "DeepSea",
    "Distract",
    "Drawn",
    "Gate",
    "Hallway",
    "Maze",
    "MiniGridOneHot",
    "NoisyBackground",
    "NoisyInputs",
    "NoisyRewards",
    "NoisyTelevision",
    "ObjectPatch",
    "PixelNoise",
    "Push",
    "RandomBoxes",
    "RescaleInputs",
    "RescaleRewards",
    "TreasureHunt",
    "Wind",
]


def _register() -> None:
    register = partial(gym.register, disable_env_checker=True)  # the tests run Gymnasium's full checker
    register("DeepSea-v0", "sb3_derl_envs:DeepSea")
    for size in (10, 14, 20, 24, 30, 50, 100):
        register(f"DeepSea-{size}-v0", "sb3_derl_envs:DeepSea", kwargs={"size": size})
    register("Hallway-v0", "sb3_derl_envs:Hallway")
    for left in (10, 20, 30):
        for right in (0, left):
            register(f"Hallway-{left}-{right}-v0", "sb3_derl_envs:Hallway", kwargs={"left": left, "right": right})
    bits = {"n_bits": 12, "continuous": True}
    register("BitFlipping-v0", "stable_baselines3.common.envs:BitFlippingEnv", kwargs=bits)
    register("Maze-v0", "sb3_derl_envs:Maze")
    register("NoisyTelevision-v0", "sb3_derl_envs:NoisyTelevision")
    register("Push-v0", "sb3_derl_envs:Push", max_episode_steps=50)
    register("TreasureHunt-v0", "sb3_derl_envs:TreasureHunt", max_episode_steps=500)
    register("field/Drawn-v0", "sb3_derl_envs:Drawn")
    for name, (builder, kwargs) in TASKS.items():
        register(f"field/{name}-v0", f"sb3_derl_envs.field:{builder}", kwargs=kwargs, order_enforce=False)


_register()
