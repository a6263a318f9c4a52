"""The field benchmark: tasks that are each built from their own package, which is imported only then."""

import os
from collections.abc import Callable
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_derl_envs.distractions import Distract
from sb3_derl_envs.maze import Maze
from sb3_derl_envs.minigrid_view import MiniGridOneHot
from sb3_derl_envs.wrappers import ActionRepeat, Coin, NoisyInputs, NoisyRewards, RescaleInputs, RescaleRewards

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
    # Dense
    "InvertedDoublePendulum": ("robot", {"task": "InvertedDoublePendulum-v5"}),
    "Hopper": ("robot", {"task": "Hopper-v5"}),
    "SpaceInvaders": ("min_atar", {"game": "space_invaders"}),
    # Goals
    "BitFlipping": ("goal_task", {"task": "BitFlipping-v0"}),
    "Push": ("goal_task", {"task": "Push-v0"}),
    "FarPush": ("goal_task", {"task": "Push-v0", "distance": 1.0}),
    "FetchReach": ("fetch", {"task": "FetchReach-v4"}),
    "FetchPickAndPlace": ("fetch", {"task": "FetchPickAndPlace-v4"}),
    # Drawn tasks with a cost for each step
    "CostlyMaze": ("classic", {"task": "field/Drawn-v0", "task_seed": 102}),
    "CostlyPoint": ("classic", {"task": "field/Drawn-v0", "task_seed": 444}),
    # Variants
    "Maze": ("maze", {}),
    "MazeRandomActions": ("maze", {"random_action_prob": 0.2}),
    "MazeStarts": ("maze", {"n_starts": 8}),
    "MazeSensor": ("maze", {"observation": "sensor", "observation_noise": 0.1}),
    "MazeCoin": ("maze", {"coin": 0.05}),
    "MazeDoor": ("maze", {"door": 0.1}),
    "MazeNoisyRewards": ("maze", {"reward_noise": 0.01}),
    "MazeRandomActionsCoin": ("maze", {"random_action_prob": 0.2, "coin": 0.05}),
    "MazeWallCost": ("maze", {"wall_cost": 0.02}),
    "MazeTelevision": ("maze", {"television": 16}),
    "MountainCarCoin": ("variant", {"base": "MountainCar", "coin": 5.0}),
    "MountainCarLargeRewards": ("variant", {"base": "MountainCar", "reward_scale": 1000.0}),
    "MountainCarLargeInputs": ("variant", {"base": "MountainCar", "input_scale": 1000.0, "input_shift": 500.0}),
    "FrozenLakeCoin": ("variant", {"base": "FrozenLake", "coin": 0.05}),
    "FrozenLakeSmallRewards": ("variant", {"base": "FrozenLake", "reward_scale": 0.001}),
    "NoisyDeepSeaShiftedRewards": ("variant", {"base": "NoisyDeepSea", "reward_shift": 1.0}),
    "MultiRoomNoisyRewards": ("variant", {"base": "MultiRoom", "reward_noise": 0.01}),
    "FarMazeCoin": ("variant", {"base": "FarMaze", "coin": 0.05}),
    "MountainCarContinuousSmallRewards": ("variant", {"base": "MountainCarContinuous", "reward_scale": 0.001}),
    "MountainCarContinuousNoisyRewards": ("variant", {"base": "MountainCarContinuous", "reward_noise": 0.1}),
    # Memory
    "CartPoleNoVelocity": ("hidden_inputs", {"task": "CartPole-v1", "hidden": (1, 3)}),
    "MountainCarContinuousNoVelocity": ("hidden_inputs", {"task": "MountainCarContinuous-v0", "hidden": (1,)}),
    "MemoryLength": ("bsuite_memory", {"memory_length": 10}),
    "MiniGridMemory": ("grid_walk", {"task": "MiniGrid-MemoryS9-v0"}),
    "RepeatPrevious": ("pop_gym", {"task": "popgym-RepeatPreviousEasy-v0"}),
    "MazeWindow": ("maze", {"observation": "window"}),
    # Pixels
    "MazePicture": ("maze", {"observation": "picture"}),
    "MazeNoisyPicture": ("maze", {"observation": "picture", "observation_noise": 12.0}),
    "MazeRandomBoxes": ("maze", {"observation": "picture", "distraction": "random_boxes"}),
    "MazePixelNoise": ("maze", {"observation": "picture", "distraction": "pixel_noise"}),
    "MazeNoisyBackground": ("maze", {"observation": "picture", "distraction": "noisy_background"}),
    "MultiRoomPixels": ("grid_pixels", {"task": "MiniGrid-MultiRoom-N4-S5-v0"}),
    "MyWayHome": ("doom", {"task": "VizdoomMyWayHome-v1"}),
    "AtariFreeway": ("atari", {"task": "FreewayNoFrameskip-v4"}),
    "Montezuma": ("atari", {"task": "MontezumaRevengeNoFrameskip-v4"}),
}
#: Where each task's coin lies: a few random steps from the start.
_COINS: dict[str, Callable[[Any], bool]] = {
    "MountainCar": lambda observation: observation[0] < -0.65,
    "FrozenLake": lambda observation: observation == 16,  # two rows down
    "FarMaze": lambda observation: bool((observation["achieved_goal"] < (-2, 2)).all()),  # the corner one cell down
}


