"""Finds what the agent affects. Each action is an experiment, and a twin step repeats it.

Twins are two steps, far apart in time, with the same action and the same values of what the agent is known to affect.
That starts as what responds to the action itself, and grows by whatever changes alike in twins.
"""

from typing import NamedTuple

import numpy as np

from sb3_derl.states.statistics import TINY, covariance, nearest, ratios, standardised, unit_spread, whitening

#: The run so far is cut into so many periods. Steps of one period are not independent evidence.
PERIODS = 16
_ROUNDS = 2  # of finding twins, each by what the last has shown
_ALIKE = 0.3  # the correlation that shows an effect, for an input that changes at every step
_SIGNIFICANT = 4.0  # standard errors
_SELDOM = 0.1  # of all steps
_FORESEEN = 0.85  # twins' next values correlate less than this where an input is noise
_TRACE = 0.2  # and its effect on any next value is less than this, in standard deviations
_REPEATED = 0.4  # the share of a direction's variance by which twins may differ
_STILL = 2e-6  # a change whose variance is less than this share of the value's is a rounding error
_MOST_MATCHED = 96  # dimensions in which twins are compared
_MOST_ACTIONS = 8  # dimensions that are tested


class Steps(NamedTuple):
    """Sampled steps. Actions are flat vectors, and ``periods`` says in which of :data:`PERIODS` each step was."""

    before: np.ndarray
    actions: np.ndarray
    after: np.ndarray
    periods: np.ndarray

    @property
    def halves(self) -> tuple[np.ndarray, np.ndarray]:
        """The steps of the first and third quarters of the run, and the others."""
        is_odd = self.periods * 4 // PERIODS % 2 == 1
        return ~is_odd, is_odd

    @property
    def are_enough(self) -> bool:
        return all(half.sum() >= 48 for half in self.halves)

    def twins(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Steps, and for each the nearest in the other half by state and action. The worst matches are left out."""
        rng = np.random.default_rng(0)
        parts = [  # a random projection keeps distances, roughly
            rows @ rng.standard_normal((rows.shape[1], _MOST_MATCHED), np.float32)
            if rows.shape[1] > _MOST_MATCHED
            else rows
            for rows in (states, self.actions)
        ]
        tie_breaks = 0.02 * rng.random((len(states), 2), np.float32)
        points = np.hstack([*map(unit_spread, parts), tie_breaks], dtype=np.float32)
        twins = np.zeros(len(points), int)
        for half in self.halves:
            twins[half] = np.flatnonzero(~half)[nearest(points[half], points[~half])]
        gaps = np.square(points - points[twins]).sum(axis=1)
        steps = np.flatnonzero(gaps <= max(np.quantile(gaps, 0.7), 0.01))
        return steps, twins[steps]


class Experiment:
    """Judges each input of some standardised steps, or each direction through them.

    :param limits_changes: clip each input's huge changes, which bends directions.
    """

    def __init__(self, steps: Steps, *, limits_changes: bool) -> None:
        self._steps = steps
        changes = steps.after - steps.before
        self._has_changed = changes != 0
        self._is_clock = changes.std(axis=0) < 0.01 * np.abs(changes.mean(axis=0))  # all its changes are the same
        if limits_changes:  # or a few huge ones, as in a crash, would decide every correlation
            counts = self._has_changed.sum(axis=0, dtype=np.float32) + TINY
            limits = 8 * np.square(np.sqrt(np.abs(changes)).sum(axis=0) / counts)
            changes = changes.clip(-limits, limits)
        self._changes = changes - changes.mean(axis=0)

        # The policy sees bystanders too, so what the observation explains is taken out of both actions and changes.
        self._whitening = whitening(covariance(steps.before), 0.01)
        white, actions = steps.before @ self._whitening, unit_spread(steps.actions)
        self._rest, actions = (rows - white @ covariance(white, rows) for rows in (self._changes, actions))
        # An action's effect is taken to be linear in the observation.
        features = np.hstack([white, np.ones_like(white[:, :1])])
        self._effects = np.zeros_like(changes)
        for action in _components(actions).T:
            self._effects += self._predicted(action[:, None] * features, self._rest)

    def _predicted(self, white: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Each half's ``targets``, by a regression on ``white`` that is fitted on the other half."""
        predictions = np.zeros_like(targets)
        for half in self._steps.halves:
            predictions[~half] = white[~half] @ covariance(white[half], targets[half])
        return predictions

    def inputs(self) -> tuple[np.ndarray, np.ndarray]:
        """Which inputs are shown to be affected, and which to be bystanders. Of the others it is too early to say."""
        before, changes, periods = self._steps.before, self._changes, self._steps.periods
        share = self._has_changed.mean(axis=0)
        groups = self._groups(share)
        # Just when an input changes is hard to foresee if it seldom does, so less is asked of it.
        bar = _ALIKE * np.maximum(np.sqrt(share), (self._has_changed @ groups > 0).mean(axis=0))
        # In a group, all ways of changing weigh the same: a one-hot's slow drift along a line as much as its flicker.
        balanced = changes @ whitening(covariance(changes) * groups, 1e-3 * changes.var(axis=0).min())

        is_affected = _agree(self._rest, self._effects, groups, periods).exceeds(bar * 2 / 3)
        for _ in range(_ROUNDS):
            causes = before[:, is_affected] @ whitening(covariance(before[:, is_affected]), 0.01)
            is_affected |= _agree(balanced, self._predicted(causes, balanced), groups, periods).exceeds(bar)
            one, other = self._steps.twins(before[:, is_affected])
            is_comparable = (share > _SELDOM) | (before[one] == before[other])  # a key is picked up only once
            alike = _agree(changes[one] * is_comparable, changes[other] * is_comparable, groups, periods[one])
            if not (alike.exceeds(bar) & ~is_affected).any():
                break
            is_affected |= alike.exceeds(bar)
        is_noise = self._is_noise(one, other)
        is_affected &= ~(is_noise | self._is_clock)
        # With no effect to go by, twins are no twins, and their differences show nothing.
        is_unaffected = (alike.falls_short(bar) | self._is_clock) & ~is_affected & is_affected.any()
        return is_affected, is_noise | is_unaffected

    def _groups(self, share: np.ndarray) -> np.ndarray:
        """``[inputs, inputs]``: 1 between inputs that change together, as a one-hot's do. They pool their evidence."""
        has_changed = (self._has_changed & (share < 0.5)).astype(np.float32)
        is_linked = (np.abs(covariance(standardised(self._changes))) > 0.2) & (has_changed.T @ has_changed >= 4)
        first = np.arange(len(share))
        while (first > (linked := np.where(is_linked, first, len(first)).min(axis=1))).any():
            first = np.minimum(first, linked)
        return np.asarray(first[:, None] == first, np.float32)

    def _is_noise(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Whether twins end up different in each input, and that leaves no trace. The agent may still switch it on."""
        before, _, after, periods = self._steps
        alone = np.eye(before.shape[1], dtype=np.float32)
        foreseen = _agree(after[one], after[other], alone, periods[one])
        lasting = _agree(before[one] - before[other], after[one] - after[other], alone, periods[one])
        weights = self._whitening @ self._whitening @ covariance(before, after)  # of a regression of after on before
        correlations = covariance(standardised(before))
        weights = np.abs(weights) * (np.abs(correlations) > 0.9).sum(axis=1, keepdims=True)  # copies share one weight
        is_noise = (weights.max(axis=1) < _TRACE) & (lasting.correlation < 2 * _TRACE)
        is_noise &= (foreseen.correlation < _FORESEEN) & (foreseen.events > 16)
        # A seldom visited cell of a one-hot has small weights too, but not as a share of each input's range. That
        # measure needs more steps, so it is not asked of inputs that are switched on together.
        ranges = np.ptp(before, axis=0) + np.ptp(after, axis=0)
        has_company = (correlations[:, is_noise] > _ALIKE).sum(axis=1) > 1
        return np.asarray(is_noise & (has_company | ((weights * ranges[:, None] / ranges).max(axis=1) < _TRACE)))

    def directions(self, rows: np.ndarray, known: np.ndarray) -> np.ndarray:
        """``[columns, bystanders]``: how each shows in ``rows``. The inputs must be uncorrelated.

        :param rows: ``[steps, columns]``, the next observations that the inputs were made from.
        :param known: ``[steps, width]``, further inputs that the agent affects.
        """
        steps, (count, size) = self._steps, self._changes.shape
        actions = _components(unit_spread(steps.actions))
        after = steps.after - actions @ covariance(actions, steps.after)
        axes, traces, _ = np.linalg.svd(covariance(steps.before, after))
        fleeting, identity = axes[:, traces < 1.5 * _TRACE], np.eye(size, dtype=np.float32)
        lasting = identity - fleeting @ fleeting.T
        changes, rest, effects = self._changes, self._rest, self._effects

        filters, _ = ratios(covariance(rest, effects), covariance(rest) + 1e-3 * identity)
        response = _agree(rest @ filters, effects @ filters, identity, steps.periods).correlation
        by_chance = min(2.5 * np.sqrt(size / count), 0.4)  # the best of many directions
        kept = filters[:, (response > _ALIKE * 2 / 3 + by_chance) & ((changes @ filters).var(axis=0) > 0.01)]
        direct = kept @ np.linalg.lstsq(changes @ kept, changes)[0]  # picks out the part of a change that responds
        # This makes a bystander of what changes only between episodes, unless it is rare, as a key is at first.
        still = 3 * _STILL * covariance(steps.before[_is_in_smaller_half(steps.before)])
        total = 2 * covariance(changes) + _STILL * identity
        for _ in range(_ROUNDS):
            one, other = steps.twins(np.hstack([known, steps.before @ lasting @ np.linalg.qr(kept)[0]]))
            # Rare changes are among the larger differences, which are left out. So they count.
            unlike = changes[one] - changes[other]
            unlike = unlike[_is_in_smaller_half(unlike @ whitening(total, 0))]
            filters, shares = ratios(covariance(unlike - unlike @ direct) + still, total)
            own = changes @ filters
            pace = own.var(axis=0) / np.square(filters).sum(axis=0)
            # In whole numbers, a slow drift changes at few steps, and so hides among the rare changes.
            is_kept = shares < np.where(pace < 1e-3, _REPEATED / 4, _REPEATED)
            # A direction in which twins match poorly stays, if the action or the others predict its change.
            causes = steps.before @ np.linalg.qr(filters[:, is_kept])[0]
            predicted = _agree(own, self._predicted(causes, own) + effects @ filters, identity, steps.periods)
            is_kept |= predicted.exceeds(np.full(size, 2 * _ALIKE)) & (pace > _STILL)
            kept = filters[:, is_kept]
            if is_kept.all():
                break
        if shares.min() > _REPEATED / 4:  # twins repeat nothing well, so they are no twins
            return rows[:0].T

        gaps, row_gaps = steps.after[one] - steps.after[other], rows[one] - rows[other]
        # Twins that end in the same state differ by bystanders alone.
        is_same = _is_in_smaller_half(gaps @ (lasting @ np.linalg.qr(kept)[0]))
        moving = _patterns(row_gaps[is_same], gaps[is_same], filters[:, ~is_kept])
        filters, shares = ratios(
            covariance(gaps @ fleeting), 2 * covariance(after @ fleeting) + 1e-3 * fleeting.T @ fleeting
        )
        return np.hstack([moving, _patterns(row_gaps, gaps, fleeting @ filters[:, shares > 1 - _REPEATED])])


class _Agreement(NamedTuple):
    correlation: np.ndarray
    errors: np.ndarray  # the correlation in standard errors
    events: np.ndarray  # the steps that it rests on

    def exceeds(self, bar: np.ndarray) -> np.ndarray:
        return np.asarray((self.correlation > bar) & (self.errors > _SIGNIFICANT))

    def falls_short(self, bar: np.ndarray) -> np.ndarray:
        return np.asarray(self.correlation + np.sqrt(2 * bar / self.events) < bar)


def _agree(one: np.ndarray, other: np.ndarray, groups: np.ndarray, periods: np.ndarray) -> _Agreement:
    """How well each column of ``one`` agrees with that of ``other``, summed over its group."""
    squares = one * one
    sums = (np.arange(PERIODS)[:, None] == periods).astype(np.float32) @ (one * other) @ groups
    totals = np.array(
        [squares.sum(axis=0), np.einsum("ij,ij->j", other, other), np.einsum("ij,ij->j", squares, squares)]
    )
    size, other_size, peaks = totals @ groups.astype(np.float64) + TINY
    errors = sums.mean(axis=0) * np.sqrt(PERIODS) / (sums.std(axis=0, ddof=1) + TINY)
    return _Agreement(sums.sum(axis=0) / np.sqrt(size * other_size), errors, size**2 / peaks)


def _components(actions: np.ndarray) -> np.ndarray:
    """The largest principal components, standardised."""
    _, sizes, axes = np.linalg.svd(actions[:: 1 + actions.shape[1] // 64], full_matrices=False)
    return standardised(actions @ axes[sizes > 0.03 * sizes[0]][:_MOST_ACTIONS].T)


def _is_in_smaller_half(rows: np.ndarray) -> np.ndarray:
    sizes = np.vecdot(rows, rows)
    return np.asarray(sizes <= np.median(sizes))


def _patterns(row_gaps: np.ndarray, gaps: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """What one standard deviation along the filters adds to a row, by a regression between twins."""
    causes = gaps @ np.linalg.qr(filters)[0]
    return covariance(row_gaps, causes) @ np.linalg.matrix_power(whitening(covariance(causes), 1e-3), 2)
