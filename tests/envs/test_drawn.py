import itertools
from collections import Counter
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from sb3_derl_envs import Bystanders, Coin, Drawn, Gate, Wind
from sb3_derl_envs.drawn import Draw
from tests.helpers import Clock

SEEDS = range(100, 160)


def episodes(env, policy, count):
    """Each is a list of (observation, action, reward), and whether it succeeded."""
    for index in range(count):
        observation, _ = env.reset(seed=None if index else 0)
        steps, done = [], False
        while not done:
            action = policy()
            after, reward, terminated, truncated, info = env.step(action)
            steps.append((observation, action, reward))
            observation, done = after, terminated or truncated
        yield steps, info["is_success"]


def success(env, policy, count):
    return np.mean([is_success for _, is_success in episodes(env, policy, count)])


def chance(env):
    rng = np.random.default_rng(0)
    actions = (
        rng.uniform(-1, 1, (9973, 2)) if env.parts["actions"] == "Box" else rng.integers(env.action_space.n, size=9973)
    )
    return itertools.cycle(actions).__next__


def first_with(**parts):
    return next(s for s in range(100, 1000) if all(getattr(Draw.from_seed(s), k) == v for k, v in parts.items()))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_script_solves_a_draw_and_neither_chance_nor_a_heedless_script_does(seed):
    env = Drawn(seed, bystanders=False)
    assert success(env, env.scripted_action, 10) == 1
    assert success(env, chance(env), 20) <= 0.05
    if env.draw.heed != "none":
        assert success(env, lambda: env.scripted_action(heeds=False), 20) <= 0.5


@pytest.mark.parametrize("seed", [seed for seed in SEEDS if Draw.from_seed(seed).view != "sensor"])
def test_the_script_needs_only_what_the_agent_sees(seed):
    env, chosen = Drawn(seed, bystanders=False), {}
    random, done = chance(env), True
    for steps in range(400):
        if done:
            observation, _ = env.reset(seed=steps)
        action = env.scripted_action()
        assert chosen.setdefault(observation.tobytes(), str(action)) == str(action)
        observation, _, terminated, truncated, _ = env.step(action if steps % 4 else random())
        done = terminated or truncated


@pytest.mark.parametrize("seed", [seed for seed in SEEDS if Draw.from_seed(seed).bystanders != "none"])
def test_without_its_bystanders_a_draw_is_otherwise_the_same(seed):
    whole, bare = Drawn(seed), Drawn(seed, bystanders=False)
    assert bare.draw == replace(whole.draw, bystanders="none", n_bystanders=0, is_blended=False)
    played = []
    for env in (whole, bare):
        runs = [*episodes(env, env.scripted_action, 2), *episodes(env, chance(env), 1)]
        played.append([np.array(column) for column in zip(*(step for steps, _ in runs for step in steps), strict=True)])
        assert all(env.observation_space.contains(observation) for observation in played[-1][0][::10])
    (seen, *rest), (plain, *plain_rest) = played
    np.testing.assert_equal(rest, plain_rest)
    if whole.draw.view == "picture":
        assert (seen >= plain).all() and (seen - plain).max() <= 80
    else:
        assert seen.shape[1] == plain.shape[1] + whole.draw.n_bystanders
        assert (seen[:, : plain.shape[1]] == plain).all() != whole.draw.is_blended


def test_every_choice_is_drawn_and_two_thirds_have_bystanders():
    draws = [Draw.from_seed(seed) for seed in range(100, 1000)]
    sizes = {"job": 5, "new": 4, "view": 4, "bystanders": 7, "heed": 4, "reward": 6, "is_blended": 2}
    for part, size in sizes.items():
        counts = Counter(getattr(draw, part) for draw in draws)
        assert len(counts) == size and min(counts.values()) > 50, counts
    assert np.mean([draw.bystanders != "none" for draw in draws]) == pytest.approx(2 / 3, abs=0.04)


def test_a_seed_keeps_its_draw():
    """Published figures name their draws by seed."""
    env = gym.make("field/Drawn-v0", task_seed=108).unwrapped
    assert str(env.draw) == (
        "Drive a weak car out of a valley, with nothing new in each episode, seen as a noisy sensor "
        "blended with 4 values that are drawn for each episode, heeding a wind, with a coin."
    )
    assert (env.policy, env.mark, env.parts["actions"], env.parts["layout"]) == ("MlpPolicy", 0.9, "Discrete", "fixed")
    env = Drawn(124)
    assert (env.policy, env.mark, env.parts["actions"], env.parts["layout"]) == ("CnnPolicy", 0.7, "Box", "new")


