import itertools
from functools import cache

import gymnasium as gym
import numpy as np
import pytest
from bsuite.environments.deep_sea import DeepSea as Reference
from gymnasium.utils.env_checker import check_env

from sb3_derl_envs import DeepSea, Hallway
from tests.helpers import python

LEFT, STAY, RIGHT = range(3)


def play(env, actions):
    env.reset()
    return [env.step(action)[1] for action in actions]


@pytest.mark.parametrize("name", ["DeepSea-v0", "DeepSea-14-v0", "Hallway-v0", "Hallway-20-0-v0", "TreasureHunt-v0"])
def test_follows_gymnasium_and_renders(name):
    env = gym.make(name, render_mode="rgb_array").unwrapped
    check_env(env)
    env.reset(seed=0)
    first = env.render()
    assert first.dtype == np.uint8 and first.shape[2] == 3
    assert any((env.step(action), (env.render() != first).any())[1] for action in range(env.action_space.n))


@pytest.mark.parametrize("size", [3, 10])
@pytest.mark.parametrize("mapping_seed", [42, 7])
def test_deep_sea_matches_bsuite_step_for_step(size, mapping_seed):
    ours, theirs = DeepSea(size, mapping_seed), Reference(size, mapping_seed=mapping_seed)
    rng, treasures = np.random.default_rng(0), 0
    for episode in range(40):
        observation, step = ours.reset(seed=episode)[0], theirs.reset()
        while not step.last():
            np.testing.assert_array_equal(observation, step.observation)
            right = int(theirs._action_mapping[theirs._row, theirs._column])
            action = right if rng.random() < 0.9 else 1 - right
            (observation, reward, terminated, truncated, _), step = ours.step(action), theirs.step(action)
            assert (reward, terminated, truncated) == (pytest.approx(step.reward), step.last(), False)
            treasures += reward > 0.5
        assert not observation.any()
    assert 0 < treasures < 40


def test_deep_sea_bounds_are_those_of_all_action_sequences():
    env = DeepSea(6)
    returns = [sum(play(env, actions)) for actions in itertools.product((0, 1), repeat=6)]
    assert (min(returns), max(returns)) == pytest.approx((env.worst_return, 0.99))
    assert env.optimal_return == 0.99


def test_windy_deep_sea_has_its_stated_optimum_and_noisy_corners():
    env, returns = DeepSea(4, deterministic=False), []
    right = np.random.RandomState(42).binomial(1, 0.5, (4, 4))
    env.reset(seed=0)
    for _ in range(6000):
        observation, total = env.reset()[0], 0
        for row in range(4):
            column = observation[row].argmax()
            observation, reward, *_ = env.step(right[row, column] if column == row else 1 - right[row, column])
            total += reward
        returns.append(total)
    assert env.optimal_return == pytest.approx(0.75**3 - 0.0025 * (1 + 0.75 + 0.75**2 + 0.75**3))
    assert np.mean(returns) == pytest.approx(env.optimal_return, abs=0.04)
    assert np.std(returns) > 0.9


@pytest.mark.parametrize(("left", "right", "optimum"), [(10, 0, 1.8), (10, 10, 1.8), (20, 20, 2.6), (30, 0, 3.4)])
def test_hallway_optima(left, right, optimum):
    env = gym.make(f"Hallway-{left}-{right}-v0").unwrapped

    @cache
    def extremes(state):
        returns = []
        for action in (LEFT, STAY, RIGHT):
            env._position, env._time, env._stays, env._arrived = state
            _, reward, done, _, _ = env.step(action)
            following = (env._position, env._time, env._stays % 10, env._arrived)
            returns += [reward + later for later in ((0,) if done else extremes(following))]
        return min(returns), max(returns)

    assert extremes((0, 0, 0, False)) == pytest.approx((env.worst_return, optimum))
    assert env.optimal_return == optimum


def test_hallway_counts_stays_on_the_goal_and_nothing_else():
    arrive = [RIGHT] * 15
    assert sum(play(Hallway(15, 0), arrive + [RIGHT] * 15)) == pytest.approx(0.7)
    rewards = play(Hallway(15, 0), arrive + [STAY] * 4 + [LEFT, STAY, RIGHT] + [STAY] * 6)
    assert [step for step, reward in enumerate(rewards) if reward > 0] == [14, 27]
    assert sum(play(Hallway(10, 10), [RIGHT] * 10 + [LEFT, RIGHT] * 5)) == pytest.approx(0.85)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: DeepSea(10**6), "size must be a whole number from 1 to 1,000"),
        (lambda: DeepSea(2.5), "size"),
        (lambda: Hallway(0), "left"),
        (lambda: Hallway(3, "2"), "right"),
        (lambda: play(Hallway(), [3]), "action must be one of"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_environments_need_no_torch():
    assert python("import sys, sb3_derl_envs; print({'torch', 'minigrid'} & set(sys.modules))").strip() == "set()"


@pytest.mark.parametrize("last_move_is_right", [True, False])
def test_deep_sea_says_on_its_last_step_whether_the_treasure_was_reached(last_move_is_right):
    env = gym.make("DeepSea-v0", size=3).unwrapped
    env.reset()
    actions = [env._right[0][0], env._right[1][1], env._right[2][2] ^ (not last_move_is_right)]
    assert [env.step(action)[4] for action in actions] == [{}, {}, {"is_success": last_move_is_right}]
