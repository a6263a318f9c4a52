"""Short runs whose truth is known from how they are made, on which to try `diagnose`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.env_util import make_vec_env

from sb3_derl import DeA2C, DeDQN, DePPO, ExplorationCallback
from sb3_derl_envs import RescaleRewards


class Corridor(gym.Env):
    """One action of three leads on, and the others back. Each step pays `step`, and the far end pays `goal`.

    With a `door`, leaving by the near end pays that and ends the episode. Without `stops`, the goal does not end it.
    """

    action_space = spaces.Discrete(3)

    def __init__(self, length, step=0.0, goal=1.0, door=None, tells=False, stops=True, limit=40):
        self.observation_space = spaces.Discrete(length + 1)
        self.length, self.step_reward, self.goal, self.door = length, step, goal, door
        self.tells, self.stops, self.limit = tells, stops, limit

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = 2, 0
        return self.place, {}

    def step(self, action):
        self.time += 1
        self.place = int(np.clip(self.place + (1 if action == self.place % 3 else -1), 0, self.length))
        is_there = self.place == self.length
        leaves = self.place == 0 and self.door is not None
        reward = self.goal if is_there else self.door if leaves else self.step_reward
        info = {"is_success": is_there} if self.tells else {}
        return self.place, reward, leaves or (is_there and self.stops), self.time == self.limit, info


class Matching(gym.Env):
    """Naming the state pays `right`, and any other action `wrong`. With no `limit` it never ends."""

    def __init__(self, right=2.0, wrong=1.0, size=4, limit=20):
        self.observation_space = self.action_space = spaces.Discrete(size)
        self.right, self.wrong, self.size, self.limit = right, wrong, size, limit

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.time = 0
        return self.state, {}

    def step(self, action):
        reward = self.right if action == self.state else self.wrong
        self.state, self.time = int(self.np_random.integers(self.size)), self.time + 1
        return self.state, reward, False, self.time == self.limit, {}


class TMaze(gym.Env):
    """The first observation says which way to turn at the far end. Action 0 walks on, and 1 and 2 turn."""

    action_space = spaces.Discrete(3)

    def __init__(self, length=3, right=1.0, wrong=0.0, tells=False):
        self.observation_space = spaces.Discrete(length + 2)
        self.length, self.right, self.wrong, self.tells = length, right, wrong, tells

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.place, self.time = int(self.np_random.integers(2)), 0, 0
        return self.cue, {}

    def step(self, action):
        self.time += 1
        turns = self.place == self.length and action > 0
        self.place = min(self.place + (action == 0 or self.place == 0), self.length)
        is_right = bool(turns and action - 1 == self.cue)
        reward = self.right if is_right else self.wrong if turns else 0.0
        return int(self.place) + 1, reward, bool(turns), self.time == 20, {"is_success": is_right} if self.tells else {}


@dataclass(frozen=True)
class Run:
    """`then` are settings for as many steps again."""

    truth: str
    algorithm: type
    task: Callable[[], gym.Env]
    steps: int
    settings: dict[str, Any] = field(default_factory=dict)
    then: dict[str, Any] = field(default_factory=dict)

    def train(self, seed: int, algorithm: type | None = None, policy: str = "MlpPolicy", **changes: Any) -> Any:
        algorithm = algorithm or self.algorithm
        settings = {**QUICK.get(algorithm, {}), **(self.settings if algorithm is self.algorithm else {}), **changes}
        model = algorithm(policy, make_vec_env(self.task, 4, seed=seed), seed=seed, device="cpu", **settings)
        model.learn(self.steps, ExplorationCallback())
        for name, value in self.then.items():
            setattr(model, name, value)
        return model.learn(self.steps, ExplorationCallback(), reset_num_timesteps=False) if self.then else model


def task(source: Any, *arguments: Any, **settings: Any) -> Callable[[], gym.Env]:
    return partial(gym.make, source, **settings) if isinstance(source, str) else partial(source, *arguments, **settings)


def rescaled(inner: Callable[[], gym.Env], scale: float, shift: float = 0.0) -> gym.Env:
    return RescaleRewards(inner(), scale, shift)


QUICK = {
    A2C: {"n_steps": 16, "learning_rate": 3e-3},
    PPO: {"n_steps": 128, "batch_size": 256, "n_epochs": 4, "learning_rate": 3e-3},
    DQN: {"learning_rate": 1e-3, "target_update_interval": 200, "exploration_fraction": 0.5},
}
#: Entropy alone would flatten a policy and leave its greedy actions as they were.
SCRAMBLE = {"ent_coef": 100.0, "lr_schedule": lambda _: 0.1}
#: The verdicts that are right for each truth. A run that needs memory must also be told so.
RIGHT = {
    "solved": {"healthy"},
    "never found": {"never_found", "never_succeeded"},
    "stuck": {"never_found", "never_succeeded", "plateau"},
    "not learning": {"not_learned"},
    "rising": {"improving"},
    "forgot": {"lost"},
    "needs memory": {"plateau"},
}
RUNS = {
    "robot": Run("solved", PPO, task(Corridor, 7, -1.0, 0.0, stops=False), 24_000),
    "robot that tells": Run("solved", DePPO, task(Corridor, 10, -1.0, 0.0, tells=True), 16_000),
    "larger costs": Run("solved", DePPO, task(Corridor, 10, -2.0, -1.0), 16_000),
    "pole that costs": Run("solved", DePPO, task("CartPole-v1", sutton_barto_reward=True), 50_000),
    "pole": Run("solved", DePPO, task("CartPole-v1"), 40_000),
    "sea": Run("solved", DeA2C, task("DeepSea-10-v0"), 16_000),
    "endless": Run("solved", PPO, task(Matching, limit=None), 30_000),
    "costly matching": Run("solved", DQN, task(Matching, -0.001, -0.005), 8_000),
    "prize": Run("solved", DeDQN, task(Corridor, 11, goal=100.0), 20_000),
    "cliff": Run("solved", DePPO, task("field/CliffWalking-v0"), 50_000),
    "goal that tells": Run("solved", A2C, task(Corridor, 6, tells=True), 16_000),
    "past a door": Run("solved", DePPO, task(Corridor, 10, door=0.1), 24_000),
    "deep sea": Run("never found", A2C, task("DeepSea-v0", size=18), 8_000),
    "car": Run("never found", PPO, task("MountainCar-v0"), 12_000),
    "long corridor": Run("never found", DQN, task(Corridor, 30), 8_000),
    "long corridor that tells": Run("never found", PPO, task(Corridor, 30, -1.0, 0.0, tells=True), 8_000),
    "too long for ours": Run("never found", DePPO, task(Corridor, 300, 1.0, 5.0, limit=300), 12_000),
    "shifted sea": Run("never found", PPO, task(rescaled, task("DeepSea-20-v0"), 100, 1), 10_000),
    "maze with a coin": Run("stuck", PPO, task("field/MazeCoin-v0"), 16_000),
    "door": Run("stuck", PPO, task(Corridor, 20, door=0.1), 10_000),
    "door that tells": Run("stuck", A2C, task(Corridor, 20, door=0.1, tells=True), 8_000),
    "door that ends the costs": Run("stuck", A2C, task(Corridor, 20, -1.0, 100.0, door=-1.0), 10_000),
    "maze with a door": Run("stuck", PPO, task("field/MazeDoor-v0"), 16_000),
    "large door": Run("stuck", DQN, task(Corridor, 25, -1.0, 1000.0, door=50.0), 8_000),
    "no rate": Run("not learning", PPO, task(Matching), 8_000, {"learning_rate": 0.0}),
    "tiny rate": Run("not learning", A2C, task("CartPole-v1"), 8_000, {"learning_rate": 1e-8}),
    "no rate for ours": Run("not learning", DePPO, task(Matching, -1.0, -3.0), 8_000, {"learning_rate": 0.0}),
    "all entropy": Run("not learning", A2C, task(Corridor, 6), 8_000, {"ent_coef": 100.0}),
    "no gradient": Run("not learning", PPO, task("CartPole-v1"), 8_000, {"max_grad_norm": 1e-12}),
    "no room to move": Run("not learning", PPO, task(Matching, 0.0, -1.0), 8_000, {"max_grad_norm": 1e-12}),
    "young pole": Run("rising", PPO, task("CartPole-v1"), 12_000, {"learning_rate": 3e-4}),
    "many to match": Run("rising", PPO, task(Matching, size=24), 10_000),
    "many to match, with costs": Run("rising", DePPO, task(Matching, -1.0, -2.0, size=24), 16_000),
    "slow matching": Run("rising", A2C, task(Matching, 500.0, 0.0, size=12), 8_000, {"learning_rate": 1e-3}),
    "young pole of ours": Run("rising", DePPO, task("CartPole-v1"), 8_000, {"learning_rate": 3e-4}),
    "endless, with many": Run("rising", PPO, task(Matching, 0.0, -1.0, size=24, limit=None), 10_000),
    "forgotten sea": Run("forgot", A2C, task("DeepSea-v0", size=4), 8_000, then=SCRAMBLE),
    "forgotten pole": Run("forgot", PPO, task("CartPole-v1"), 12_000, then=SCRAMBLE),
    "forgotten robot": Run("forgot", A2C, task(Corridor, 7, -1.0, 0.0, tells=True), 10_000, then=SCRAMBLE),
    "forgotten matching": Run("forgot", PPO, task(Matching, -1.0, -2.0), 8_000, then=SCRAMBLE),
    "wrecked": Run("forgot", PPO, task(Matching), 8_000, then={"lr_schedule": lambda _: 10.0}),
    "forgotten corridor": Run("forgot", PPO, task(Corridor, 7), 10_000, then=SCRAMBLE),
    "T-maze": Run("needs memory", PPO, task(TMaze), 16_000),
    "T-maze that tells": Run("needs memory", DePPO, task(TMaze, 5, tells=True), 16_000),
    "T-maze with a fine": Run("needs memory", A2C, task(TMaze, 4, 4.0, -1.0), 12_000),
    "bit": Run("needs memory", DePPO, task("field/MemoryLength-v0"), 16_000),
    "pole without speeds": Run("needs memory", PPO, task("field/CartPoleNoVelocity-v0"), 40_000),
    "long T-maze": Run("needs memory", DeA2C, task(TMaze, 8, 10.0), 16_000),
}
#: Every third run played no part in making the rules.
SET_ASIDE = list(RUNS)[2::3]
