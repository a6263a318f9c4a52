"""Self-imitation (Oh et al., 2018) of the best episodes, which takes what it cannot repeat for luck."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_derl.common.arrays import Observations, each, join, take
from sb3_derl.common.returns import discounted_sum
from sb3_derl.data.episodes import Episode
from sb3_derl.data.rollout import Sequences
from sb3_derl.data.storage_view import StorageView
from sb3_derl.learning.learner import Learner, LossTerm
from sb3_derl.learning.networks.base import Inputs

#: The episodes that are kept.
N_EPISODES = 16
#: The share of a step's advantage that is put down to luck each time that it is imitated.
LUCK_RATE = 0.25
#: A lesson has about so many steps, and lasts for so many gradient steps.
LESSON_STEPS = 64
LESSON_LENGTH = 8
#: An advantage counts from this share of the values' scale, and up to 1.
LEAST_ADVANTAGE = 0.02
_TIE = 1e-6


@dataclass
class _Kept:
    """:param cut_off_at: the last observation, if a time limit ended the episode.
    :param luck: for each step, the part of its return that the learner could not repeat. NaN until looked at.
    :param doubt: the share of its advantages that has been put down to luck. It starts at that of the next better
        episode, or else a task that pays by chance would keep bringing new episodes to copy.
    :param priority: its steps' mean advantage when last looked at, in units of the values' scale.
    """

    task_return: float
    length: int
    observations: Observations
    actions: np.ndarray
    rewards: np.ndarray
    cut_off_at: Observations | None
    luck: np.ndarray
    doubt: float = 0.0
    priority: float = 1.0


class _Lesson(NamedTuple):
    sequences: Sequences
    actions: np.ndarray
    returns: np.ndarray
    advantages: np.ndarray


@dataclass
class SelfImitation(LossTerm):
    """Copies each action of the best episodes as far as ``R - luck`` beats its state's value.

    Each lesson moves a step's ``luck`` toward ``R - V``. If the return can be repeated, the value rises to meet it, and
    imitation rests until the policy loses it again. If it cannot, ``luck`` takes up the whole gap, and imitation ends.
    """

    view: StorageView
    kept: list[_Kept] = field(default_factory=list)  # best first
    name = "imitation_loss"

    def __post_init__(self) -> None:
        self._steps_since_new = 0
        self._lesson: _Lesson | None = None

    @property
    def best_return(self) -> float | None:
        return self.kept[0].task_return if self.kept else None

    def forget(self) -> None:
        self.kept.clear()

    def add(self, episode: Episode) -> None:
        """Keep an episode if its return is among the best. Of two that tie, the shorter is the better."""
        if len(self.kept) == N_EPISODES and not _is_better(episode, self.kept[-1]):
            return
        place = sum(not _is_better(episode, kept) for kept in self.kept)
        steps = episode.observations, episode.actions, episode.rewards, episode.cut_off_at
        luck = np.full_like(episode.rewards, np.nan)
        doubt = self.kept[place - 1].doubt if place else 0.0
        self.kept.insert(place, _Kept(episode.task_return, episode.length, *steps, luck, doubt))
        del self.kept[N_EPISODES:]
        self._steps_since_new = 0

    def __call__(self, learner: Learner, sequences: Sequences, inputs: Inputs) -> th.Tensor | None:
        if not self.kept:
            return None
        if self._steps_since_new % LESSON_LENGTH == 0:
            self._lesson = self._next_lesson(learner)
        self._steps_since_new += 1
        return None if self._lesson is None else learner.imitation_loss(*self._lesson)

    def _next_lesson(self, learner: Learner) -> _Lesson | None:
        """Steps of episodes that are drawn by their priorities. ``None`` if they have nothing to teach."""
        rng = learner.random.rng
        # The better an episode's rank, the more often it is drawn.
        chances = np.array([(kept.priority + LEAST_ADVANTAGE) / rank for rank, kept in enumerate(self.kept, 1)])
        order = np.argsort(rng.exponential(size=len(chances)) / chances)
        lessons = []
        for index in order:
            lessons.append(self._study(learner, self.kept[index]))
            if sum(len(lesson.actions) for lesson in lessons) >= LESSON_STEPS:
                break
        sequences, actions, returns, advantages = zip(*lessons, strict=True)
        if not any(own.any() for own in advantages):
            return None
        observations, starts, _ = zip(*sequences, strict=True)
        return _Lesson(Sequences(join(observations), join(starts)), join(actions), join(returns), join(advantages))

    def _study(self, learner: Learner, kept: _Kept) -> _Lesson:
        """An episode's advantages under the present values. A recurrent policy needs all its steps, in order."""
        length, gamma = len(kept.actions), learner.config.gamma
        rows = np.arange(length)
        if length > 2 * LESSON_STEPS and not learner.network.is_recurrent:
            rows = learner.random.rng.choice(length, 2 * LESSON_STEPS, replace=False)
        observations = with_end = self.view.normalize_obs(take(kept.observations, rows))
        if kept.cut_off_at is not None:
            end = self.view.normalize_obs(each(lambda array: array[None], kept.cut_off_at))
            with_end = join([observations, end])
        values = learner.state_values(Sequences(with_end))

        rewards = learner.limited(self.view.normalize_reward(kept.rewards))
        returns = discounted_sum(rewards, np.full(length, gamma))[rows]
        if kept.cut_off_at is not None:
            returns += np.float32(gamma) ** (length - rows) * values[-1]
        is_new = np.isnan(kept.luck[rows])
        kept.luck[rows[is_new]] = kept.doubt * np.maximum(returns - values[: len(rows)], 0)[is_new]
        kept.doubt += LUCK_RATE * (1 - kept.doubt)
        returns -= kept.luck[rows]
        gaps = np.maximum(returns - values[: len(rows)], 0)
        kept.luck[rows] += LUCK_RATE * gaps

        advantages = np.minimum(gaps / np.float32(learner.network.popart.scale), 1)
        advantages[advantages < LEAST_ADVANTAGE] = 0
        kept.priority = float(advantages.mean())
        return _Lesson(Sequences(observations, np.arange(len(rows)) == 0), kept.actions[rows], returns, advantages)

    def state_dict(self) -> dict[str, Any]:
        episodes = [{**vars(kept), "luck": kept.luck.copy()} for kept in self.kept]
        return {"kept": episodes, "steps_since_new": self._steps_since_new}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.kept = [_Kept(**kept) for kept in state["kept"]]
        self._steps_since_new = state["steps_since_new"]


def _is_better(episode: Episode, kept: _Kept) -> bool:
    lead = episode.task_return - kept.task_return
    return episode.length < kept.length if abs(lead) <= _TIE * abs(kept.task_return) else lead > 0
