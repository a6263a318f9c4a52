"""Drawing steps from a replay, with their n-step returns."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sb3_derl.common.arrays import Observations, as_array, each, join
from sb3_derl.common.masks import split_masks, with_masks
from sb3_derl.common.overrides import assigned_methods
from sb3_derl.data import buffers
from sb3_derl.data.buffers import at, chains
from sb3_derl.data.hindsight import ACHIEVED, HORIZON, RELABELLED_SHARE, with_goals
from sb3_derl.data.replay import Replay
from sb3_derl.data.transitions import Transitions

#: What was greedy long ago may no longer be, so beyond this age a cut return spans at most so many steps.
RECENT_STEPS, OLD_N_STEPS = 20_000, 3


class Shaping(NamedTuple):
    """An explorer's reward is ``extrinsic * reward + intrinsic * (bonus - centre)``.

    :param recompute: gives the present bonus of replayed steps, from those steps and what was kept beside them.
    """

    recompute: Callable[[Transitions, np.ndarray | None], np.ndarray] | None
    intrinsic: float
    extrinsic: float
    centre: float


class Sample(NamedTuple):
    """A return covers n steps, or fewer at the end of an episode or of the data. Box actions run from -1 to 1.

    :param rows: where the steps lie in the buffer, if that is known.
    :param last_discounts: for the value of ``last_observations``. It is 0 after termination.
    :param weights: 1, or 0 for a step that has no valid target.
    """

    rows: np.ndarray | None
    observations: Observations
    actions: np.ndarray
    returns: np.ndarray
    last_observations: Observations
    last_discounts: np.ndarray
    weights: np.ndarray

    def followed_by(self, other: "Sample") -> "Sample":
        """``rows`` stay those of the first part."""
        if split_masks(self.observations)[1] is None:  # a buffer of the user's own does not say which it drew
            other = other._replace(observations=split_masks(other.observations)[0])
        return Sample(self.rows, *map(join, zip(self[1:], other[1:], strict=True)))


class Sampler:
    """From SB3's plain buffers it draws n-step returns itself, by priority if asked. Any other class draws its own.

    :param shaping: makes the returns an explorer's. Its steps are drawn without priorities.
    :param cuts: end a return before any later step whose extra ``is_greedy`` is false.
    :param limits_rewards: clip a reward that is far larger than any that recurs.
    """

    def __init__(
        self, replay: Replay, n_steps: int, gamma: float, shaping: Shaping | None, cuts: bool, limits_rewards: bool
    ) -> None:
        self._buffer = replay.buffer
        self._notes = replay.current_notes()
        self._view = replay.view
        self._hindsight = replay.hindsight if shaping is None and replay.relabels else None  # no goal changes a bonus
        self._n_steps = n_steps
        self._gamma = gamma
        self._shaping = shaping
        self._cuts = cuts
        self._limits_rewards = limits_rewards

    def draw(self, batch_size: int, rng: np.random.Generator) -> Sample:
        buffer, priorities = self._buffer, self._notes.priorities
        if not buffers.is_plain(buffer):
            # The steps come raw, as a reward needs them, and are normalised here.
            if buffers.samples_as_in_sb3(buffer) and not assigned_methods(buffer):
                return self._from_batch(*buffers.with_rows(buffer, partial(buffer.sample, batch_size)))
            return self._from_batch(buffer.sample(batch_size, env=None), None)
        if not buffer.size():
            raise ValueError("The replay buffer is empty")
        if priorities and self._shaping is None:
            return self._from_rows(priorities.draw(batch_size, rng), rng)
        count = min(self._notes.n_current, buffer.size())
        rows = rng.integers(count * buffer.n_envs, size=batch_size)
        if count < buffer.size():
            rows = (rows + (buffer.pos - count) * buffer.n_envs) % buffer.dones.size
        return self._from_rows(rows, rng)

    def _from_rows(self, rows: np.ndarray, rng: np.random.Generator) -> Sample:
        buffer, notes, view = self._buffer, self._notes, self._view
        ahead, counted = chains(buffer, rows, self._n_steps, notes.ends)
        if self._cuts and "is_greedy" in notes.extras:
            counted[:, 1:] &= np.logical_and.accumulate(notes.extras["is_greedy"].take(ahead[:, 1:]), axis=1)
            ages = (buffer.pos * buffer.n_envs - 1 - rows) % buffer.dones.size
            counted[ages > RECENT_STEPS, OLD_N_STEPS:] = False
        relabelled = np.flatnonzero(rng.random(len(rows)) < RELABELLED_SHARE) if self._hindsight else rows[:0]
        counted[relabelled, 1:] = False  # the later actions were meant for another goal
        lengths = counted.sum(axis=1)
        last = ahead[np.arange(len(rows)), lengths - 1]
        weights = np.ones(len(rows), np.float32)
        if "masks" in notes.extras:
            # After a time limit the legal actions are unknown, so such a return stops one step sooner.
            is_cut = (buffer.dones.take(last) * buffer.timeouts.take(last)) > 0
            weights[is_cut & (lengths == 1)] = 0
            lengths = np.maximum(lengths - is_cut, 1)
            counted = np.arange(self._n_steps) < lengths[:, None]
            last = ahead[np.arange(len(rows)), lengths - 1]

        powers = np.float32(self._gamma) ** np.arange(self._n_steps + 1, dtype=np.float32)
        rewards = buffer.rewards.take(ahead)
        goes_on = buffer.dones.take(last) == buffer.timeouts.take(last)
        before, after = at(buffer.observations, rows), at(buffer.next_observations, last)
        if (hindsight := self._hindsight) and len(relabelled):
            goals = self._later_goals(rows[relabelled], rng)
            before, after = with_goals(before, relabelled, goals), with_goals(after, relabelled, goals)
            # An episode that ended at its own goal would have gone on. One that ended for another cause would not.
            goes_on[relabelled] |= hindsight.ends_at_the_goal(rewards[relabelled, 0])
            rewards[relabelled, 0] = hindsight.rewards(after[ACHIEVED][relabelled], goals)
            goes_on[relabelled] &= ~hindsight.ends_at_the_goal(rewards[relabelled, 0])
        returns = (self._rewards(rewards) * counted) @ powers[:-1]
        return Sample(
            rows=rows,
            observations=with_masks(view.normalize_obs(before), notes.extra("masks", rows)),
            actions=at(buffer.actions, rows),
            returns=self._shaped(returns, ahead, counted),
            last_observations=with_masks(view.normalize_obs(after), notes.extra("next_masks", last)),
            last_discounts=powers[lengths] * goes_on * weights,
            weights=weights,
        )

    def _later_goals(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """For each row, what it or a later step of its episode achieved."""
        ahead, counted = chains(self._buffer, rows, HORIZON, self._notes.ends)
        later = ahead[np.arange(len(rows)), rng.integers(counted.sum(axis=1))]
        return at(self._buffer.next_observations[ACHIEVED], later)

    def _from_batch(self, batch: Any, rows: np.ndarray | None) -> Sample:
        """From what the buffer's own ``sample`` returned."""
        buffer, notes, view = self._buffer, self._notes, self._view
        before, after = (each(as_array, tensors) for tensors in (batch.observations, batch.next_observations))
        returns = self._rewards(as_array(batch.rewards).ravel())
        discounts = self._gamma if batch.discounts is None else as_array(batch.discounts).ravel()
        discounts = discounts * (1 - as_array(batch.dones).ravel())

        if rows is not None:
            ahead, counted = chains(buffer, rows, getattr(buffer, "n_steps", 1), notes.ends)
            returns = self._shaped(returns, ahead, counted)
            masks = notes.extra("masks", rows)
            next_masks = notes.extra("next_masks", ahead[np.arange(len(rows)), counted.sum(axis=1) - 1])
        else:
            returns = self._shaped_without_rows(returns, batch)
            masks = None
            next_masks = notes.next_masks_of(after) if "masks" in notes.extras else None
        weights = np.ones(len(returns), np.float32)
        if next_masks is not None:
            weights[~next_masks.any(axis=1) & (discounts > 0)] = 0
        before, after = with_masks(view.normalize_obs(before), masks), with_masks(view.normalize_obs(after), next_masks)
        return Sample(rows, before, as_array(batch.actions), returns, after, np.float32(discounts) * weights, weights)

    def _rewards(self, stored: np.ndarray) -> np.ndarray:
        return self._view.normalize_reward(self._notes.reward_limit.clip(stored) if self._limits_rewards else stored)

    def _shaped(self, returns: np.ndarray, ahead: np.ndarray, counted: np.ndarray) -> np.ndarray:
        shaping = self._shaping
        if shaping is None:
            return returns
        bonuses = buffers.discounted_bonus(partial(self._bonus_at, shaping), ahead, counted, self._gamma)
        return shaping.extrinsic * returns + shaping.intrinsic * bonuses

    def _bonus_at(self, shaping: Shaping, rows: np.ndarray) -> np.ndarray:
        if shaping.recompute is None:
            return np.zeros(len(rows), np.float32)
        if not self._view.is_for_rewards:  # the replay lacks what the reward sees, and so has the bonus itself
            stored = self._notes.extra("bonus", rows)
            return np.zeros(len(rows), np.float32) if stored is None else stored - shaping.centre
        steps = buffers.transitions_at(self._buffer, rows)
        return shaping.recompute(steps, self._notes.extra("kept", rows)) - shaping.centre

    def _shaped_without_rows(self, returns: np.ndarray, batch: Any) -> np.ndarray:
        """Nothing is known of these steps' episodes, so each counts as new to its own."""
        shaping = self._shaping
        if shaping is None or shaping.recompute is None:
            return returns if shaping is None else shaping.extrinsic * returns
        if not self._view.is_for_rewards:
            name = type(self._buffer).__name__
            raise ValueError(f"{name} draws its own steps, so VecNormalize must be outside any frame stack")
        bonus = shaping.recompute(buffers.transitions_in(self._buffer, batch), None) - shaping.centre
        return shaping.extrinsic * returns + shaping.intrinsic * bonus