def _needed(module: str, extra: str = "field") -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise gym.error.DependencyNotInstalled(
            f"This task needs {error.name}. Install sb3-derl with its `{extra}` extra: pip install '.[{extra}]'"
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


def robot(task: str, **kwargs: Any) -> gym.Env:
    _without_a_screen(kwargs)
    _needed("mujoco")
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


def goal_task(task: str, for_scoring: bool = False, **kwargs: Any) -> gym.Env:
    """With ``for_scoring``, an episode's return is 1 if it ends at the goal, and otherwise 0."""
    env = classic(task, **kwargs)
    return _PaysForSuccess(env) if for_scoring else env


def fetch(task: str, **kwargs: Any) -> gym.Env:
    _without_a_screen(kwargs)
    mujoco, helpers = _needed("mujoco"), _needed("gymnasium_robotics.utils.mujoco_utils")
    # Gymnasium-Robotics 1.4 compares joint types with NumPy's integers, which MuJoCo 4's never equal.
    joints = SimpleNamespace(**{name: int(value) for name, value in mujoco.mjtJoint.__members__.items()})
    helpers.mujoco = SimpleNamespace(**{**vars(mujoco), "mjtJoint": joints})
    return goal_task(task, **kwargs)


def dm_control(domain: str, task: str, **kwargs: Any) -> gym.Env:
    _without_a_screen(kwargs)
    physics = _needed("dm_control.suite").load(domain, task)
    env = _needed("shimmy.dm_control_compatibility").DmControlCompatibilityV0(physics, **kwargs)
    return gym.wrappers.FlattenObservation(ActionRepeat(env))


def bsuite_swingup(render_mode: str | None = None, **kwargs: Any) -> gym.Env:
    return _Bsuite(_needed("bsuite.experiments.cartpole_swingup.cartpole_swingup").CartpoleSwingup, kwargs)


def maze(for_scoring: bool = False, distraction: str | None = None, **kwargs: Any) -> gym.Env:
    """With ``for_scoring``, an episode's return is 1 if it reaches the goal, and otherwise 0.

    A ``distraction`` alters a tenth of the pictures, as in Kim et al. (2019).
    """
    env: gym.Env = Maze(**kwargs)
    if distraction:
        env = Distract(env, distraction)
    return _PaysForSuccess(env) if for_scoring else env


def variant(
    base: str,
    coin: float = 0.0,
    reward_noise: float = 0.0,
    reward_scale: float = 1.0,
    reward_shift: float = 0.0,
    input_scale: float = 1.0,
    input_shift: float = 0.0,
    for_scoring: bool = False,
    **kwargs: Any,
) -> gym.Env:
    """Another field task, changed by wrappers. With ``for_scoring``, its rewards are left as they were."""
    env = gym.make(f"field/{base}-v0", **kwargs)
    if not for_scoring:
        if coin:
            env = Coin(env, _COINS[base], coin)
        if reward_noise:
            env = NoisyRewards(env, reward_noise)
        if (reward_scale, reward_shift) != (1, 0):
            env = RescaleRewards(env, reward_scale, reward_shift)
    if (input_scale, input_shift) != (1, 0):
        env = RescaleInputs(env, input_scale, input_shift)
    return env


def hidden_inputs(task: str, hidden: tuple[int, ...], **kwargs: Any) -> gym.Env:
    """These inputs are always 0, as in rl-zoo's ``NoVel`` tasks."""
    env = classic(task, **kwargs)
    is_shown = np.ones(spaces.flatdim(env.observation_space), np.float32)
    is_shown[list(hidden)] = 0
    return gym.wrappers.TransformObservation(env, is_shown.__mul__, env.observation_space)


def bsuite_memory(render_mode: str | None = None, **kwargs: Any) -> gym.Env:
    return _Bsuite(_needed("bsuite.environments.memory_chain").MemoryChain, kwargs)


def grid_walk(task: str, **kwargs: Any) -> gym.Env:
    """A MiniGrid task with its first three actions alone: left, right and forward."""
    return gym.wrappers.TransformAction(grid_world(task, **kwargs), int, spaces.Discrete(3))


def pop_gym(task: str, render_mode: str | None = None, **kwargs: Any) -> gym.Env:
    _needed("popgym")
    return classic(task, **kwargs)


def grid_pixels(task: str, **kwargs: Any) -> gym.Env:
    """The agent's own view, as 56 x 56 pixels in RGB."""
    wrappers = _needed("minigrid.wrappers")
    return wrappers.ImgObsWrapper(wrappers.RGBImgPartialObsWrapper(classic(task, **kwargs)))


def doom(task: str, for_scoring: bool = False, **kwargs: Any) -> gym.Env:
    """Four grey frames of 42 x 42 pixels, with each action taken four times (Pathak et al., 2017)."""
    _needed("vizdoom.gymnasium_wrapper", "doom")
    vizdoom = _needed("vizdoom", "doom")
    screen = {"screen_resolution": vizdoom.ScreenResolution.RES_160X120, "screen_format": vizdoom.ScreenFormat.GRAY8}
    # The game would otherwise write its settings into the current folder.
    env = classic(task, frame_skip=4, doom_config_path=os.devnull, **screen, **kwargs)
    env = gym.wrappers.FrameStackObservation(_DoomScreen(env), 4)
    return _PaysForSuccess(env) if for_scoring else env


def atari(task: str, **kwargs: Any) -> gym.Env:
    """Four grey frames of 84 x 84 pixels, with each action taken four times (Mnih et al., 2015)."""
    _needed("ale_py", "atari")
    _needed("cv2", "atari")
    return gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(classic(task, **kwargs)), 4)


