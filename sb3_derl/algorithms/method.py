"""What the loop asks of a way of learning: actions for the environments, and a use for the steps that follow."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.logger import Logger

from sb3_derl.algorithms.collector import Collected, Collector
from sb3_derl.common.randomness import Randomness
from sb3_derl.data.episodes import Episode
from sb3_derl.exploration.behaviour import Decision
from sb3_derl.learning.learner import Learner
from sb3_derl.rewards.runner import RewardRunner
from sb3_derl.states.coverage import Coverage


class Parts(NamedTuple):
    """What every method is built from.

    :param learners: by their roles, which are also their names in saved files.
    :param main: the learner that the stock arguments configure, and that ``predict`` uses.
    :param runner: computes the bonus, if there is one.
    :param coverage: counts the states seen.
    :param random: the model's own random numbers.
    """

    learners: dict[str, Learner]
    main: Learner
    runner: RewardRunner | None
    coverage: Coverage
    random: Randomness

    def bonus(self, steps: Collected) -> np.ndarray:
        """Count the states that these steps reached, and give each step its bonus."""
        bonus = np.zeros_like(steps.raw.rewards)
        if self.runner:
            self.runner.gamma = self.main.config.gamma
            bonus = steps.blank(self.runner.bonus(steps.raw))
        self.coverage.add(steps.raw)
        return bonus


class Outcome(NamedTuple):
    """What became of some steps, for the run's record: the episodes that they end, and who acted for what bonus."""

    episodes: list[Episode]
    bonus: np.ndarray
    bonus_weight: float
    exploits: np.ndarray | None = None


class Method(ABC):
    uses_masks = False

    @abstractmethod
    def restart(self, collector: Collector) -> None:
        """The environments were reset or replaced, so the next steps do not follow on from the last."""

    def begin_episodes(self, envs: list[int]) -> None:  # noqa: B027
        """These environments are about to take an episode's first step."""

    @abstractmethod
    def act(self, collector: Collector) -> Decision:
        """The next action in each environment."""

    @abstractmethod
    def observe(self, steps: Collected) -> Outcome:
        """Give the learners the latest steps."""

    def train_others(self, is_round_over: bool) -> None:  # noqa: B027
        """Update any learner but the main one whose turn has come."""

    @abstractmethod
    def bonus_weight(self) -> float:
        """The present weight of the bonus."""

    @abstractmethod
    def memories(self) -> dict[str, Any]:
        """What is saved beside the parts: objects with a ``state_dict`` of plain data, by name."""

    def record(self, logger: Logger) -> None:  # noqa: B027
        """Log its own curves."""

    def facts(self) -> dict[str, Any]:
        """What a diagnosis needs to know about it."""
        return {}
