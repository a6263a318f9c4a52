"""What the defaults work out from the run itself."""

import copy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import nn

from sb3_derl import DeA2C
from sb3_derl.common.cells import Cells, Survey
from sb3_derl.data.payments import Outcome
from sb3_derl.exploration.correlated_noise import CorrelatedNoise
from sb3_derl.exploration.standings import Standings
from sb3_derl.learning.scaling import InputScaling, ValueScaling, shared_error
from tests.helpers import PLAIN, Clock, Noise, vec


class Charging(Noise):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, -2.0, *rest


def test_scaled_inputs_are_standard_and_the_layer_stays_the_same_function():
    rng, layer = np.random.default_rng(0), nn.Linear(3, 2)
    rows = np.float32([rng.normal(50, 10, 60), rng.normal(0, 1e-3, 60), rng.integers(2, size=60)]).T
    scaling, before = InputScaling(spaces.Box(-np.inf, np.inf, (3,))), layer(th.tensor(rows))
    for half in (rows[:30], rows[30:]):
        scaling.observe(half, 30)
    with scaling.entered([layer]):
        scaled = scaling(rows)
        th.testing.assert_close(layer(th.tensor(scaled)), before, atol=1e-4, rtol=1e-4)
    assert scaled[:, :2].mean(axis=0) == pytest.approx(0, abs=1e-5) and (scaled[:, 2] == rows[:, 2]).all()
    assert scaled[:, :2].std(axis=0) == pytest.approx(1, abs=1e-4) and scaling(rows) is rows
    th.testing.assert_close(layer(th.tensor(rows)), before, atol=1e-4, rtol=1e-4)


def test_value_heads_learn_in_units_of_their_targets():
    scaling, head = ValueScaling(), nn.Linear(2, 1)
    start = copy.deepcopy(head)
    for _ in range(100):
        scaling.observe(np.float32([-60, 70]))
    with scaling.entered([head]) as unit:
        assert unit == 64 and (64 * head(th.ones(2))).equal(start(th.ones(2)))
        head.bias.data += 1
    assert head.bias.item() == pytest.approx(start.bias.item() + 64) and head.weight.equal(start.weight)


def test_the_shared_error_is_a_weighted_mean_that_few_steps_shrink():
    errors = np.float32([[3, 1], [-1, 1]] * 8)
    assert shared_error(errors, None).tolist() == [0.5, 0.5]
    assert shared_error(errors, np.float32([6, 0] * 8)).tolist() == [2.25, 0.75]


@pytest.mark.parametrize(("changes", "bias"), [({}, -1.5 - 0.1 * 0.5), ({"vf_coef": 0}, 0), ({"learning_rate": 0}, 0)])
def test_the_shared_error_goes_to_the_bias_and_only_the_rest_to_the_gradient(changes, bias):
    """Every error is -2. The bias gets 48 / 64 of that, and then a step of 0.1 along the rest."""
    sgd = {"policy_kwargs": {"optimizer_class": th.optim.SGD}, "learning_rate": 0.1, "max_grad_norm": 1e9}
    own = {**PLAIN, "exploiter_share": 1, "normalize_values": True, "n_steps": 48, "gamma": 0, "device": "cpu"}
    model = DeA2C("MlpPolicy", Charging(), **sgd | changes, **own)
    model.policy.value_net.weight.data[:] = 0
    model.learn(48)
    assert model.policy.value_net.bias.item() == pytest.approx(bias)


def surveyed():
    """Input 0 is a slow walk, 1 is uniform noise, 2 is the last action, and 3 is a coin."""
    rng = np.random.default_rng(0)
    actions, walk = rng.integers(2, size=2001), rng.normal(size=2001).cumsum()
    rows = np.float32([walk, rng.random(2001), np.roll(actions, 1), rng.integers(2, size=2001)]).T
    survey = Survey(spaces.Box(-1e6, 1e6, (4,)), rng)
    assert survey.observe(rows[:-1], actions[:-1], rows[1:], 2000)
    return survey, np.ptp(walk[1:])


