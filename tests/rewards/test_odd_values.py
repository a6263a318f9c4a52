"""One odd reward, bonus or observation does no lasting harm to any running statistic."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_derl.common.encoding import ObservationEncoder
from sb3_derl.rewards import Transitions, make_reward
from sb3_derl.rewards.bonus_scale import BonusScale
from sb3_derl.rewards.statistics import Moments
from sb3_derl.saving.migrations.rewards import bonus_scale
from tests.helpers import ACTION_SPACES, REWARDS

SPACE = spaces.Box(-np.inf, np.inf, (3,), np.float32)
STEPS = 3_000
BONUS = np.random.default_rng(0).random((STEPS, 2))
DENSE = np.random.default_rng(1).random((STEPS, 2))
SPARSE = np.where(np.arange(STEPS)[:, None] % 100 == 99, [1.0, 0], 0)


def spoiled(values, step, odd):
    values = values.copy()
    values[step, 0] = odd
    return values


def scale_after(rewards, bonus=BONUS, batch=10, scale=None):
    scale, ends = scale or BonusScale(), np.arange(len(rewards))[:, None].repeat(2, 1) % 50 == 49
    for start in range(0, len(rewards), batch):
        own = slice(start, start + batch)
        steps = Transitions(None, None, None, rewards[own], ends[own], ends[own] & False)
        scale.observe(steps, rewards[own], bonus[own], 0.9)
    return scale


@pytest.mark.parametrize("odd", [-1e6, 1e9])
@pytest.mark.parametrize(("step", "batch"), [(0, 1), (1, 1), (150, 10), (2_999, 500)])
def test_the_weight_is_as_without_one_odd_reward_or_bonus(odd, step, batch):
    length = 400 if batch == 1 else STEPS
    for rewards in (DENSE[:length], SPARSE[:length]):
        plain = scale_after(rewards, BONUS[:length], batch)
        odd_reward = scale_after(spoiled(rewards, step, odd), BONUS[:length], batch)
        odd_bonus = scale_after(rewards, spoiled(BONUS[:length], step, odd), batch)
        assert odd_reward.weight() == pytest.approx(plain.weight(), rel=0.1)
        assert (odd_bonus.weight(), odd_bonus.centre) == pytest.approx((plain.weight(), plain.centre), rel=0.1)


def test_the_weight_by_hand():
    """Rewards of 2 sum to 2 / (1 - 0.9) in a long episode, and a constant bonus has its mean for a deviation."""
    assert scale_after(np.full((200, 2), 2.0), np.full((200, 2), 5.0)).weight() == pytest.approx(0.3 * 20 / 5, rel=0.01)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_units_do_not_matter_and_a_first_prize_sets_them(unit):
    assert scale_after(DENSE * unit).weight() == pytest.approx(unit * scale_after(DENSE).weight())
    assert scale_after(DENSE, BONUS * unit).weight() == pytest.approx(scale_after(DENSE).weight() / unit)
    for costs in (0 * DENSE, -1e-3 * unit * DENSE):
        assert scale_after(spoiled(costs, 2_000, unit)).weight() == pytest.approx(
            unit * scale_after(0 * DENSE).weight()
        )


def test_a_lone_reward_and_old_units_are_forgotten_but_a_dry_spell_changes_nothing():
    def weight(*stages):
        scale = BonusScale()
        for rewards in stages:
            scale_after(rewards, batch=100, scale=scale)
        return scale.weight()

    dry = [0 * DENSE] * 4
    unpaid = weight(0 * DENSE, *dry)
    assert weight(spoiled(0 * DENSE, 5, 1e9), *dry) == unpaid
    assert weight(spoiled(-DENSE, 5, 1e9), -DENSE) == pytest.approx(weight(-DENSE, -DENSE), rel=0.1)
    assert weight(7 * SPARSE, *dry) == pytest.approx(7 * unpaid, rel=1e-3)
    assert weight(1e6 * SPARSE, *[SPARSE] * 4) == pytest.approx(unpaid, rel=1e-3)


def test_the_bonuss_old_deviation_is_forgotten(monkeypatch):
    monkeypatch.setattr("sb3_derl.rewards.bonus_scale.MEMORY", 20_000)
    scale = scale_after(DENSE, 3 * BONUS, 100)
    for _ in range(16):
        scale_after(DENSE, BONUS, 100, scale)
    assert scale.weight() == pytest.approx(scale_after(DENSE, BONUS, 100).weight(), rel=0.3)


def test_the_weight_is_saved_and_that_of_format_3_stays():
    saved, loaded = scale_after(DENSE), BonusScale()
    loaded.load_state_dict(bonus_scale(saved.state_dict()))
    saved.restart()
    assert scale_after(SPARSE, scale=loaded).weight() == scale_after(SPARSE, scale=saved).weight()
    old = {"centre": 0.5, "_steps": 99, "_variance": 1.0, "_largest_variance": 4.0, "_largest_return": 10.0}
    loaded.load_state_dict(bonus_scale(old))
    assert (loaded.weight(), loaded.centre) == (0.3 * 10 / 2, 0.5)


@pytest.mark.parametrize("steps", [[], [0], [1], [40, 41, 42, 43], [5_000], [*range(0, 12_000, 1_000)]])
def test_moments_are_those_of_the_other_steps(steps):
    values, moments = np.tile(BONUS, (4, 1)), Moments()
    moments.add(spoiled(values, steps, 1e9))
    others = np.delete(values, steps, axis=0)
    assert moments.totals == pytest.approx([others.size, others.sum(), np.square(others).sum()])


def test_moments_follow_a_lasting_change():
    moments = Moments()
    moments.add(np.concatenate([BONUS, 1e6 * BONUS[:50]]))
    assert moments.totals[1] == pytest.approx(BONUS.sum() + 1e6 * BONUS[:50].sum())


@pytest.mark.parametrize("odd", [999, -1e30])
@pytest.mark.parametrize(("step", "batch"), [(0, 1), (3, 1), (100, 1), (0, 256), (300, 256)])
def test_observations_are_standardised_as_without_an_odd_one(odd, step, batch):
    """The inputs are of any size. The last rests for a while."""
    rows = np.random.default_rng(0).normal([0, 5e4, 0], [1e-3, 1e3, 1], (max(2 * batch, 200), 3)).astype(np.float32)
    rows[:50, 2] = 0
    encoder, glitched = ObservationEncoder(SPACE, th.device("cpu"), True, False), rows.copy()
    glitched[step] = odd * np.array([1, 1e3, 1])
    for start in range(0, len(rows), batch):
        encoder.observe(glitched[start : start + batch])
    np.testing.assert_allclose(encoder(rows), (rows - rows.mean(0)) / rows.std(0), rtol=0.07, atol=0.07)


def batches(count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        states, ends = rng.normal(size=(33, 2, 3)).astype(np.float32), np.arange(64).reshape(32, 2) % 16 > 13
        yield Transitions(states[:-1], rng.integers(3, size=(32, 2)), states[1:], states[:-1, :, 0], ends, ends & False)


@pytest.mark.parametrize(
    ("name", "settings"),
    [(name, {}) for name in REWARDS]
    + [("curiosity_bottleneck", {"use_kl": False})]
    + [(name, {"normalize_observations": False}) for name in ("re3", "pseudo_counts")],
)
@pytest.mark.parametrize("glitch", ["observation", "reward"])
def test_later_bonuses_are_as_large_and_as_varied(name, settings, glitch):
    def last_bonuses(stream):
        scaling = {"normalize_bonus": True, "center_bonus": True}
        reward = make_reward(name, SPACE, ACTION_SPACES["discrete"], 2, seed=0, **scaling, **settings)
        for steps in stream:
            bonus = reward.compute(steps)
            reward.update(steps, steps.rewards)
        return bonus

    plain = list(batches(8))
    first = copy.deepcopy(plain[0])
    if glitch == "reward":
        first = replace(first, rewards=spoiled(first.rewards, 9, -1e6))
    else:
        first.observations[9, 0] = first.next_observations[8, 0] = 1e9
    expected, found = last_bonuses(plain), last_bonuses([first, *plain[1:]])
    assert found.std() == pytest.approx(expected.std(), rel=0.35, abs=0.02)
    assert found.mean() == pytest.approx(expected.mean(), abs=0.2)


def test_the_bottleneck_is_not_asked_to_predict_an_odd_reward():
    (steps,) = batches(1)
    steps = replace(steps, rewards=spoiled(steps.rewards, 9, -1e9))
    reward = make_reward("curiosity_bottleneck", SPACE, ACTION_SPACES["discrete"], 2, seed=0, warmup_steps=0)
    assert reward.update(steps, steps.rewards)["prediction_loss"] < (100 * 3) ** 2
