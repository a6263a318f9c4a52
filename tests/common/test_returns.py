import numpy as np
import pytest

from sb3_derl.common.returns import CORRECTIONS, discounted_sum, ratios, td_errors, uncorrected, vtrace

# Three steps with gamma 0.5 and lambda 1. The errors are 1 + 1 - 1, 0 + 2 - 2 and 2 + 4 - 4.
REWARDS, VALUES, NEXT_VALUES = np.array([[1.0, 0, 2], [1, 2, 4], [2, 4, 8]])
ERRORS = td_errors(REWARDS, VALUES, NEXT_VALUES, np.zeros(3, bool), 0.5)
RHO = np.array([2, 0.5, 0.25])


@pytest.mark.parametrize(
    ("name", "advantages", "returns", "policy_weights", "value_weights"),
    [
        ("importance", [1.5, 1, 2], [2.5, 3, 6], [2, 0.5, 0.25], [2, 0.5, 0.25]),
        ("truncated", [1.5, 1, 2], [2.5, 3, 6], [1, 0.5, 0.25], [1, 0.5, 0.25]),
        # v2 = 4 + 0.25 * 2; v1 = 2 + 0.5 * (0 + 0.5 * 0.5); v0 = 1 + 1 * (1 + 0.5 * 0.125)
        ("vtrace", [1.0625, 0.25, 2], [2.0625, 2.125, 4.5], [1, 0.5, 0.25], [1, 1, 1]),
        # The same, but the first error has its whole weight of 2: v0 = 1 + 2 * 1 + 0.5 * 0.125
        ("unbiased", [1.0625, 0.25, 2], [3.0625, 2.125, 4.5], [1, 0.5, 0.25], [1, 1, 1]),
    ],
)
def test_corrections_match_worked_numbers(name, advantages, returns, policy_weights, value_weights):
    targets = CORRECTIONS[name](ERRORS, VALUES, np.full(3, 0.5), RHO, np.zeros(3, bool))
    assert [x.tolist() for x in targets] == [advantages, returns, policy_weights, value_weights]


def test_only_termination_stops_the_bootstrap():
    assert td_errors(REWARDS, VALUES, NEXT_VALUES, np.array([False, True, False]), 0.5).tolist() == [1, -2, 2]


@pytest.mark.parametrize("n_envs", [1, 3])
def test_vtrace_equals_its_definition_as_a_sum(n_envs):
    rng = np.random.default_rng(0)
    errors, values, log_rho = rng.normal(size=(3, 9, n_envs))
    traces, rho = 0.9 * (rng.random((9, n_envs)) > 0.2), np.minimum(ratios(log_rho), 1)
    drawn = np.zeros(rho.shape, bool)
    expected = [
        values[s] + sum(np.prod(traces[s:t] * rho[s:t], axis=0) * rho[t] * errors[t] for t in range(s, 9))
        for s in range(9)
    ]
    np.testing.assert_allclose(vtrace(errors, values, traces, ratios(log_rho), drawn).returns, expected, atol=1e-5)
    for correction in CORRECTIONS.values():
        on_policy = correction(errors, values, traces, np.ones_like(rho), drawn)
        np.testing.assert_allclose(on_policy[:2], uncorrected(errors, values, traces)[:2], atol=1e-5)


def test_discounted_sum():
    assert discounted_sum(np.array([1, 2, 4, 8]), np.array([0.5, 0, 0.5, 0.5])).tolist() == [2, 2, 8, 8]


def test_a_scripted_actions_error_reaches_its_own_advantage_and_no_value():
    targets = CORRECTIONS["unbiased"](ERRORS, VALUES, np.full(3, 0.5), RHO, np.array([False, False, True]))
    assert targets.advantages.tolist() == [1, 0, 2] and targets.returns.tolist() == [3, 2, 4]
