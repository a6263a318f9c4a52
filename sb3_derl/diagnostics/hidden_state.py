"""Whether the past says something about what happens next that the present observation does not."""

import numpy as np

from sb3_derl.common.arrays import flatten
from sb3_derl.data.transitions import Transitions
from sb3_derl.states.cells import mixed
from sb3_derl.states.encoder import StateEncoder

_FEWEST_STEPS = 200
_FEWEST_PAIRS = 30
_LEFT_UNEXPLAINED = 0.25  # the past must leave at most this share of what the present leaves
_MOSTLY = 0.5
_MOST_INPUTS = 16


def has_hidden_state(steps: Transitions, encoder: StateEncoder) -> bool:
    count = steps.rewards.size
    if count < _FEWEST_STEPS:
        return False
    before, after = (
        encoder.rows(encoder.selected(flatten(observations), count), count)
        for observations in (steps.observations, steps.next_observations)
    )
    if encoder.is_exact:
        keys = (encoder.coarse_keys(rows).reshape(steps.rewards.shape) for rows in (before, after))
        return _outcomes_follow_the_past(steps, *keys)
    columns = np.flatnonzero(encoder.survey.widths)
    return len(columns) <= _MOST_INPUTS and _has_hidden_momentum(steps, before[:, columns], after[:, columns])


def _outcomes_follow_the_past(steps: Transitions, states: np.ndarray, next_states: np.ndarray) -> bool:
    """The same action in the same state ends differently, unless the episode began alike or came the same way."""
    times = np.arange(len(states))[:, None]
    is_start = np.concatenate([np.zeros_like(steps.dones[:1]), steps.dones[:-1]])
    began = np.maximum.accumulate(np.where(is_start, times, -1), axis=0)
    is_known = began >= 0
    actions = np.unique(flatten(steps.actions), axis=0, return_inverse=True)[1].reshape(states.shape)
    causes = mixed(states + actions.astype(np.uint64))[is_known]
    for moments in (began, np.minimum(began + 1, times), np.maximum(times - 1, began)):
        pasts = np.take_along_axis(states, moments, axis=0)[is_known]
        for outcomes in (steps.rewards[is_known], next_states[is_known]):
            is_uncertain = np.isin(causes, _with_several(causes, outcomes))
            own, results = causes[is_uncertain], outcomes[is_uncertain]
            alone = _disagreement(own, results)
            if _disagreement(mixed(own) + pasts[is_uncertain], results) < _LEFT_UNEXPLAINED * alone:
                return True
    return False


def _with_several(causes: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    order = np.lexsort([outcomes, causes])
    causes, outcomes = causes[order], outcomes[order]
    return causes[1:][(causes[1:] == causes[:-1]) & (outcomes[1:] != outcomes[:-1])]


def _disagreement(causes: np.ndarray, outcomes: np.ndarray) -> float:
    """How often two steps with the same cause have different outcomes. NaN if there are too few such pairs."""
    order = np.lexsort([np.random.default_rng(0).random(len(causes)), causes])
    is_pair = causes[order][1:] == causes[order][:-1]
    differs = (outcomes[order][1:] != outcomes[order][:-1])[is_pair]
    return float(differs.mean()) if len(differs) >= _FEWEST_PAIRS else np.nan


def _has_hidden_momentum(steps: Transitions, before: np.ndarray, after: np.ndarray) -> bool:
    """Some input's change cannot be told from the inputs and the action, but can from its last change."""
    n_envs = steps.rewards.shape[1]
    follows = ~steps.dones[:-1].ravel()
    changes = (after - before).astype(np.float64)
    present = np.column_stack([before, steps.actions.reshape(len(before), -1)[:, :_MOST_INPUTS]])[n_envs:][follows]
    if len(present) < _FEWEST_STEPS:
        return False
    present = np.column_stack([np.ones(len(present)), (present - present.mean(axis=0)) / (present.std(axis=0) + 1e-30)])
    first, second = np.triu_indices(present.shape[1])
    products = present[:, first] * present[:, second]
    targets = changes[n_envs:][follows]
    targets /= targets.std(axis=0) + 1e-30
    last = changes[:-n_envs][follows]

    def unexplained(features: np.ndarray) -> np.ndarray:
        return (targets - features @ np.linalg.lstsq(features, targets)[0]).var(axis=0)

    alone = unexplained(products)
    with_the_past = unexplained(np.column_stack([products, last / (last.std(axis=0) + 1e-30)]))
    return bool(((alone > _MOSTLY) & (with_the_past < _LEFT_UNEXPLAINED * alone)).any())
