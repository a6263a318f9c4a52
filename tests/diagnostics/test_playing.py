"""`diagnose` steps no environment but one that it is handed, and changes no statistic."""

import ctypes
import pickle
import queue

import gymnasium as gym
import pytest
from gymnasium.envs.classic_control import MountainCarEnv
from stable_baselines3 import A2C
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_derl import DeA2C, ExplorationCallback, VecIntrinsicReward, diagnose
from tests.helpers import Clock, vec


@pytest.mark.parametrize("cls", [A2C, DeA2C])
@pytest.mark.parametrize("held", [lambda: None, queue.Queue, lambda: ctypes.pointer(ctypes.c_int())])
def test_by_itself_it_neither_steps_nor_copies_an_environment(cls, held):
    calls = []

    class Device(gym.Wrapper):
        def step(self, action):
            calls.append("step")
            return self.env.step(action)

        def reset(self, **kwargs):
            calls.append("reset")
            self.held = held()
            return self.env.reset(**kwargs)

        def __getstate__(self):
            calls.append("copy")
            return vars(self)

    model = cls("MlpPolicy", Device(Clock(reward=1.0))).learn(160, ExplorationCallback())
    assert calls.count("step") == model.num_timesteps
    calls.clear()
    finding = diagnose(model).finding
    assert "The mean return went from 3" in finding and "greedy" not in finding and not calls


def with_bonus(env):
    return VecIntrinsicReward(env, "count", intrinsic_coef=5)


@pytest.mark.parametrize(
    "wrappers",
    [
        [VecNormalize],
        [with_bonus],
        [with_bonus, VecNormalize],
        [VecNormalize, with_bonus, lambda env: VecFrameStack(env, 2)],
    ],
)
def test_in_an_environment_that_it_is_handed_it_scores_the_task_and_changes_nothing(wrappers):
    layers = [vec(Clock, reward=7.0)]
    for wrap in wrappers:
        layers.append(wrap(layers[-1]))
    model = A2C("MlpPolicy", layers[-1]).learn(160, ExplorationCallback())

    def statistics():
        names = ("obs_rms", "ret_rms", "training", "norm_reward", "num_timesteps")
        states = [layer.shaper.state_dict() for layer in layers if "shaper" in vars(layer)]
        return pickle.dumps([states, [vars(layer).get(name) for layer in layers for name in names]])

    before = statistics()
    assert "The greedy policy scores 21." in diagnose(model, layers[-1]).finding
    assert statistics() == before


@pytest.mark.parametrize("wrap", [lambda env: env, VecNormalize])
def test_the_policy_sees_observations_as_it_did_in_training(wrap):
    env, seen = VecNormalize(vec(Clock)), set()
    model = A2C("MlpPolicy", env).learn(160, ExplorationCallback())
    predict = model.predict
    model.predict = lambda rows, *args, **kwargs: seen.update(rows.ravel()) or predict(rows, *args, **kwargs)
    diagnose(model, wrap(vec(Clock)))
    assert sorted(seen) == pytest.approx([-(1.5**0.5), 0, 1.5**0.5], abs=0.05)


def test_an_environment_may_be_given_by_its_id_and_is_then_closed(monkeypatch):
    closed = []
    monkeypatch.setattr(MountainCarEnv, "close", lambda env: closed.append(env))
    model = A2C("MlpPolicy", "MountainCar-v0").learn(200, ExplorationCallback())
    assert "The greedy policy scores -200." in diagnose(model, "MountainCar-v0").finding
    assert len(closed) == 1
