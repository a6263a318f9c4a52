"""What is left of a picture without its bystanders."""

import numpy as np

from sb3_derl.states.bystanders import bystander_patterns, judge_inputs, unblended
from sb3_derl.states.twins import Steps

_SHADES = 6  # above a pixel's usual value, and as many below
_REPEATS = 0.15  # how often twins must repeat a shade, beside those that they repeat best
_LARGE = 0.15  # the share of all pixels that a backdrop covers, at times


class Foreground:
    """A thumbnail's difference from the usual one, without a stack's earlier frames and without bystanders.

    Those that cover much, as a backdrop does, are directions that are projected out. Sprites and noise show as shades
    that a pixel takes in one step and not in its twin. Such a shade of that pixel counts as the usual one.
    """

    def __init__(self, depth: int, area: int) -> None:
        self._depth, self._area = depth, area
        self.pixels = np.arange(depth * area)
        self._see_all()

    def _see_all(self) -> None:
        size = len(self.pixels)
        self.usual, self.scales = np.zeros(size, np.float32), np.ones(size, np.float32)
        self.blend = np.zeros((2, size, 0), np.float32)
        self.is_counted = np.ones((size, 2 * _SHADES + 1), bool)

    def _deviations(self, thumbnails: np.ndarray) -> np.ndarray:
        return unblended((thumbnails.take(self.pixels, axis=1) - self.usual) * self.scales, self.blend)

    def _shades(self, deviations: np.ndarray) -> np.ndarray:
        """Flat indices into ``is_counted``. Shades are finer near the usual value."""
        shades = np.copysign(np.sqrt(np.minimum(np.abs(deviations), 1)), deviations) * _SHADES + (_SHADES + 0.5)
        return np.asarray(shades.astype(np.int32) + np.arange(0, self.is_counted.size, 2 * _SHADES + 1))

    def __call__(self, thumbnails: np.ndarray) -> np.ndarray:
        deviations = self._deviations(thumbnails)
        return deviations if self.is_counted.all() else deviations * self.is_counted.take(self._shades(deviations))

    def fit(self, steps: Steps) -> None:
        before, after = (rows.reshape(len(rows), self._depth, self._area) for rows in (steps.before, steps.after))
        # A stack's earlier frame shows, at each step, what another channel has shown.
        is_copy = np.array([(after[:, [own]] == before).all(axis=(0, 2)) for own in range(self._depth)])
        is_new = is_copy.diagonal() | ~is_copy.any(axis=1)
        is_new |= not is_new.any()
        self.pixels = np.flatnonzero(np.repeat(is_new, self._area))
        self._see_all()
        self.usual = np.median(after[:, is_new], axis=0).ravel()
        ranges = np.ptp(after[:, is_new], axis=(0, 2))  # each channel may have its own units
        self.scales /= np.repeat(np.where(ranges > 0, ranges, min(ranges[ranges > 0], default=1)), self._area)
        if steps.are_enough:
            self._find_backdrop(steps)
            self._find_shades(steps)

    def _find_backdrop(self, steps: Steps) -> None:
        before, after = self._deviations(steps.before), self._deviations(steps.after)
        varying = np.flatnonzero(after.var(axis=0) > 1e-12)
        if len(varying) < 2:
            return
        mean = after.mean(axis=0)
        centred = steps._replace(before=(before - mean)[:, varying], after=(after - mean)[:, varying])
        patterns = bystander_patterns(centred, before[:, :0])
        if np.quantile((np.abs(after) > 0.02).mean(axis=1), 0.99) < _LARGE:
            # There is no backdrop. Small things are left to the shades, unless one outweighs all else in a step.
            patterns = patterns[:, np.square(patterns).sum(axis=0) > 0.2 * np.square(after - before).sum(axis=1).mean()]
        directions = np.zeros((len(mean), patterns.shape[1]), np.float32)
        directions[varying] = patterns / np.linalg.norm(patterns, axis=0)
        self.blend = np.array([directions, directions])
        self.usual += np.median(unblended(after, self.blend), axis=0) / self.scales

    def _find_shades(self, steps: Steps) -> None:
        before, after = self._deviations(steps.before), self._deviations(steps.after)
        # Twins are not matched in pixels where only bystanders show, or a guard on a round would repeat itself.
        coarse = steps._replace(before=np.rint(3 * before), after=np.rint(3 * after))
        _, is_bystander = judge_inputs(coarse, np.zeros(before.shape[1], bool))
        one, other = steps.twins(before[:, ~is_bystander])
        first, then = self._shades(before), self._shades(after)
        has_changed = first != then
        is_test = has_changed[one] & (first[one] == first[other])
        # A place that was found late has no twin in the other half of the run, which shows nothing against it.
        is_in_both = np.logical_and(*(self._count(then[half]) > 0 for half in steps.halves))
        is_test &= is_in_both.take(then[one])
        is_repeat = is_test & ~is_bystander & (np.abs(after[one] - after[other]) <= np.abs(after[one]) / 3)
        tests, repeats = self._count(then[one][is_test]), self._count(then[one][is_repeat])
        # A shade that a pixel has seldom taken is judged as the channel's other pixels show, and failing that, counts.
        tested, repeated = ((own / np.maximum(tests, 1)).mean(axis=1, keepdims=True) for own in (tests, repeats))
        shares = (repeats + (repeated + 0.02) / (tested + 0.02)) / (tests + 1)
        best = max(np.quantile([0, *shares[tests > 8]], 0.99), 0.3)
        # One that is common, though no step brings or ends it, is drawn for the episode.
        is_drawn = (self._count(then) > 32) & (self._count(first[has_changed]) + self._count(then[has_changed]) == 0)
        is_drawn[..., _SHADES] = False
        self.is_counted = ((shares >= _REPEATS * best) & ~is_drawn).reshape(self.is_counted.shape)

    def _count(self, shades: np.ndarray) -> np.ndarray:
        """``[channels, pixels, shades]``."""
        return np.bincount(shades.ravel(), minlength=self.is_counted.size).reshape(-1, self._area, 2 * _SHADES + 1)
