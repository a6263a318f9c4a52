"""The field benchmark: seventeen tasks, each built from its own package, which is imported only then."""

import os
from importlib import import_module
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_derl_envs.minigrid_view import MiniGridOneHot
from sb3_derl_envs.wrappers import ActionRepeat, NoisyInputs

#: By name: the function below that builds the task, and its arguments.
TASKS: dict[str, tuple[str, dict[str, Any]]] = {
    "CartPole": ("classic", {"task": "CartPole-v1"}),
    "LunarLander": ("box2d", {"task": "LunarLander-v3"}),
    "Taxi": ("classic", {"task": "Taxi-v4"}),
    "CliffWalking": ("classic", {"task": "CliffWalking-v1", "limit": 200}),
    "MountainCar": ("classic", {"task": "MountainCar-v0"}),
    "FrozenLake": ("classic", {"task": "FrozenLake8x8-v1"}),
    "NoisyDeepSea": ("noisy_deep_sea", {"size": 20, "n_inputs": 4}),
    "Swingup": ("bsuite_swingup", {}),
    "MultiRoom": ("grid_world", {"task": "MiniGrid-MultiRoom-N4-S5-v0"}),
    "KeyCorridor": ("grid_world", {"task": "MiniGrid-KeyCorridorS3R3-v0"}),
    "Freeway": ("min_atar", {"game": "freeway"}),
    "Pendulum": ("classic", {"task": "Pendulum-v1"}),
    "MountainCarContinuous": ("classic", {"task": "MountainCarContinuous-v0"}),
    "UMaze": ("point_maze", {"task": "PointMaze_UMaze-v3"}),
    "FarMaze": ("point_maze", {"task": "PointMaze_Medium-v3", "reset_cell": (1, 1), "goal_cell": (6, 6)}),
    "SparseSwingup": ("dm_control", {"domain": "cartpole", "task": "swingup_sparse"}),
    "BallInCup": ("dm_control", {"domain": "ball_in_cup", "task": "catch"}),
}


def _needed(module: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise gym.error.DependencyNotInstalled(
            f"This task needs {error.name}. Install sb3-derl with its `field` extra: pip install '.[field]'"
        ) from None


def _without_a_screen(kwargs: dict[str, Any]) -> None:
    """MuJoCo looks for a screen when it is imported, even if nothing will be drawn."""
    if not kwargs.get("render_mode") and "DISPLAY" not in os.environ:
        os.environ.setdefault("MUJOCO_GL", "disable")


def classic(task: str, limit: int | None = None, **kwargs: Any) -> gym.Env:
    return gym.make(task, max_episode_steps=limit, disable_env_checker=True, **kwargs)


def box2d(task: str, **kwargs: Any) -> gym.Env:
    _needed("Box2D")
    return classic(task, **kwargs)


def noisy_deep_sea(n_inputs: int, **kwargs: Any) -> gym.Env:
    return NoisyInputs(gym.make("DeepSea-v0", **kwargs), n_inputs)


def grid_world(task: str, **kwargs: Any) -> gym.Env:
    _needed("minigrid")
    return MiniGridOneHot(classic(task, **kwargs))


def min_atar(game: str, **kwargs: Any) -> gym.Env:
    return _needed("minatar.gym").BaseEnv(game, use_minimal_action_set=True, **kwargs)


def point_maze(task: str, reset_cell: Any = None, goal_cell: Any = None, **kwargs: Any) -> gym.Env:
    _needed("gymnasium_robotics")
    env = classic(task, continuing_task=False, **kwargs)
    return ActionRepeat(_ResetWith(env, {"reset_cell": reset_cell, "goal_cell": goal_cell}))


def dm_control(domain: str, task: str, **kwargs: Any) -> gym.Env:
    _without_a_screen(kwargs)
    physics = _needed("dm_control.suite").load(domain, task)
    env = _needed("shimmy.dm_control_compatibility").DmControlCompatibilityV0(physics, **kwargs)
    return gym.wrappers.FlattenObservation(ActionRepeat(env))


def bsuite_swingup(render_mode: str | None = None, **kwargs: Any) -> gym.Env:
    return _Bsuite(_needed("bsuite.experiments.cartpole_swingup.cartpole_swingup").CartpoleSwingup, kwargs)


class _ResetWith(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Give ``reset`` these options, since a VecEnv resets without any."""

    def __init__(self, env: gym.Env, options: dict[str, Any]) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, options=options)
        gym.Wrapper.__init__(self, env)
        self._options = options

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        return self.env.reset(seed=seed, options={**self._options, **(options or {})})


class _Bsuite(gym.Env[np.ndarray, Any]):
    """A bsuite task, whose own adapter is for the old Gym. It takes its seed when built."""

    def __init__(self, cls: Any, kwargs: dict[str, Any]) -> None:
        self._cls, self._kwargs, self._task = cls, kwargs, cls(**kwargs)
        self.observation_space = spaces.Box(-np.inf, np.inf, (self._task.observation.size,), np.float32)
        self.action_space = spaces.Discrete(self._task.action_spec().num_values)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        if seed is not None:
            self._task = self._cls(seed=int(self.np_random.integers(2**32)), **self._kwargs)
        return self._task.reset().observation.ravel(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        step = self._task.step(int(action))
        return step.observation.ravel(), float(step.reward), step.last(), False, {}
