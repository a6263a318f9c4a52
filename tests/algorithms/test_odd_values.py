"""One odd value does no lasting harm, an input that jitters does none either, and units still do not matter."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_derl import DeA2C, DeDQN, DePPO, DeSAC, DualValuePPO
from sb3_derl.common.limit import Limit
from sb3_derl.learning.scaling.statistics import InputStatistics
from tests.algorithms.test_interface import quick
from tests.helpers import Noise, vec, weights


class Sign(gym.Env):
    """The right action is the sign of the first input. ``glitch`` is a step, and what is odd in it."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)

    def __init__(self, is_box=False, units=(1, 1), glitch=(None, {})):
        self.action_space = spaces.Box(-1, 1, (1,), np.float32) if is_box else spaces.Discrete(2)
        self.units, self.glitch, self.steps = np.float32(units), glitch, 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe({}), {}

    def observe(self, odd):
        self.state = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.state * self.units + np.float32(odd.get("observation", 0))

    def step(self, action):
        self.time, self.steps = self.time + 1, self.steps + 1
        odd = self.glitch[1] if self.steps == self.glitch[0] else {}
        reward = float((np.ravel(action)[0] > 0) == (self.state[0] > 0))
        return self.observe(odd), odd.get("reward", reward), self.time == 10, False, {}


def accuracy(model, units=(1, 1), second=None):
    states = np.random.default_rng(0).uniform(-1, 1, (400, 2)).astype(np.float32) * np.float32(units)
    if second is not None:
        states[:, 1] = second
    return np.mean((model.predict(states, deterministic=True)[0].ravel() > 0) == (states[:, 0] > 0))


def trained(cls, policy="MlpPolicy", **task):
    small = {"policy_kwargs": {"net_arch": [32]}, "batch_size": 64} if cls in (DeDQN, DeSAC) else {}
    if cls is DualValuePPO:
        small = {"normalize_values": True, "learning_rate": 3e-3}
    model = cls(policy, Sign(cls is DeSAC, **task), seed=100, gamma=0.5, device="cpu", **small)
    return model.learn(2000 if cls is DeSAC else 4000)


@pytest.mark.parametrize("glitch", [(1, {"observation": 1e6}), (1501, {"observation": 99}), (1501, {"reward": -1e9})])
@pytest.mark.parametrize("cls", [DeA2C, DePPO, DeDQN, DeSAC])
def test_one_odd_value_does_no_lasting_harm(cls, glitch):
    model = trained(cls, glitch=glitch)
    network = model._main.network
    assert accuracy(model) > 0.93
    assert network.popart.scale < 3 and network.input_scaling.statistics.scale() == pytest.approx(3**-0.5, rel=0.1)


@pytest.mark.parametrize(("cls", "policy"), [(DePPO, "MlpLstmPolicy"), (DualValuePPO, "MlpPolicy")])
def test_nor_does_it_with_memory_or_two_values(cls, policy):
    assert accuracy(trained(cls, policy, glitch=(1501, {"observation": 999, "reward": 1e9}))) > 0.9


def test_one_odd_frame_leaves_the_mean_picture_as_it_was():
    class Flash(Noise):
        def step(self, action):
            seen, *rest = super().step(action)
            self.steps = getattr(self, "steps", 0) + 1
            return seen * (1e6 if 100 <= self.steps < 107 else 1), *rest

    space = spaces.Box(0, 1, (1, 16, 16), np.float32)
    kwargs = {"policy_kwargs": {"normalize_images": False}, "device": "cpu"}
    branch = quick(DePPO, Flash(space), "CnnPolicy", **kwargs).learn(600).policy.features_extractor.branches[0]
    assert 0.4 < branch.running_mean.mean() < 0.7 and branch.running_moments[2] < 10


@pytest.mark.parametrize("cls", [DePPO, DeDQN])
def test_an_input_that_only_jitters_in_training_may_move_in_use(cls):
    assert accuracy(trained(cls, units=(1, 1e-6)), second=0.01) > 0.93


@pytest.mark.parametrize("units", [(1e-6, 1), (1e-6, 1e-6), (1, 1e6)])
def test_an_input_that_matters_is_learned_in_any_units(units):
    assert accuracy(trained(DePPO, units=units), units) > 0.93


def test_a_far_value_counts_once_it_recurs():
    statistics, rows = InputStatistics(1), np.random.default_rng(0).uniform(-1, 1, (200, 1)).astype(np.float32)
    statistics.add(rows)
    rows[7:12] = 500
    highs = []
    for _ in range(3):
        statistics.add(rows)
        highs.append(round(statistics.high[0]))
    assert highs == [1, 1, 500]


def test_a_limit_follows_what_has_come_on_three_occasions():
    limit, limits = Limit(10, occasion_steps=2), []
    limit.observe(np.zeros(100))
    for value in [0, 900, 900, 0, 2, 2, -3, 0, 800, 0]:
        limit.observe(np.array([value]))
        limits.append(limit.value)
    assert limits == [10, 10, 10, 10, 20, 20, 30, 30, 8000, 8000]


@pytest.mark.parametrize("cls", [DePPO, DeSAC])
def test_learning_goes_on_while_torchs_gradients_are_off_or_is_refused(cls):
    usual = weights(quick(cls, vec(Noise), device="cpu").learn(100).policy)
    model = quick(cls, vec(Noise), device="cpu")
    with th.no_grad():
        assert weights(model.learn(100).policy).equal(usual)
    with th.inference_mode(), pytest.raises(ValueError, match="inference_mode"):
        model.learn(100)