def test_inputs_that_nothing_predicts_are_noise_and_cells_follow_the_values_seen():
    survey, span = surveyed()
    assert survey.is_noise.tolist() == [False, True, False, True]
    assert survey.widths == pytest.approx([span / 12, 0, 0, 0])
    rows = np.float32([[3, 0.1, 0, 0], [3.0001, 0.9, 0, 1], [3, 0.1, 1, 0], [3 + span / 11, 0.1, 0, 0]])
    keys = Cells(survey, 4, 3)(rows)
    assert (keys == keys[0]).sum(axis=1).tolist() == [4, 4, 0, 0]


def standings(explorer, exploiter):
    both = Standings()
    for returns, exploited in [(explorer, False), (exploiter, True)]:
        for value in returns * 100:
            both.add(Outcome(0, 0, value, 1, value > 0), exploited, True)
        both.add(Outcome(0, 0, 1e9, 1, True), exploited, False)  # a strategy took part
    return both.share_alone, both.pull


def test_the_exploiter_is_left_alone_when_it_earns_and_pulled_when_the_explorer_earns_more():
    assert standings([0, 0], [0, 0]) == (0, 0)
    assert standings([0, 1], [1, 1]) == pytest.approx((0.9, 0), abs=1e-3)
    assert standings([2, 2], [1, 1]) == pytest.approx((0, 0.3))
    assert standings([1, 1], [0, 0]) == pytest.approx((0, 0.3))


@pytest.mark.parametrize(("reward", "least", "most"), [(0.0, 100, 100), (1.0, 10, 30)])
def test_the_explorer_trains_only_as_often_as_it_is_likely_to_act(reward, least, most):
    class PaysLast(Clock):
        def step(self, action):
            seen, _, done, *rest = super().step(action)
            return seen, reward * done, done, *rest

    model = DeA2C("MlpPolicy", vec(PaysLast), n_steps=50, explorer_kwargs={"n_steps": 15}, seed=0).learn(3000)
    assert least <= model.explorer.n_updates <= most


def test_correlated_noise_is_standard_normal_and_starts_anew_with_an_episode():
    noise, rng = CorrelatedNoise(2, 20_000), np.random.default_rng(0)
    first = noise.draw(0.9, rng).copy()
    noise.begin([1])
    second = noise.draw(0.9, rng)
    assert np.concatenate([first, second]).std(axis=1) == pytest.approx(1, abs=0.02)
    assert (first * second).mean(axis=1) == pytest.approx([0.9, 0], abs=0.03)


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ({}, (5e-3, 1e-2)),
        ({"explorer_kwargs": {"learning_rate": 0.1}}, (5e-3, 0.1)),
        ({"explorer_kwargs": {"policy_kwargs": {"net_arch": [512]}}}, (5e-3, 1e-3)),
        ({"explorer_class": "ppo"}, (5e-3, 1e-3)),
        ({"learning_rate": 0.02}, (0.02, 1e-3)),
        ({"policy_kwargs": {"net_arch": [64, 128]}}, (7e-4, 1e-3)),
        ({"policy_kwargs": {"features_extractor_class": FlattenExtractor}}, (7e-4, 1e-3)),
        ({"use_rms_prop": True}, (7e-4, 1e-3)),
    ],
)
def test_only_a_narrow_mlp_gets_the_quick_rates_and_they_are_saved(settings, rates, tmp_path):
    DeA2C("MlpPolicy", "CartPole-v1", **settings).save(tmp_path / "model")
    model = DeA2C.load(tmp_path / "model", make_vec_env("CartPole-v1")).learn(80)
    assert tuple(one.policy.optimizer.param_groups[0]["lr"] for one in (model.exploiter, model.explorer)) == rates


def test_the_first_weights_of_a_wide_one_hot_start_larger():
    space = spaces.Dict([("z", spaces.Discrete(200)), ("b", spaces.Discrete(4)), ("c", spaces.Box(0, 1, (2,)))])
    scaled, plain = (
        DeA2C("MultiInputPolicy", Noise(space), seed=0, scale_inputs=setting).policy.mlp_extractor.policy_net[0].weight
        for setting in ("auto", False)
    )
    th.testing.assert_close(scaled, plain * th.tensor([5.0] * 200 + [1.0] * 6))  # sqrt(200 / 8)
