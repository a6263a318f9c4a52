"""Small environments, rewards and data for the tests."""

import copy
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_derl.common.arrays import each
from sb3_derl.data.sampling import Sampler
from sb3_derl.rewards import IntrinsicReward, Transitions

ROOT = Path(__file__).parent.parent
REWARDS = ["count", "hash_count", "icm", "rnd", "ride", "curiosity_bottleneck", "episodic_count", "noveld", "e3b"]
REWARDS += ["re3", "disagreement", "pseudo_counts", "ngu", "adaptive_count"]
#: The explorer alone acts, and nothing is imitated.
PLAIN = {"exploiter_share": 0, "frontier_share": 0, "repeat_prob": 0, "imitation_coef": 0}
PLAIN |= {"scale_inputs": False, "normalize_values": False, "noise_correlation": 0, "exploiter_divergence_coef": 0}

VECTOR = spaces.Box(-1, 1, (3,), np.float32)
OBSERVATION_SPACES = {
    "discrete": spaces.Discrete(5),
    "discrete_start": spaces.Discrete(5, start=-2),
    "multi_discrete": spaces.MultiDiscrete([3, 4], start=[1, 0]),
    "multi_discrete_2d": spaces.MultiDiscrete([[3, 4], [2, 2]]),
    "multi_binary": spaces.MultiBinary(4),
    "scalar": spaces.Box(-1, 1, (), np.float32),
    "float32": VECTOR,
    "float64": spaces.Box(-np.inf, np.inf, (2, 3), np.float64),
    "int32": spaces.Box(-5, 5, (2, 2, 2, 2), np.int32),
    "uint8": spaces.Box(0, 9, (4,), np.uint8),
    "view": spaces.Box(0, 255, (7, 7, 3), np.uint8),
    "channels_first": spaces.Box(0, 255, (4, 36, 36), np.uint8),
    "channels_last": spaces.Box(0, 255, (36, 40, 3), np.uint8),
    "dict": spaces.Dict(image=spaces.Box(0, 255, (8, 8, 1), np.uint8), index=spaces.Discrete(3), vector=VECTOR),
}
ACTION_SPACES = {
    "discrete": spaces.Discrete(3),
    "multi_discrete": spaces.MultiDiscrete([2, 3]),
    "multi_binary": spaces.MultiBinary(3),
    "box1": spaces.Box(-2, 2, (1,), np.float32),
    "box8": spaces.Box(-1, 1, (8,), np.float32),
    "box2x3": spaces.Box(0, 1, (2, 3), np.float32),
}


class Noise(gym.Env):
    """Random observations and rewards in any spaces. Episodes end by turns with a time limit and a termination."""

    def __init__(self, observation_space=VECTOR, action_space=ACTION_SPACES["discrete"], length=7):
        self.observation_space, self.action_space = copy.deepcopy(observation_space), copy.deepcopy(action_space)
        self.length, self.episodes = length, 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.time, self.episodes = 0, self.episodes + 1
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(np.asarray(action, self.action_space.dtype)), action
        self.time += 1
        done, cut = self.time == self.length, self.episodes % 2 == 1
        return self.observation_space.sample(), self.np_random.normal(), done and not cut, done and cut, {}


class Clock(gym.Env):
    """Shows the time since the reset, and pays a fixed reward."""

    observation_space = spaces.Box(0, 100, (1,), np.float32)

    def __init__(self, length=3, reward=0.0, truncate=False, action_space=ACTION_SPACES["discrete"], spoil=None):
        self.length, self.reward, self.truncate, self.spoil = length, reward, truncate, spoil
        self.action_space = action_space

    def reset(self, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        step = {"observation": self.time, "reward": self.reward}
        if self.spoil and self.spoil[0] == self.time:
            step[self.spoil[1]] = self.spoil[2]
        done = self.time == self.length
        return np.float32([step["observation"]]), step["reward"], done and not self.truncate, done and self.truncate, {}


class MaskedClock(Clock):
    def action_masks(self):
        return np.ones(self.action_space.n, bool)


class NextTime(IntrinsicReward):
    """On a Clock: the time that each step arrives at."""

    def compute(self, transitions):
        return transitions.next_observations[..., 0]

    def recompute(self, transitions, kept):
        return self.compute(transitions)


class Borrowing(BaseFeaturesExtractor):
    """Its features come from a network that the caller holds too."""

    def __init__(self, space, network):
        super().__init__(space, 4)
        self.network = network

    def forward(self, observations):
        return self.network(observations)


def vec(cls, n_envs=2, **kwargs):
    return DummyVecEnv([lambda: cls(**kwargs)] * n_envs)


def samples(space, shape, seed):
    space = copy.deepcopy(space)
    space.seed(seed)
    drawn = [space.sample() for _ in range(int(np.prod(shape)))]
    return each(lambda *items: np.array(items).reshape(*shape, *np.shape(items[0])), *drawn)


def random_transitions(observation_space=VECTOR, action_space=ACTION_SPACES["discrete"], shape=(6, 2), seed=0):
    rng = np.random.default_rng(seed)
    ends = rng.random(shape)
    return Transitions(
        samples(observation_space, shape, seed),
        samples(action_space, shape, seed),
        samples(observation_space, shape, seed + 1000),
        rng.normal(size=shape).astype(np.float32),
        ends < 0.1,
        ends > 0.9,
    )


def walk(states, dones=(), actions=None):
    """One environment's transitions along ``states``. ``dones`` lists the steps that end an episode."""
    states = np.asarray(states)[:, None]
    shape = (len(states) - 1, 1)
    terminated = np.isin(np.arange(shape[0]), dones)[:, None]
    actions = np.zeros(shape, int) if actions is None else np.asarray(actions)[:, None]
    return Transitions(states[:-1], actions, states[1:], np.zeros(shape, np.float32), terminated, np.zeros(shape, bool))


def drawn_from(replay, batch_size, n_steps, gamma, seed=0):
    return Sampler(replay, n_steps, gamma, None, False, False).draw(batch_size, np.random.default_rng(seed))


def weights(module):
    return th.cat([parameter.detach().flatten().cpu() for parameter in module.parameters()])


def python(code, *args):
    """Run ``code`` in a new process, and return what it prints."""
    result = subprocess.run([sys.executable, "-c", code, *map(str, args)], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout
