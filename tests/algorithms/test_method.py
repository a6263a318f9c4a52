"""The properties that the default method promises, whatever the task."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_derl import DeA2C, DeDQN, DePPO, DeSAC
from sb3_derl.common.returns import CORRECTIONS
from sb3_derl.data.episodes import Role
from sb3_derl.data.successes import Successes
from sb3_derl.exploration.behaviour import Behaviour
from sb3_derl.exploration.scheduler import LEAST_SHARE, MOST_SHARE, Scheduler
from sb3_derl.learning.on_policy import Batch
from sb3_derl_envs import Coin, RescaleInputs, RescaleRewards
from tests.algorithms.test_interface import quick
from tests.helpers import PLAIN, Clock, Noise, vec

STILL = {"learning_rate": 0.0, "explorer_kwargs": {"learning_rate": 0.0}}


@pytest.fixture
def roles(monkeypatch):
    """Who was acting at each step, in each environment."""
    seen, act = [], Behaviour.act

    def noted(*arguments):
        decision = act(*arguments)
        seen.append(decision.roles)
        return decision

    monkeypatch.setattr(Behaviour, "act", noted)
    return seen


@pytest.mark.parametrize(("cls", "stock"), [(DeA2C, A2C), (DePPO, PPO), (DeDQN, DQN), (DeSAC, SAC)])
def test_the_exploiter_is_a_stock_algorithm_and_few_classes_are_ours(cls, stock):
    assert type(quick(cls, vec(Noise)).exploiter) is stock
    assert sum(base.__module__.startswith("sb3_derl") for base in cls.__mro__) <= 4


@pytest.mark.parametrize("length", [999, 1000, 1001])
def test_a_long_episode_is_credited_to_whoever_acted(length):
    """The exploiter always takes action 1, and the explorer action 0, so a return says who acted."""

    class PaysTheAction(Clock):
        def step(self, action):
            seen, _, *rest = super().step(action)
            return seen, float(action), *rest

    model = DeA2C(
        "MlpPolicy", vec(PaysTheAction, 4, length=length), seed=0, **STILL, **PLAIN | {"exploiter_share": 0.5}
    )
    for action, learner in enumerate([model.explorer, model.exploiter]):
        learner.policy.action_net.bias.data[action] = 100
    rows = model.learn(4 * 3 * length).exploration_state._episodes.rows
    assert len(rows) == 12 and 0 < rows["own"].sum() < 12
    assert (rows["own"] == (rows["return"] > length / 2)).all()


def test_in_an_endless_episode_the_learners_take_turns_and_each_gets_its_own_steps(roles):
    model = DeA2C("MlpPolicy", vec(Clock, 4, length=-1), seed=0, **STILL, **PLAIN | {"exploiter_share": 0.5})
    history = model.learn(16_000).exploration_state.state_dict()["history"]
    exploits = np.array([[role.exploits for role in row] for row in roles])
    assert np.diff(exploits, axis=0).any() and history["own_steps"].sum() == exploits.sum()


# 1. Exploring ends only when nothing new turns up, and never wholly.

REWARDS = {
    "nothing": lambda time, rng: 0.0,
    "a wage": lambda time, rng: 1.0,
    "a cost": lambda time, rng: -1.0,
    "a coin": lambda time, rng: 0.05 * (time == 2),
    "a prize": lambda time, rng: 100.0 * (time == 10),
    "noise": lambda time, rng: rng.normal(0, 0.01),
}


class Road(gym.Env):
    """Episodes of ten steps. On an open road each begins further on, so new states never run out."""

    observation_space = spaces.MultiDiscrete([100, 100])
    action_space = spaces.Discrete(2)

    def __init__(self, reward, is_open):
        self.reward, self.is_open, self.place = reward, is_open, 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = self.place * self.is_open, 0
        return np.array(divmod(self.place, 100)), {}

    def step(self, action):
        self.place, self.time = self.place + 1, self.time + 1
        return np.array(divmod(self.place, 100)), self.reward(self.time, self.np_random), self.time == 10, False, {}


@pytest.mark.parametrize("reward", REWARDS)
@pytest.mark.parametrize(("is_open", "least", "most"), [(True, 0.45, MOST_SHARE), (False, LEAST_SHARE, LEAST_SHARE)])
def test_exploring_follows_novelty_whatever_the_rewards(reward, is_open, least, most, roles):
    DePPO("MlpPolicy", vec(Road, 4, reward=REWARDS[reward], is_open=is_open), seed=0, **STILL).learn(8000)
    share = np.mean([not role.is_alone for row in roles[1000:] for role in row])
    assert least - 0.06 < share < most + 0.06


@pytest.mark.parametrize(("is_open", "expected"), [(True, 0.25), (False, 0.075 + 0.7 * (0.5 + 0.5 / 4))])
def test_where_nothing_is_new_more_exploring_varies_the_exploiters_actions(is_open, expected, roles):
    """Every way earns about the same on a road."""
    DePPO("MlpPolicy", vec(Road, 4, reward=REWARDS["nothing"], is_open=is_open), seed=0, **STILL).learn(16_000)
    exploits = [role.exploits for row in roles[1000:] for role in row if not role.is_alone]
    assert np.mean(exploits) == pytest.approx(expected, abs=0.12)


@pytest.mark.parametrize(
    ("first", "later", "share"),
    [
        ([-200, -100, 0], [-100, 0, 100], LEAST_SHARE),  # it has stalled, but its episodes still differ
        ([-0.1, 0, 0.1], [-0.1, 0, 0.1], 0.42),  # they may differ by noise alone
        ([-200, -100, 0], [-300, -200, -100], LEAST_SHARE),  # it got worse, so its actions do matter
        ([0, 0, 0.05], [0.05], MOST_SHARE),  # it has learned all that they had to teach
        ([-40, -30, -20], [-1, -0.5, 0], MOST_SHARE),
    ],
)
def test_exploring_makes_way_while_the_exploiters_episodes_have_something_to_teach(first, later, share):
    coverage, model = SimpleNamespace(steps=0, discoveries=0), DePPO("MlpPolicy", Clock())
    scheduler = Scheduler(model._config, coverage, Successes(), has_frontier=True)
    for task_return in [*np.resize(first, 40), *np.resize(later, 400), 1e9, *np.resize(later, 30)]:
        coverage.steps = coverage.discoveries = coverage.steps + 100
        scheduler.observe([SimpleNamespace(task_return=task_return, length=100, role=Role(True, is_alone=True))])
    assert scheduler.exploring_share == pytest.approx(share)


@pytest.mark.parametrize(("share", "routes"), [("auto", 0.3), (0.5, 0.15), (1, 0)])
def test_routes_to_a_success_take_nothing_from_a_share_that_was_given(share, routes):
    config, rng = DePPO("MlpPolicy", Clock(), exploiter_share=share)._config, np.random.default_rng(0)
    scheduler = Scheduler(config, SimpleNamespace(steps=0, discoveries=0), SimpleNamespace(shortfall=1), True)
    assert np.mean([scheduler.choose(rng).strategy == "route" for _ in range(2000)]) == pytest.approx(routes, abs=0.03)


# 2. Units do not matter.

UNITS = {
    "large rewards": lambda env: RescaleRewards(env, 1000),
    "small rewards": lambda env: RescaleRewards(env, 0.001),
    "large inputs": lambda env: RescaleInputs(env, 1000, 500),
    "small inputs": lambda env: RescaleInputs(env, 0.001, -0.003),
}


def sea(change=lambda env: env, size=10):
    """With a coin on the first step to the left, away from the treasure."""
    env = gym.make("DeepSea-v0", size=size)
    return change(Coin(env, lambda observation: observation.ravel()[size] == 1))


@pytest.mark.parametrize("units", UNITS)
def test_units_change_none_of_the_schedulers_choices(units, roles):
    def choices(change):
        roles.clear()
        model = DePPO("MlpPolicy", make_vec_env(lambda: sea(change), 4, seed=0), seed=0, **STILL)
        for learner in (model.explorer, model.exploiter):
            learner.policy.action_net.weight.data[:] = 0  # so that both runs take the same actions
        model.learn(6000)
        return list(roles)

    assert choices(UNITS[units]) == choices(lambda env: env)


@pytest.mark.parametrize("units", UNITS)
@pytest.mark.parametrize("cls", [DeA2C, DePPO, DeDQN])
def test_in_any_units_the_treasure_is_learned_and_not_the_coin(cls, units):
    model = cls("MlpPolicy", make_vec_env(lambda: sea(UNITS[units], 7), 4, seed=0), seed=0).learn(12_000)
    scale = {"large rewards": 1000, "small rewards": 0.001}.get(units, 1)
    assert evaluate_policy(model, make_vec_env(lambda: sea(UNITS[units], 7)), 1)[0] / scale > 0.98


# 3. A rare success is kept, and luck is not copied.


def test_one_success_is_learned_and_kept_with_no_more_exploring():
    model = DePPO("MlpPolicy", make_vec_env("DeepSea-14-v0", 4, seed=0), seed=0)
    while model._method.successes.best_return < 0.9:
        model.learn(512, reset_num_timesteps=False)
    model.exploiter_share, model.frontier_share, model.repeat_prob = 1, 0, 0
    for _ in range(2):
        model.learn(15_000, reset_num_timesteps=False)
        assert evaluate_policy(model, make_vec_env("DeepSea-14-v0"), 1)[0] == pytest.approx(0.99)


def test_one_success_is_not_learned_by_heart_from_its_noise():
    """On this seed the explorer finds the treasure once. The frontier's walks to it have other noise."""
    model = DePPO("MlpPolicy", make_vec_env("field/NoisyDeepSea-v0", 4, seed=100), seed=100).learn(30_000)
    assert evaluate_policy(model, make_vec_env("field/NoisyDeepSea-v0", seed=1), 10)[0] > 0.9


class Lottery(gym.Env):
    """Action 0 pays 1. Action 1 pays 10 one time in twenty."""

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.integers(3), {}

    def step(self, action):
        return 0, 10.0 * (self.np_random.random() < 0.05) if action else 1.0, True, False, {}


@pytest.mark.parametrize("cls", [DeA2C, DePPO, DeDQN])
def test_luck_is_not_copied(cls):
    model = cls("MlpPolicy", make_vec_env(Lottery, 4), seed=100).learn(14_000)
    assert not model.predict(np.arange(3), deterministic=True)[0].any()


def test_a_rare_success_is_learned_from_every_start():
    """The best episodes all begin at the nearest of this maze's starts, and it is seen as two coordinates."""
    model = DePPO("MlpPolicy", make_vec_env("field/Drawn-v0", 4, env_kwargs={"task_seed": 102}), seed=102).learn(45_000)
    scoring = make_vec_env("field/Drawn-v0", seed=0, env_kwargs={"task_seed": 102, "for_scoring": True})
    assert evaluate_policy(model, scoring, 30, deterministic=False)[0] > 0.7


def test_a_success_is_learned_among_other_bystanders_and_a_guard_is_still_heeded():
    """A lock, seen through a noisy sensor beside waves. Ignoring its guard succeeds one time in four."""
    model = DePPO("MlpPolicy", make_vec_env("field/Drawn-v0", 4, env_kwargs={"task_seed": 107}), seed=105).learn(45_000)
    scoring = make_vec_env("field/Drawn-v0", seed=0, env_kwargs={"task_seed": 107, "for_scoring": True})
    assert evaluate_policy(model, scoring, 30)[0] >= 0.9


