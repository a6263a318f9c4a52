"""Each verdict, on a run built to have that cause."""

import gymnasium as gym
import pytest
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_vec_env

from sb3_derl import DeA2C, ExplorationCallback, IntrinsicRewardCallback, diagnose
from sb3_derl_envs import NoisyInputs
from tests.helpers import python


def sea(size, noisy_inputs=0):
    def make():
        env = gym.make("DeepSea-v0", size=size)
        return NoisyInputs(env, noisy_inputs) if noisy_inputs else env

    return make_vec_env(make, 4, seed=0)


def stock(env, steps, *bonus, **kwargs):
    callbacks = [IntrinsicRewardCallback(*bonus)] if bonus else []
    model = A2C("MlpPolicy", env, seed=0, n_steps=16, device="cpu", **{"learning_rate": 3e-3, **kwargs})
    return model.learn(steps, [*callbacks, ExplorationCallback()])


def test_a_reward_never_found_and_following_the_advice():
    before = diagnose(stock(sea(16), 8000))
    assert before.verdict == "never_found" and "none of 500 episodes" in before.finding
    assert "Change A2C( to DeA2C(" in str(before)
    after = diagnose(DeA2C("MlpPolicy", sea(16), seed=0, device="cpu").learn(45_000))
    assert after.verdict == "healthy"


def test_found_but_not_learned():
    found = diagnose(stock(sea(4), 4000, learning_rate=1e-7))
    assert found.verdict == "not_learned" and "Raise learning_rate" in found.advice


def test_healthy_and_then_lost():
    model = stock(sea(3), 6000)
    assert diagnose(model).verdict == "healthy"
    model.ent_coef = 10
    assert diagnose(model.learn(6000, ExplorationCallback(), reset_num_timesteps=False)).verdict == "lost"


def test_a_bonus_that_does_not_fade():
    found = diagnose(stock(sea(16, noisy_inputs=2), 6000, "count", {"bins": 1000}, 0.1))
    assert found.verdict == "bonus_does_not_fade" and "Nothing predicts inputs 256, 257" in found.finding


def test_a_bonus_that_died():
    assert diagnose(stock(sea(20), 4000, "count", {"increment": 1e6}, 0.1)).verdict == "bonus_died"


def test_a_bonus_that_drowns_the_reward():
    found = diagnose(stock(sea(4), 4000, "count", None, 100))
    assert found.verdict == "bonus_drowns_reward" and 'intrinsic_coef="auto"' in found.advice


def test_a_run_that_nobody_watched():
    assert "ExplorationCallback" in diagnose(A2C("MlpPolicy", sea(3)).learn(20)).advice


@pytest.mark.parametrize("cls", [A2C, DeA2C])
def test_a_loaded_model_says_the_same(cls, tmp_path):
    model = cls("MlpPolicy", sea(4), seed=0).learn(640, ExplorationCallback())
    model.save(tmp_path / "model")
    assert diagnose(cls.load(tmp_path / "model")) == diagnose(model) and diagnose(model).verdict != "unknown"
    if cls is A2C:
        code = "import sys, stable_baselines3 as s; s.A2C.load(sys.argv[1]); print('sb3_derl' in sys.modules)"
        assert python(code, tmp_path / "model").strip() == "False"
