import numpy as np
import pytest

from sb3_derl.experiments.scores import interquartile_mean, probability_of_improvement, profile, share_at_the_mark

FIRST = {"a": np.array([0.0, 1.0]), "b": np.array([0.2, 0.4]), "c": np.array([0.6, 0.8]), "d": np.array([1.0, 1.0])}
SECOND = {"a": np.array([0.0, 0.5]), "b": np.array([0.1, 0.1]), "z": np.array([1.0])}


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert interquartile_mean(FIRST).value == pytest.approx((0.4 + 0.6 + 0.8 + 1) / 4)


def test_the_bootstrap_draws_within_each_task():
    assert interquartile_mean({"easy": np.ones(4), "hard": np.zeros(4)}) == (0.5, 0.5, 0.5)
    # Both draws are 0 one time in four, and so are both 1.
    assert interquartile_mean({"a": FIRST["a"]}) == (0.5, 0, 1)
    assert str(interquartile_mean(SECOND)) == "0.23"  # one seed gives no interval


def test_a_profile_weighs_tasks_equally():
    assert profile(SECOND, np.array([0, 0.1, 0.9])) == pytest.approx([2.5 / 3, 1.5 / 3, 1 / 3])


def test_the_probability_of_improvement_counts_ties_half_on_shared_tasks():
    assert probability_of_improvement(FIRST, SECOND).value == pytest.approx((2.5 / 4 + 1) / 2)
    assert probability_of_improvement(SECOND, FIRST).value == pytest.approx(1.5 / 8)
    assert probability_of_improvement(FIRST, {"z": np.ones(1)}) is None


def test_the_share_at_the_mark_has_wilsons_interval():
    scores = {"a": np.array([1, 1, 0.99, 1, 1]), "b": np.array([1, 1, 1, 1, 0])}
    assert share_at_the_mark(scores) == pytest.approx((0.8, 0.4902, 0.9433), abs=1e-4)
