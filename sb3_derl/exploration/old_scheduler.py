"""Deciding who acts in each episode, and how much the bonus weighs."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from sb3_derl.data.episodes import Episode, Role
from sb3_derl.data.transitions import Transitions


class Experience(NamedTuple):
    """The latest steps: raw, with the rewards as the agent got them, their bonus, and the episodes that they end."""

    raw: Transitions
    rewards: np.ndarray
    bonus: np.ndarray
    episodes: list[Episode]
    #: The explorer's discount.
    gamma: float


class RewardWeights(NamedTuple):
    """The explorer's reward is ``extrinsic * reward + intrinsic * (bonus - centre)``."""

    intrinsic: float
    extrinsic: float
    centre: float = 0.0


class Scheduler(ABC):
    """Gives the settings that are ``"auto"`` their present values."""

    @abstractmethod
    def observe(self, experience: Experience) -> None:
        """Take in the latest steps."""

    @abstractmethod
    def choose(self, rng: np.random.Generator) -> Role:
        """Who acts in an episode that is about to begin."""

    @abstractmethod
    def reward_weights(self, progress_remaining: float) -> RewardWeights: ...

    @abstractmethod
    def explorer_update_share(self) -> float:
        """The share of the explorer's updates that are made."""

    @abstractmethod
    def exploiter_divergence_coef(self) -> float: ...

    @abstractmethod
    def logs(self) -> dict[str, float]:
        """By their names under ``decoupling/``."""

    @abstractmethod
    def memories(self) -> dict[str, Any]:
        """What is saved: objects with a ``state_dict`` of plain data, by name."""

    def chosen(self) -> dict[str, float]:
        """The present values of the shares that are ``"auto"``, by their arguments' names."""
        return {}

    def restart(self) -> None:  # noqa: B027
        """The environments were reset."""
