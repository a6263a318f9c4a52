"""Self-imitation (Oh et al., 2018) of rare successes, in gradient steps of its own."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_derl.common.arrays import each, join, take
from sb3_derl.common.masks import split_masks
from sb3_derl.common.returns import discounted_sum
from sb3_derl.data.rollout import Sequences
from sb3_derl.data.storage_view import StorageView
from sb3_derl.data.successes import Success, Successes
from sb3_derl.learning.input_penalty import InputPenalty, singular_values
from sb3_derl.learning.learner import Learner
from sb3_derl.states.places import Places

#: During a trial the exploiter has one lesson, which is a gradient step, for so many environment steps.
STEPS_FOR_A_LESSON = 32
#: A lesson has about so many steps, from at most so many episodes.
LESSON_STEPS, LESSON_EPISODES = 128, 8
#: An action has its whole weight if it beat its state's value by this share of what a success gains.
FULL_ADVANTAGE = 0.1
#: The weight of a step on a loop. It is not 0, since a loop may be a wait that was needed.
DETOUR_WEIGHT = 0.1
#: An episode is drawn in proportion to the square of its priority plus this.
LEAST_PRIORITY = 0.1


class _Lesson(NamedTuple):
    sequences: Sequences
    actions: np.ndarray
    returns: np.ndarray
    advantages: np.ndarray


class SelfImitation:
    """Copies each action of the successes as far as its return beats its state's value.

    :param config: has ``imitation_coef``.
    :param view: turns stored steps into what the learner sees.
    :param keys: says which observations are one state.
    """

    def __init__(self, config: Any, successes: Successes, view: StorageView, keys: Places) -> None:
        self._config = config
        self._successes = successes
        self._view = view
        self._keys = keys
        self._owed = 0.0

    def observe(self, n_steps: int) -> None:
        """So many environment steps were taken."""
        self._owed += self._successes.is_on_trial * n_steps / STEPS_FOR_A_LESSON

    def __call__(self, learner: Learner) -> None:
        """Give the lessons that are owed."""
        successes = self._successes
        count, self._owed = min(int(self._owed), successes.lessons), self._owed % 1
        successes.lessons -= count
        if not (count and self._config.imitation_coef):
            return
        penalty: InputPenalty | None = None
        # Where most inputs matter, the penalty would erase what is known.
        is_penalised = self._keys.encoder.has_many_bystanders
        with learner.keeping_its_noise():
            for lesson in self._lessons(learner, count):
                learner.losses["imitation_loss"] = loss = learner.imitation_loss(*lesson)
                if is_penalised:
                    penalty = penalty or InputPenalty(singular_values, learner.network, loss, successes.n_steps)
                    loss = loss + penalty()
                learner.descend(learner.optimizers()[0], self._config.imitation_coef * loss, learner.max_grad_norm)

    def _lessons(self, learner: Learner, count: int) -> Iterator[_Lesson]:
        """Draw so many, and leave out any with nothing to teach."""
        successes = self._successes
        studied: dict[int, _Lesson] = {}
        for _ in range(count):
            parts: list[_Lesson] = []
            # The few successes from a start where the policy still fails have the most to teach.
            chances = np.square([episode.priority + LEAST_PRIORITY for episode in successes.episodes])
            for index in np.argsort(learner.random.rng.exponential(size=len(chances)) / chances)[:LESSON_EPISODES]:
                if index not in studied:
                    studied[index] = self._study(learner, successes.episodes[index])
                parts.append(studied[index])
                if sum(len(part.actions) for part in parts) >= LESSON_STEPS:
                    break
            lesson = _joined(parts)
            if lesson.advantages.any():
                yield lesson

    def _study(self, learner: Learner, episode: Success) -> _Lesson:
        """An episode's advantages under the present values. A recurrent policy needs all its steps, in order."""
        length, gamma = len(episode.actions), learner.config.gamma
        rows = np.arange(length)
        if length > LESSON_STEPS and not learner.network.is_recurrent:
            rows = np.sort(learner.random.rng.choice(length, LESSON_STEPS, replace=False))
        observations = with_end = self._view.normalize_obs(take(episode.observations, rows))
        if episode.cut_off_at is not None:
            end = self._view.normalize_obs(each(lambda array: array[None], episode.cut_off_at))
            with_end = join([observations, end])
        values = learner.state_values(Sequences(with_end))

        rewards = learner.limited(self._view.normalize_reward(episode.rewards))
        returns = discounted_sum(rewards, np.full(length, gamma))[rows]
        if episode.cut_off_at is not None:
            returns += np.float32(gamma) ** (length - rows) * values[-1]

        gain = self._view.normalize_reward(np.array([self._successes.gain], np.float32))
        advantages = np.clip((returns - values[: len(rows)]) / (FULL_ADVANTAGE * learner.limited(gain)), 0, 1)
        # A policy that bumps into a wall until it draws another action does succeed, but its greedy self does not.
        if episode.is_detour is None:
            plain = split_masks(episode.observations)[0]
            episode.is_detour = detours(self._keys(plain, length) if self._view.is_for_rewards else range(length))
        advantages[episode.is_detour[rows]] *= DETOUR_WEIGHT
        episode.priority = float(advantages.mean())

        actions, space = episode.actions[rows], learner.policy.action_space
        if isinstance(space, spaces.Box) and not learner.acts_squashed:  # as the environment got them
            actions = actions.clip(space.low.ravel(), space.high.ravel())
        return _Lesson(Sequences(observations, np.arange(len(rows)) == 0), actions, returns, advantages)


def detours(states: Sequence[Hashable]) -> np.ndarray:
    """Which steps of a path drop out when its loops are erased."""
    last_visit = {state: step for step, state in enumerate(states)}
    is_detour, step = np.ones(len(states), bool), 0
    while step < len(states):
        step = last_visit[states[step]]
        is_detour[step] = False
        step += 1
    return is_detour


def _joined(parts: list[_Lesson]) -> _Lesson:
    """One after another, as one sequence."""
    sequences, actions, returns, advantages = zip(*parts, strict=True)
    observations, starts, _ = zip(*sequences, strict=True)
    return _Lesson(Sequences(join(observations), join(starts)), join(actions), join(returns), join(advantages))