class _PaysForSuccess(gym.Wrapper, gym.utils.RecordConstructorArgs):
    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        observation, _, terminated, truncated, info = self.env.step(action)
        return observation, float(info["is_success"] and (terminated or truncated)), terminated, truncated, info


class _DoomScreen(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """Shrinks the screen. ViZDoom reports its time limit as a termination too, which this undoes."""

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.ObservationWrapper.__init__(self, env)
        self._cv2 = _needed("cv2", "doom")
        self.observation_space = spaces.Box(0, 255, (42, 42), np.uint8)

    def observation(self, observation: dict[str, np.ndarray]) -> np.ndarray:
        return self._cv2.resize(observation["screen"], (42, 42), interpolation=self._cv2.INTER_AREA)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        screen, reward, terminated, truncated, info = super().step(int(action))
        return screen, float(reward), terminated and not truncated, truncated, {**info, "is_success": float(reward) > 0}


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
        self.observation_space = spaces.Box(-np.inf, np.inf, (self._task.observation_spec().shape[-1],), np.float32)
        self.action_space = spaces.Discrete(self._task.action_spec().num_values)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        if seed is not None:
            self._task = self._cls(seed=int(self.np_random.integers(2**32)), **self._kwargs)
        return self._task.reset().observation.ravel(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        step = self._task.step(int(action))
        return step.observation.ravel(), float(step.reward), step.last(), False, {}
