"""What the agent does not affect makes no new state, noise holds no one, and what the agent does affect stays."""

from functools import cache

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import sb3_derl_envs  # noqa: F401
from sb3_derl.data.transitions import Transitions
from sb3_derl.rewards.adaptive import AdaptiveCount
from sb3_derl.states.encoder import StateEncoder
from sb3_derl.states.places import Places

STEPS, SIDE, EPISODE = 4096, 5, 40
MOVES = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])


@cache
def walk(seed=0, slip=0.0):
    """Episodes of random steps in an open room with a key in its middle. Each has a row more than it has actions."""
    rng = np.random.default_rng(seed)
    actions = rng.integers(4, size=(STEPS // EPISODE + 1, EPISODE))
    moves = MOVES[np.where(rng.random(actions.shape) < slip, rng.integers(4, size=actions.shape), actions)]
    places = np.zeros((len(actions), EPISODE + 1, 2), int)
    for step in range(EPISODE):
        places[:, step + 1] = (places[:, step] + moves[:, step]).clip(0, SIDE - 1)
    has_key = np.maximum.accumulate((places == SIDE // 2).all(axis=2, keepdims=True), axis=1)
    return actions, np.concatenate([places, has_key], axis=2)


def one_hot(states):
    return np.concatenate([np.eye(SIDE**2)[states[..., :2] @ (SIDE, 1)], states[..., 2:]], axis=-1)


def bystanders(kind, count=8):
    """``[episodes, steps + 1, values]``."""
    (actions, states), rng = walk(), np.random.default_rng(1)
    shape = (*states.shape[:2], count)
    clock, bits = np.arange(shape[0] * shape[1]).reshape(*shape[:2], 1), rng.integers(2, size=shape)
    return {
        "drift": lambda: np.sin(0.05 * rng.normal(size=(clock.size, count)).cumsum(axis=0)).reshape(shape),
        "waves": lambda: np.sin(clock / np.geomspace(2, 30, count)),
        "wanderer": lambda: one_hot(walk(seed=1)[1])[..., :-1],
        "guard": lambda: np.eye(count)[clock[..., 0] % count],
        "constant": lambda: rng.random((shape[0], 1, count)) + np.zeros(shape),
        "clock": lambda: clock % shape[1] / 1000,
        "noise": lambda: rng.normal(size=shape),
        "noise of an action": lambda: bits * np.pad(actions == 0, ((0, 0), (1, 0)))[..., None],
        "noise of a place": lambda: bits * (states[..., :2] == 1).all(axis=2, keepdims=True),
    }[kind]()


KINDS = ["drift", "waves", "wanderer", "guard", "constant", "clock", "noise", "noise of an action", "noise of a place"]


def flat(episodes):
    return episodes.reshape(-1, *episodes.shape[2:])


def fitted(before, actions, after, space=None, action_space=None):
    space = space or spaces.Box(-np.inf, np.inf, after.shape[1:])
    encoder = StateEncoder(space, action_space or spaces.Discrete(4), np.random.default_rng(0))
    encoder.observe(before, actions, after, len(after))
    return encoder


def fitted_to(observations, actions=None, space=None):
    actions = walk()[0] if actions is None else actions
    return fitted(flat(observations[:, :-1]), flat(actions), flat(observations[:, 1:]), space)


def assert_exact(encoder, observations, states):
    keys, states = Places(encoder)(flat(observations), len(flat(states))), [*map(tuple, flat(states))]
    assert len(set(keys)) == len(set(states)) == len(set(zip(keys, states, strict=True)))


@pytest.mark.parametrize("view", [np.asarray, one_hot], ids=["coordinates", "one-hot"])
@pytest.mark.parametrize("kind", KINDS)
def test_bystanders_make_no_new_state_and_the_key_does(kind, view):
    states, others = walk()[1], bystanders(kind)
    observations = np.float32(np.concatenate([view(states), 1000 * others + 5], axis=2))
    encoder = fitted_to(observations)
    assert encoder.bystanders.tolist() == [False] * view(states).shape[2] + [True] * others.shape[2]
    assert_exact(encoder, observations, states)


@pytest.mark.parametrize("kind", ["drift", "waves", "noise"])
def test_bystanders_that_are_blended_in_are_taken_out(kind):
    states, others = one_hot(walk()[1]), bystanders(kind)
    size = states.shape[2] + others.shape[2]
    mixing = np.random.default_rng(2).normal(size=(size, size))
    encoder = fitted_to(np.float32(np.concatenate([states, others], axis=2) @ mixing))

    def keys(own, others):
        return encoder.coarse_keys(np.float32(flat(np.concatenate([own, others], axis=2)) @ mixing))

    assert (keys(states, others) == keys(states, others[::-1])).mean() > 0.8
    is_other = flat(states != states[::-1]).any(axis=1)
    assert (keys(states, others) == keys(states[::-1], others)).all(axis=1)[is_other].mean() < 0.01


def test_a_slip_is_no_noise():
    actions, states = walk(slip=0.7)
    observations = np.float32(np.concatenate([one_hot(states), bystanders("noise")], axis=2))
    assert_exact(fitted_to(observations, actions), observations, states)


def test_an_input_that_has_changed_once_counts():
    states = walk()[1].copy()
    states[..., 2] = 0
    states[50, 10:, 2] = 1
    observations = np.float32(np.concatenate([states, bystanders("drift")], axis=2))
    assert_exact(fitted_to(observations), observations, states)


def test_a_category_needs_no_order():
    states = walk()[1]
    codes = np.random.default_rng(0).permutation(SIDE**2)
    observations = np.stack([codes[states[..., :2] @ (SIDE, 1)], states[..., 2], walk(seed=1)[1][..., 0]], axis=2)
    assert_exact(fitted_to(observations, space=spaces.MultiDiscrete([SIDE**2, 2, SIDE])), observations, states)


@pytest.mark.parametrize("task", ["Acrobot-v1", "Pendulum-v1", "CartPole-v1", "MountainCar-v0"])
def test_what_an_action_moves_through_other_inputs_stays(task):
    env, rows = gym.make(task), []
    before = env.reset(seed=0)[0]
    env.action_space.seed(0)
    for _ in range(2048):
        action = env.action_space.sample()
        after, _, terminated, truncated, _ = env.step(action)
        rows.append((before, action, after))
        before = env.reset()[0] if terminated or truncated else after
    before, actions, after = map(np.array, zip(*rows, strict=True))
    drift = np.float32(flat(bystanders("drift", 2))[: len(rows) + 1])
    encoder = fitted(np.c_[before, drift[:-1]], actions, np.c_[after, drift[1:]], action_space=env.action_space)
    assert encoder.bystanders.tolist() == [False] * after.shape[1] + [True] * 2
    assert encoder.survey.widths[:-2] == pytest.approx(np.ptp(after, axis=0) / 12)


def test_the_bonus_pays_nothing_for_noise_that_an_action_switches_on():
    actions, states = walk()
    observations = np.float32(np.concatenate([states, bystanders("noise of an action")], axis=2))

    def last_bonuses(inputs):
        reward = AdaptiveCount(spaces.Box(0, 9, (inputs,)), spaces.Discrete(4), 1, seed=0)
        is_last = np.arange(actions.size)[:, None] % EPISODE == EPISODE - 1
        before, after = (flat(own)[:, None, :inputs] for own in (observations[:, :-1], observations[:, 1:]))
        steps = Transitions(before, actions.reshape(-1, 1), after, np.zeros(is_last.shape), is_last, is_last)
        reward.update(steps)
        return reward.compute(steps)

    assert last_bonuses(11) == pytest.approx(last_bonuses(3), abs=0.05)


def test_a_saved_encoder_gives_the_same_keys():
    mixing = np.random.default_rng(2).normal(size=(11, 11))
    observations = np.float32(np.concatenate([walk()[1], bystanders("waves")], axis=2) @ mixing)
    encoder, loaded = fitted_to(observations), fitted_to(observations[:1], walk()[0][:1])
    loaded.load_state_dict(encoder.state_dict())
    ours, theirs = (own.fine_keys(own.rows(observations[0], EPISODE + 1)) for own in (loaded, encoder))
    assert encoder.survey.blend.size and ours == theirs


@pytest.mark.parametrize("actions", [spaces.Discrete(1), spaces.Discrete(500), spaces.Box(-1, 1, (2, 3))], ids=str)
@pytest.mark.parametrize("inputs", [3, 50_000])
def test_with_no_effect_to_go_by_every_input_counts(inputs, actions):
    rng = np.random.default_rng(0)
    rows = np.zeros((301, inputs), np.uint8 if inputs > 3 else np.float32)
    rows[:, :3] = rng.random((301, 3)).cumsum(axis=0)
    actions.seed(0)
    encoder = fitted(rows[:-1], np.array([actions.sample() for _ in range(300)]), rows[1:], action_space=actions)
    assert not encoder.bystanders.any() and not encoder.survey.blend.size


def test_a_position_that_moves_very_slowly_stays():
    rng = np.random.default_rng(0)
    actions, velocities = rng.integers(4, size=(16, 256)), np.zeros((16, 257, 2))
    for step in range(256):
        velocities[:, step + 1] = 0.9 * velocities[:, step] + MOVES[actions[:, step]]
    positions = rng.uniform(-500, 500, (16, 1, 2)) + (np.cumsum(velocities, axis=1) - velocities)
    encoder = fitted_to(np.float32(np.concatenate([positions, velocities], axis=2)), actions)
    assert encoder.survey.widths.all() and not encoder.survey.blend.size


def test_a_rare_cell_between_common_ones_is_no_noise():
    rng = np.random.default_rng(0)
    actions = rng.integers(4, size=(1, STEPS))
    cells = np.where(rng.random((1, STEPS + 1)) < 0.01, 4, np.pad(actions, ((0, 0), (1, 0))))
    cells[:, 1:][cells[:, :-1] == 4] = 0
    observations = np.eye(5, dtype=np.float32)[cells]
    assert not fitted_to(observations, actions).bystanders.any()


def test_a_cell_that_is_more_often_reached_than_left_is_no_noise():
    actions, states = walk(slip=0.5)
    cells = one_hot(states)[..., :-1].astype(np.float32)
    before, after = flat(cells[:, :-1]), flat(cells[:, 1:])
    is_kept = (before[:, -1] == 0) | (np.arange(len(before)) % 2 == 0)
    assert not fitted(before[is_kept], flat(actions)[is_kept], after[is_kept]).bystanders.any()
