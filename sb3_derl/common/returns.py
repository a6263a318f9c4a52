"""Returns, advantages and off-policy corrections. Every array has the leading axis ``[steps]``."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_MAX_LOG_RATIO = 20.0  # keeps a ratio of two densities, and its square, finite in float32


class Targets(NamedTuple):
    """What an actor-critic update needs for each step. A weight of ``None`` is 1."""

    advantages: np.ndarray
    returns: np.ndarray
    policy_weights: np.ndarray | None = None
    value_weights: np.ndarray | None = None


def discounted_sum(terms: np.ndarray, discounts: np.ndarray) -> np.ndarray:
    """``sums[t] = terms[t] + discounts[t] * sums[t + 1]``, with nothing after the last step."""
    sums = np.array(terms, dtype=np.float32)
    reach, span = np.array(discounts, dtype=np.float32), 1
    while span < len(sums):  # each sum covers ``span`` terms, and ``reach`` is the discount across them
        sums[:-span] += reach[:-span] * sums[span:]
        reach[:-span] *= reach[span:]
        span *= 2
    return sums


def td_errors(
    rewards: np.ndarray, values: np.ndarray, next_values: np.ndarray, terminated: np.ndarray, gamma: float
) -> np.ndarray:
    """One-step errors. ``next_values`` are those of the true next observations, so a time limit bootstraps."""
    return rewards + gamma * np.where(terminated, 0, next_values) - values


def ratios(log_ratios: np.ndarray) -> np.ndarray:
    """Importance weights, from the differences of two log-probabilities."""
    return np.exp(np.minimum(log_ratios, _MAX_LOG_RATIO))


# A correction takes the TD errors, the values, the traces (gamma * lambda, and 0 where an episode ends)
# and the importance weights.
Correction = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], Targets]


def uncorrected(errors: np.ndarray, values: np.ndarray, traces: np.ndarray) -> Targets:
    """Generalised advantage estimation (Schulman et al., 2016), as in SB3."""
    advantages = discounted_sum(errors, traces)
    return Targets(advantages, advantages + values)


def importance(errors: np.ndarray, values: np.ndarray, traces: np.ndarray, rho: np.ndarray) -> Targets:
    """Both losses weighted by ``rho`` (Schäfer et al., 2021, equations 9 and 12)."""
    advantages, returns, _, _ = uncorrected(errors, values, traces)
    return Targets(advantages, returns, rho, rho)


def truncated(errors: np.ndarray, values: np.ndarray, traces: np.ndarray, rho: np.ndarray) -> Targets:
    """Both losses weighted by ``min(1, rho)``."""
    return importance(errors, values, traces, np.minimum(rho, 1))


def vtrace(errors: np.ndarray, values: np.ndarray, traces: np.ndarray, rho: np.ndarray) -> Targets:
    """V-trace (Espeholt et al., 2018), with both of its weights truncated at 1."""
    weights = np.minimum(rho, 1)
    discounts = np.array(traces, dtype=np.float32)
    discounts[:-1] *= weights[1:]
    advantages = discounted_sum(errors, discounts)
    return Targets(advantages, values + weights * advantages, weights)


def optimistic(errors: np.ndarray, values: np.ndarray, traces: np.ndarray, rho: np.ndarray) -> Targets:
    """V-trace, but an action that did better than expected has its full weight in the policy loss.

    A policy then learns from a good action however unlikely it has made that action. The values stay unbiased.
    """
    advantages, returns, _, _ = vtrace(errors, values, traces, rho)
    return Targets(advantages, returns, np.where(advantages > 0, np.float32(1), np.minimum(rho, 1)))


CORRECTIONS: dict[str, Correction] = {
    "importance": importance,
    "truncated": truncated,
    "vtrace": vtrace,
    "optimistic": optimistic,
}
