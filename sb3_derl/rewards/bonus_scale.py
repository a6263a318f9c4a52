"""How ``intrinsic_coef="auto"`` brings a bonus to the units of the task's rewards, for an agent that gets both."""

import math
from typing import Any

import numpy as np

from sb3_derl.data.transitions import Transitions

#: The bonus's returns spread over this share of the task's largest return, until the bonus fades.
SHARE = 0.3
_STEPS = 10_000  # the span of the running means


class BonusScale:
    """``weight = SHARE * largest task return / largest deviation of the centred bonus's returns``.

    A return here is a discounted sum since the episode began, as in ``VecNormalize``, so that it is known at once.
    Both are the largest so far, so the weight holds still while the bonus fades, and the bonus fades only where nothing
    is new.
    """

    def __init__(self) -> None:
        #: The mean bonus. Without it, the bonus is no reason to end an episode or to prolong one.
        self.centre = 0.0
        self._steps = 0
        self._variance = 0.0
        self._largest_variance = 0.0
        self._largest_return = 0.0
        self.restart()

    def restart(self) -> None:
        """The environments were reset."""
        self._sums: np.ndarray | float = 0.0

    def observe(self, steps: Transitions, rewards: np.ndarray, bonus: np.ndarray, gamma: float) -> None:
        """``rewards`` are those of ``steps`` as the agent learns from them. ``VecNormalize`` may have scaled them."""
        self._steps += bonus.size
        rate = min(bonus.size / min(self._steps, _STEPS), 1.0)
        self.centre += rate * (float(bonus.mean()) - self.centre)

        sums = np.stack([rewards, bonus - self.centre], axis=1, dtype=np.float64)
        for row, discounts in zip(sums, np.where(steps.dones, 0, gamma), strict=True):
            row += self._sums
            self._sums = discounts * row

        self._variance += rate * (float(np.square(sums[:, 1]).mean()) - self._variance)
        self._largest_variance = max(self._largest_variance, self._variance)
        self._largest_return = max(self._largest_return, float(np.abs(sums[:, 0]).max()))

    @property
    def weight(self) -> float:
        task = self._largest_return or 1.0  # a task that has paid nothing has no units yet
        return SHARE * task / (max(math.sqrt(self._largest_variance), abs(self.centre)) or 1.0)

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_sums"}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