def test_episodes_with_extended_actions_reach_neither_the_exploiters_updates_nor_its_scales(roles):
    model = DePPO("MlpPolicy", vec(Clock, 4), seed=0, exploiter_share=1, imitation_coef=0).learn(512)
    is_alone = np.array([[role.is_alone for role in row] for row in roles]).ravel()
    assert 100 < is_alone.sum() < 400 and np.array_equal(model._main.latest.value_weights[:, 0], is_alone)
    assert model._main.network.input_scaling.statistics.count == is_alone.sum()


def test_by_default_the_exploiter_learns_nothing_from_the_explorers_steps():
    def values_after(correction):
        settings = {"exploiter_share": 1e-9, "imitation_coef": 0, "correction": correction}
        model = DePPO("MlpPolicy", vec(TwoChoices, 4), seed=0, **settings).learn(1024)
        return model.policy.predict_values(th.arange(2))

    assert not values_after("auto").any() and values_after("unbiased").all()


# 4. The estimators are what the manual says.


@pytest.mark.parametrize(
    ("name", "expected"), [("selective", 0.9), ("optimistic", 0.9), ("unbiased", 0.9), ("vtrace", 0.5)]
)
def test_the_value_of_a_bandit_under_another_policy(name, expected):
    """The learner pulls the arm that pays 1 nine times in ten, and the behaviour once. V-trace values min(pi, mu)."""
    rewards = np.float32([[1] + [0] * 9])
    rho = np.where(rewards > 0, 0.9 / 0.1, 0.1 / 0.9)
    value = 0.0
    for _ in range(200):
        values = np.full_like(rewards, value)
        value = CORRECTIONS[name](rewards - values, values, np.zeros_like(rewards), rho, rewards < 0).returns.mean()
    assert value == pytest.approx(expected, abs=1e-4)