@pytest.mark.parametrize("job", ["maze", "key and door", "point"])
@pytest.mark.parametrize("new", ["nothing", "start", "goal", "layout"])
def test_episodes_differ_only_if_something_is_new(job, new):
    env = Drawn(first_with(job=job, new=new, view="one-hot", heed="none"), bystanders=False)
    routes = {b"".join(step[0].tobytes() for step in steps) for steps, _ in episodes(env, env.scripted_action, 8)}
    assert (len(routes) == 1) == (new == "nothing")


@pytest.mark.parametrize("reward", ["coin", "decoy", "step cost", "noise", "units"])
def test_a_reward_keeps_success_best_and_scoring_counts_successes(reward):
    def returns(**kwargs):
        env = Drawn(first_with(reward=reward, job="maze", new="nothing"), **kwargs)
        return [
            [sum(step[2] for step in steps) for steps, _ in episodes(env, policy, count)]
            for policy, count in ((env.scripted_action, 1), (chance(env), 15))
        ]

    solved, failed = returns()
    assert solved[0] > max(failed) and {*solved, *failed} - {0, 1}
    assert returns(for_scoring=True) == [[1], [0] * 15]


@pytest.mark.filterwarnings("ignore:.*infinity", "ignore:.*alternative render modes")
@pytest.mark.parametrize("seed", [100, 105, 106, 108, 109, 126])
def test_gymnasiums_checker_passes(seed):
    env = Drawn(seed, render_mode="rgb_array")
    check_env(env)
    assert env.render().shape == (390, 390, 3)


def values(kind, **kwargs):
    """Two episodes of the added inputs."""
    env = Bystanders(Clock(100), kind, 4, **kwargs)
    return np.array([[env.reset(seed=s)[0], *(env.step(t % 2)[0] for t in range(49))] for s in (0, None)])[..., 1:]


def test_each_kind_of_bystander_moves_in_its_own_way():
    for kind, largest_step in [("drift", 0.1), ("wanderers", 1.001 / 11), ("waves", np.pi / 23)]:
        both = values(kind).reshape(100, 4)  # they do not jump at a reset
        assert np.abs(np.diff(both, axis=0)).max() <= largest_step and np.ptp(both, axis=0).min() > 0
    constant = values("constant")
    assert not np.ptp(constant, axis=1).any() and (constant[0] != constant[1]).all()
    noise = values("noise", is_on=lambda action, observation: action == 1)
    assert not noise[:, 1::2].any() and noise[:, 2::2].mean() == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("keeper", ["light", "guard"])
def test_a_gate_ends_the_episodes_that_enter_it_against_what_was_shown(keeper):
    env, outcomes = Gate(Clock(9, reward=1.0), lambda time: time[0] >= 1, keeper), {}
    for seed in range(400):
        shown = env.reset(seed=seed)[0][1:].tobytes()
        _, reward, terminated, *_ = env.step(0)
        outcomes.setdefault(shown, []).append(terminated)
        assert reward == (not terminated) and (terminated or not env.step(0)[2])  # to stay inside is safe
    assert all(len(set(own)) == 1 for own in outcomes.values())
    assert sum(map(sum, outcomes.values())) / 400 == pytest.approx(0.75, abs=0.06)


def test_a_gust_reverses_the_action_that_follows_its_sign():
    calm, windy = gym.make("MountainCarContinuous-v0"), Wind(gym.make("MountainCarContinuous-v0"))
    calm.reset(seed=0)
    seen, gusts = windy.reset(seed=0)[0], []
    for _ in range(40):
        gusts.append(seen[-1])
        seen = windy.step(np.ones(1))[0]
        assert (seen[:2] == calm.step(np.array([-1.0 if gusts[-1] else 1.0]))[0]).all()
    assert 10 < sum(gusts) < 30


def test_a_decoy_ends_the_episode():
    env = Coin(Clock(), lambda time: time[0] >= 2, 0.5, ends_episode=True)
    env.reset()
    assert [env.step(0)[2] for _ in range(2)] == [False, True]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Drawn(-1), "task_seed must be"),
        (lambda: Drawn(bystanders="false"), "bystanders must be True or False"),
        (lambda: Drawn(102).step(5), "action must be in Discrete"),
        (lambda: Drawn(100).step([np.nan, 0]), "action must be in Box"),
        (lambda: Bystanders(Clock(), "dirft"), "kind must be one of"),
        (lambda: Bystanders(Clock(), "wanderers", 3), "must be even"),
        (lambda: Bystanders(Clock(), "drift", is_on=bool), "kind must be 'noise'"),
        (lambda: Bystanders(gym.make("FrozenLake-v1")), "needs vectors"),
        (lambda: Bystanders(Drawn(109), blend_seed=0), "not a picture"),
        (lambda: Gate(Clock(), bool, "dog"), "keeper must be"),
        (lambda: Wind(gym.make("CartPole-v1")), "reverse must be a function"),
    ],
)
def test_bad_input_is_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()
