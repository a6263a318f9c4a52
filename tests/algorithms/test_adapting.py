"""What the defaults work out from the run itself."""

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_derl import DeA2C, DePPO
from sb3_derl.exploration.correlated_noise import CorrelatedNoise
from tests.helpers import PLAIN, Clock, Noise, vec


class Charging(Noise):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, -2.0, *rest


@pytest.mark.parametrize(("changes", "value"), [({}, -1.5), ({"vf_coef": 0}, 0), ({"learning_rate": 0}, 0)])
def test_the_error_that_all_states_share_goes_to_the_bias(changes, value):
    """Every error is -2, and the bias gets 48 / 64 of that."""
    sgd = {"policy_kwargs": {"optimizer_class": th.optim.SGD}, "learning_rate": 1e-6}
    own = {**PLAIN, "exploiter_share": 1, "normalize_values": True, "n_steps": 48, "gamma": 0, "device": "cpu"}
    model = DeA2C("MlpPolicy", Charging(), **sgd | changes, **own).learn(48)
    assert model.policy.predict_values(th.zeros(1, 3)).item() == pytest.approx(value, abs=1e-4)


@pytest.mark.parametrize("reward", [0.0, 1.0])
def test_an_on_policy_explorer_trains_on_its_own_steps_alone(reward):
    model = DeA2C("MlpPolicy", vec(Clock, reward=reward), n_steps=50, explorer_kwargs={"n_steps": 15}, seed=0)
    history = model.learn(3000).exploration_state.state_dict()["history"]
    own_steps = history["steps"].sum() - history["own_steps"].sum()
    updates = model.explorer._n_updates // getattr(model.explorer, "n_epochs", 1)
    assert 0 < own_steps < 1500 and own_steps // 30 - 1 <= updates <= own_steps // 30


def test_correlated_noise_is_standard_normal_and_starts_anew_with_an_episode():
    noise, rng = CorrelatedNoise(2, 20_000), np.random.default_rng(0)
    first = noise.draw(0.9, rng).copy()
    noise.begin([1])
    second = noise.draw(0.9, rng)
    assert np.concatenate([first, second]).std(axis=1) == pytest.approx(1, abs=0.02)
    assert (first * second).mean(axis=1) == pytest.approx([0.9, 0], abs=0.03)


@pytest.mark.parametrize(
    ("settings", "rate"),
    [
        ({}, 5e-3),
        ({"learning_rate": 0.02}, 0.02),
        ({"policy_kwargs": {"net_arch": [64, 128]}}, 7e-4),
        ({"policy_kwargs": {"features_extractor_class": FlattenExtractor}}, 7e-4),
        ({"use_rms_prop": True}, 7e-4),
    ],
)
def test_only_a_narrow_mlp_gets_the_quick_rate_and_it_is_saved(settings, rate, tmp_path):
    DeA2C("MlpPolicy", "CartPole-v1", **settings).save(tmp_path / "model")
    assert DeA2C.load(tmp_path / "model", make_vec_env("CartPole-v1")).exploiter.learning_rate == rate


@pytest.mark.parametrize(("rate", "last"), [("auto", [1, 1, 1, 2 / 3, 1 / 3]), (1e-3, [1] * 5)])
def test_only_an_automatic_learning_rate_falls_at_the_end_of_a_run(rate, last):
    rates = []

    class Noting(DePPO):
        def train(self):
            super().train()
            rates.append(self.policy.optimizer.param_groups[0]["lr"])

    Noting("MlpPolicy", Clock(), learning_rate=rate, n_steps=10).learn(100).learn(10, reset_num_timesteps=False)
    assert np.array(rates[-6:]) / 1e-3 == pytest.approx([*last, 1])
