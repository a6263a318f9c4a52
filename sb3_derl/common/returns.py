"""Returns, advantages and off-policy corrections. Every array has the leading axis ``[steps]``."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

MAX_LOG_RATIO = 20.0  # keeps a ratio of two densities, and its square, finite in float32
#: The largest importance weight of an error in :func:`unbiased`.
MOST_WEIGHT = 100.0
#: An advantage stands out from so many standard deviations above its batch's mean.
STANDS_OUT = 2.0


class Targets(NamedTuple):
    """What an actor-critic update needs for each step."""

    advantages: np.ndarray
    returns: np.ndarray
    policy_weights: np.ndarray
    value_weights: np.ndarray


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
    return np.exp(np.minimum(log_ratios, MAX_LOG_RATIO))


def uncorrected(errors: np.ndarray, values: np.ndarray, traces: np.ndarray) -> Targets:
    """Generalised advantage estimation (Schulman et al., 2016), as in SB3."""
    advantages = discounted_sum(errors, traces)
    ones = np.ones_like(advantages)
    return Targets(advantages, advantages + values, ones, ones)


# A correction takes the TD errors, the values, the traces (gamma * lambda, and 0 where an episode ends), the
# importance weights, and which actions were scripted rather than drawn.
Correction = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray], Targets]


def importance(errors: np.ndarray, values: np.ndarray, traces: np.ndarray, rho: np.ndarray, _: np.ndarray) -> Targets:
    """Both losses weighted by ``rho`` (Schäfer et al., 2021, equations 9 and 12)."""
    return uncorrected(errors, values, traces)._replace(policy_weights=rho, value_weights=rho)


def truncated(errors: np.ndarray, values: np.ndarray, traces: np.ndarray, rho: np.ndarray, _: np.ndarray) -> Targets:
    """Both losses weighted by ``min(1, rho)``."""
    return importance(errors, values, traces, np.minimum(rho, 1), _)


def vtrace(errors: np.ndarray, values: np.ndarray, traces: np.ndarray, rho: np.ndarray, _: np.ndarray) -> Targets:
    """V-trace (Espeholt et al., 2018), with both of its weights truncated at 1.

    Its values are those of a policy between the two: the one in proportion to ``min(pi, mu)``.
    """
    weights = np.minimum(rho, 1)
    discounts = np.array(traces, dtype=np.float32)
    discounts[:-1] *= weights[1:]
    advantages = discounted_sum(errors, discounts)
    return Targets(advantages, values + weights * advantages, weights, np.ones_like(advantages))


def unbiased(
    errors: np.ndarray, values: np.ndarray, traces: np.ndarray, rho: np.ndarray, is_scripted: np.ndarray
) -> Targets:
    """V-trace whose traces alone are truncated at 1, so that its values are the learner's own policy's.

    ``v_t - V_t = rho_t delta_t + trace_t min(1, rho_t) (v_{t+1} - V_{t+1})``. A scripted action says nothing of the
    others that the policy might take, so its error is left out.
    """
    weights = np.minimum(rho, 1)
    corrections = discounted_sum(np.where(is_scripted, 0, np.minimum(rho, MOST_WEIGHT)) * errors, traces * weights)
    advantages = errors.astype(np.float32)
    advantages[:-1] += traces[:-1] * corrections[1:]
    return Targets(advantages, values + corrections, weights, np.ones_like(advantages))


CORRECTIONS: dict[str, Correction] = {
    "importance": importance,
    "truncated": truncated,
    "vtrace": vtrace,
    "unbiased": unbiased,
    # These two differ from it in `lifted_weights`.
    "optimistic": unbiased,
    "selective": unbiased,
}


def lifted_weights(
    correction: str | None, weights: np.ndarray, advantages: np.ndarray, in_loss: np.ndarray
) -> np.ndarray:
    """A batch's policy weights, with 1 for the actions that did well.

    A truncated weight hides a good action that the policy has made unlikely.

    :param in_loss: the advantages after any normalisation.
    """
    if correction == "optimistic":
        return np.where(in_loss > 0, np.float32(1), weights)
    if correction == "selective":
        # Lifting all that are above 0 would copy the behaviour wherever advantages are mostly noise.
        centred = advantages - advantages.sum() / len(advantages)
        spread = np.sqrt(centred.dot(centred) / len(centred))
        return np.where(centred > STANDS_OUT * spread, np.float32(1), weights)
    return weights
