"""How ``intrinsic_coef="auto"`` brings a bonus to the units of the task's rewards, for an agent that gets both."""

import copy
import math
from typing import Any

import numpy as np

from sb3_derl.data.transitions import Transitions
from sb3_derl.rewards.statistics import MEMORY, Moments, RewardSize, span

#: The bonus's returns spread over this share of the task's largest return, until the bonus fades.
SHARE = 0.3
_STEPS = 10_000  # the span of the running means


class _Returns:
    """Discounted sums since the episode began, as in ``VecNormalize``, so that a return is known at once."""

    def __init__(self) -> None:
        self._sums: np.ndarray | float = 0.0

    def add(self, rewards: np.ndarray, discounts: np.ndarray) -> np.ndarray:
        sums = rewards.astype(np.float64)
        for row, discount in zip(sums, discounts, strict=True):
            row += self._sums
            self._sums = discount * row
        return sums


class _FirstPrize:
    """A task's first positive reward, which may be too rare to wait for the next. It stands for at most a span."""

    def __init__(self) -> None:
        self.size, self.age, self.has_recurred = 0.0, 0, False

    def add(self, rewards: np.ndarray) -> None:
        if self.has_recurred:
            return
        prizes = [prize for prize in rewards.max(axis=1).tolist() if prize > 0]
        self.has_recurred = len(prizes) + bool(self.size) > 1
        self.age = 0 if prizes else self.age + len(rewards)
        if self.has_recurred or self.age > span(rewards.shape[1]):
            self.size = 0.0
        elif prizes:
            self.size = prizes[0]


class BonusScale:
    """``weight = SHARE * largest recent task return / largest deviation of the centred bonus's returns``.

    A reward counts up to the size that the task has lately paid twice, but for its first prize. An odd bonus does not
    count. The deviation is forgotten only after a million steps, so the weight holds still while the bonus fades.
    """

    def __init__(self) -> None:
        self.steps = 0
        self._rewards = RewardSize()
        self._largest_returns = [0.0, 0.0]  # in the span before, and in this one
        self._prize = _FirstPrize()
        self._bonuses = Moments()
        self._forget_bonus()
        self.restart()

    def _forget_bonus(self) -> None:
        #: The mean bonus. Without it, the bonus is no reason to end an episode or to prolong one.
        self.centre = 0.0
        self._count = 0
        self._variance = self._largest_bonus = 0.0
        self._largest_variances = [0.0, 0.0]  # in the million steps before, and in this
        self._bonus_returns = _Returns()

    def restart(self) -> None:
        """The environments were reset."""
        self._task_returns, self._bonus_returns = _Returns(), _Returns()

    def observe(self, steps: Transitions, rewards: np.ndarray, bonus: np.ndarray, gamma: float) -> None:
        """``rewards`` are those of ``steps`` as the agent learns from them. ``VecNormalize`` may have scaled them."""
        self.steps += bonus.size
        discounts = np.where(steps.dones, 0, gamma)
        self._observe_task(rewards, discounts)
        self._observe_bonus(bonus, discounts)

    def _observe_task(self, rewards: np.ndarray, discounts: np.ndarray) -> None:
        if self._rewards.add(rewards):
            self._largest_returns = [self._largest_returns[1], 0.0]
        if usual := self._rewards.usual:
            returns = self._task_returns.add(rewards.clip(-usual, usual), discounts)
            self._largest_returns[1] = max(self._largest_returns[1], float(np.abs(returns).max()))
        self._prize.add(rewards)

    def _observe_bonus(self, bonus: np.ndarray, discounts: np.ndarray) -> None:
        limit = self._bonuses.add(bonus)[-1, -1]
        if self._largest_bonus > limit and self.steps < _STEPS:  # one of the first bonuses has turned out odd
            self._forget_bonus()
        bonus = np.where(np.abs(bonus) > limit, self.centre, bonus)
        self._largest_bonus = max(self._largest_bonus, float(np.abs(bonus).max()))

        self._count += bonus.size
        rate = min(bonus.size / min(self._count, _STEPS), 1.0)
        self.centre += rate * (float(bonus.mean()) - self.centre)
        returns = self._bonus_returns.add(bonus - self.centre, discounts)
        self._variance += rate * (float(np.square(returns).mean()) - self._variance)
        if self._count % MEMORY < bonus.size:
            self._largest_variances = [self._largest_variances[1], 0.0]
        self._largest_variances[1] = max(self._largest_variances[1], self._variance)

    def weight(self, least_return: float = 0.0) -> float:
        """:param least_return: the task's largest return counts as at least this."""
        # A task that has paid nothing has no units yet.
        task = max(*self._largest_returns, self._prize.size, least_return) or 1.0
        return SHARE * task / (max(math.sqrt(max(self._largest_variances)), abs(self.centre)) or 1.0)

    def state_dict(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "centre": self.centre,
            "variances": [self._variance, *self._largest_variances],
            "bonus_totals": self._bonuses.totals,
            "rewards": copy.deepcopy(vars(self._rewards)),
            "largest_returns": list(self._largest_returns),
            "prize": dict(vars(self._prize)),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps = self._count = state["steps"]
        self.centre = state["centre"]
        self._variance, *self._largest_variances = state["variances"]
        self._bonuses = Moments(state["bonus_totals"])
        vars(self._rewards).update(copy.deepcopy(state["rewards"]))
        self._largest_returns = list(state["largest_returns"])
        vars(self._prize).update(state["prize"])
