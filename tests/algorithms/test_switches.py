"""Switching a part off switches off just that part, and what is recorded of an action is what acted."""

from collections import Counter

import numpy as np
import pytest
import torch as th
from scipy.stats import norm

from sb3_derl import DeA2C, DePPO
from sb3_derl.data.rollout import join_rollouts
from sb3_derl.diagnostics.watch import Watch
from tests.helpers import ACTION_SPACES, PLAIN, Clock, Noise, vec, weights

STILL = {"learning_rate": 0.0, "explorer_kwargs": {"learning_rate": 0.0}}


def choices(actions="discrete", **settings):
    """Of 4,000 episodes, after the frontier has earned far the most."""
    scheduler = DePPO("MlpPolicy", Noise(action_space=ACTION_SPACES[actions]), **settings)._method.scheduler
    scheduler._yields = {0: 0.1, 1: 1.0, 2: 0.1, 3: 0.1}
    rng = np.random.default_rng(0)
    counts = Counter((role.exploits, role.strategy) for role in (scheduler.choose(rng) for _ in range(4000)))
    return {way: count / 4000 for way, count in counts.items()}


@pytest.mark.parametrize(
    ("settings", "strategy"),
    [({"actions": "box1"}, "frontier"), ({"frontier_share": 0}, "frontier"), ({"repeat_prob": 0}, "extended")],
)
def test_a_strategy_that_is_off_gets_no_episodes(settings, strategy):
    shares = choices(**settings)
    assert strategy not in {name for _, name in shares} and shares[True, None] == pytest.approx(0.25, abs=0.03)


def test_a_number_for_the_exploiters_share_stops_the_bandit():
    expected = {(True, None): 0.2, (True, "extended"): 0.2, (False, None): 0.2}
    expected |= {(False, "frontier"): 0.2, (False, "extended"): 0.2}
    assert choices(exploiter_share=0.4) == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("share", ["auto", 0.5])
def test_with_any_share_the_explorer_trains_on_its_own_steps(share):
    model = DeA2C("MlpPolicy", vec(Clock), seed=0, **STILL, **PLAIN | {"exploiter_share": share})
    for action, learner in enumerate([model.explorer, model.exploiter]):
        learner.policy.action_net.bias.data[action] = 100
    assert not model.learn(2000)._method.explorer.latest.actions.any()


def test_learning_does_not_depend_on_the_record(monkeypatch):
    def trained():
        return weights(DePPO("MlpPolicy", "Hallway-v0", seed=0, n_steps=100).learn(3000).policy)

    usual = trained()
    for name in ("add", "record", "start"):
        monkeypatch.setattr(Watch, name, lambda *_: None)
    assert trained().equal(usual)


def test_correlated_noise_is_recorded_with_its_density_given_the_step_before():
    env = Clock(4, action_space=ACTION_SPACES["box1"])
    model = DePPO("MlpPolicy", env, n_steps=8, seed=0, **STILL, **PLAIN | {"noise_correlation": 0.8})
    model.explorer.policy.action_net.weight.data[:] = 0  # so an action is its noise
    rollout = model.learn(8)._method.latest
    noise = rollout.steps.actions.reshape(2, 4)
    expected = np.c_[norm.logpdf(noise[:, 0]), norm.logpdf(noise[:, 1:], 0.8 * noise[:, :-1], 0.6)]
    assert rollout.log_probs.reshape(2, 4) == pytest.approx(expected, abs=1e-5)


def test_after_a_takeover_the_explorer_trains_from_the_state_that_it_acted_with(monkeypatch):
    monkeypatch.setattr("sb3_derl.exploration.behaviour.MAX_STEPS", 10)
    settings = {**PLAIN, "exploiter_share": 0.5, "explorer_kwargs": {"learning_rate": 0.0, "n_steps": 32}}
    model = DePPO("MlpLstmPolicy", Noise(length=-1), seed=0, device="cpu", **settings)
    explorer, given = model._method.explorer, []
    th.nn.init.normal_(explorer.policy.action_net.weight)
    monkeypatch.setattr(explorer, "observe", given.append)
    model.learn(256)
    rollout = join_rollouts(given)
    assert rollout.episode_starts[1:].sum() > 2
    assert explorer.estimate(rollout)[2] == pytest.approx(rollout.log_probs.ravel(), abs=1e-5)
