"""Learning, by the return reached."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_derl import DeA2C, DeDQN, DePPO, DualValuePPO
from tests.helpers import PLAIN


class Aim(gym.Env):
    """Match a random target. Ignoring it earns -1/3 a step at best."""

    observation_space = gym.spaces.Box(-1, 1, (1,), np.float32)
    action_space = gym.spaces.Box(-4, 4, (1,), np.float32)  # wide, or clipping would reward a mean that overshoots

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.target = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.target, {}

    def step(self, action):
        return self.target, -float((action - self.target)[0] ** 2), True, False, {}


class Lottery(gym.Env):
    """Five choices between a sure 0.2, and 1 with probability 0.1. The best episodes are all gambles."""

    observation_space, action_space = gym.spaces.Discrete(6), gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        return self.time, float(self.np_random.random() < 0.1) if action else 0.2, self.time == 5, False, {}


def returns(cls, env, steps, n_envs=4, episodes=1, env_kwargs=None, **kwargs):
    model = cls("MlpPolicy", make_vec_env(env, n_envs, env_kwargs=env_kwargs), seed=0, device="cpu", **kwargs)
    eval_env = make_vec_env(env, seed=1, env_kwargs=env_kwargs)
    return evaluate_policy(model.learn(steps), eval_env, episodes, return_episode_rewards=True)[0]


@pytest.mark.parametrize(
    ("cls", "kwargs"), [(DeA2C, {}), (DePPO, {}), (DeA2C, PLAIN), (DePPO, {**PLAIN, "correction": None})]
)
def test_continuous_actions(cls, kwargs):
    assert np.mean(returns(cls, Aim, 10_000, episodes=100, **kwargs)) > -0.05


@pytest.mark.parametrize(("cls", "n_envs"), [(DeA2C, 1), (DeA2C, 4), (DePPO, 4), (DeDQN, 4)])
def test_the_defaults_solve_deep_sea_under_another_mapping(cls, n_envs):
    assert returns(cls, "DeepSea-14-v0", 25_000, n_envs, env_kwargs={"mapping_seed": 7}) == [pytest.approx(0.99)]


@pytest.mark.parametrize("cls", [DeA2C, DePPO])
def test_a_cost_on_every_step_does_not_teach_the_defaults_to_keep_still(cls):
    assert np.median(returns(cls, "Acrobot-v1", 30_000, episodes=5)) > -150


def test_the_defaults_do_not_copy_luck():
    assert returns(DeA2C, Lottery, 30_000, episodes=20) == pytest.approx([1.0] * 20)


def test_dual_value_ppo_solves_deep_sea():
    assert returns(DualValuePPO, "DeepSea-10-v0", 25_000, n_steps=64, learning_rate=1e-3) == [pytest.approx(0.99)]