class TwoChoices(gym.Env):
    """Two steps, each of which pays its action."""

    observation_space = action_space = spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        return 1, float(action), self.time == 2, False, {}


def test_the_exploiters_values_are_its_own_policys_though_the_explorer_acts():
    settings = {**PLAIN, "repeat_prob": 0.2, "explorer_kwargs": {"learning_rate": 0.0}, "gamma": 0.5}
    model = DePPO("MlpPolicy", vec(TwoChoices, 8), seed=0, **settings | {"normalize_values": True})
    for learner, chance in [(model.exploiter, 0.9), (model.explorer, 0.3)]:
        head = learner.policy.action_net.requires_grad_(False)
        head.weight[:], head.bias[:] = 0, th.tensor([1 - chance, chance]).log()
    values = model.learn(30_000).policy.predict_values(th.arange(2))
    assert values.ravel().tolist() == pytest.approx([0.9 + 0.5 * 0.9, 0.9], abs=0.04)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"action_gap_coef": 0}, [0.5, 1.5]),
        ({}, [0.5, 1.5]),
        # Uncut, action 0 is always followed by the explorer's, and action 1 in one episode of six.
        ({"n_steps": 5}, [0.5 * 0.2, 1 + 0.5 * (5 / 6 + 0.2 / 6)]),
    ],
)
def test_dedqns_values_are_those_of_its_greedy_policy_unless_n_steps_is_given(settings, expected):
    """The explorer's second action pays 0.2 on average, and the greedy one 1. Each acts in half of the episodes."""
    settings = {
        **PLAIN,
        **settings,
        "exploiter_share": 0.5,
        "exploiter_eps": 0,
        "explorer_kwargs": STILL["explorer_kwargs"],
    }
    model = DeDQN("MlpPolicy", vec(TwoChoices, 8), seed=0, gamma=0.5, **settings)
    head = model.explorer.policy.action_net
    head.weight.data[:], head.bias.data[:] = 0, th.tensor([0.8, 0.2]).log()
    values = model.learn(16_000).policy.q_net(th.arange(1))[0].tolist()
    assert values == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize(("settings", "coef"), [({}, 0.8), ({"n_steps": 3}, 0), ({"action_gap_coef": 0.5}, 0.5)])
def test_action_gaps_are_widened_unless_dqns_own_targets_are_asked_for(settings, coef):
    assert DeDQN("MlpPolicy", vec(TwoChoices), **settings).action_gap_coef == coef


def test_dedqns_exploiter_takes_random_actions_in_training_only():
    model = DeDQN("MlpPolicy", vec(TwoChoices, 8), 0.0, seed=0, **PLAIN | {"exploiter_share": 1, "exploiter_eps": 0.4})
    head = model.policy.q_net.q_net[-1]
    head.weight.data[:], head.bias.data[:] = 0, th.tensor([0.0, 1])
    buffer = model.learn(4000).replay_buffer
    assert buffer.actions[: buffer.pos].mean() == pytest.approx(0.8, abs=0.03)
    assert model.predict(np.zeros(100, int))[0].all()


def test_the_optimistic_weight_goes_by_the_sign_after_centring():
    learner = DePPO("MlpPolicy", Clock(), seed=0, correction="optimistic").learn(1)._main
    advantages, weights = np.float32([-3, -2, -1]), np.float32([0.5, 0.5, 0.5])
    batch = Batch(None, None, None, None, advantages, None, weights, None, np.zeros(len(weights), bool))
    assert learner.weighted_advantages(batch).tolist() == pytest.approx([-0.5, 0, 1])


@pytest.mark.parametrize("unit", [1, 1000])
def test_when_selective_only_an_advantage_that_stands_out_has_its_whole_weight(unit):
    """The mean is 0.35, and the standard deviation 1.01."""
    learner = DePPO("MlpPolicy", Clock(), seed=0, normalize_advantage=False, correction="selective").learn(1)._main
    advantages, weights = unit * np.float32([-1, 1, 2, 4, 1, *[0] * 15]), np.full(20, 0.5, np.float32)
    batch = Batch(None, None, None, None, advantages, None, weights, None, np.zeros(len(weights), bool))
    assert (learner.weighted_advantages(batch) / unit)[:5].tolist() == pytest.approx([-0.5, 0.5, 1, 4, 0.5])
