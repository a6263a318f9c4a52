"""How the two learners' recent episodes compare, which is what the ``"auto"`` shares and pulls follow."""

import math
from typing import Any

from sb3_derl.legacy.payments import Outcome

_EPISODES = 20  # the span of the running means
_MOST_ALONE = 0.9
_PULL = 0.3


class _Record:
    def __init__(self) -> None:
        self.count = 0
        self.mean = self.variance = self.rewarded = 0.0

    def add(self, outcome: Outcome) -> None:
        self.count += 1
        weight, gap = 1 / min(self.count, _EPISODES), outcome.task_return - self.mean
        self.mean += weight * gap
        self.variance = (1 - weight) * (self.variance + weight * gap**2)
        self.rewarded += (outcome.rewarded - self.rewarded) / min(self.count + 2, _EPISODES)


class Standings:
    def __init__(self) -> None:
        self._explorer, self._exploiter = _Record(), _Record()

    def add(self, outcome: Outcome, exploited: bool, is_undisturbed: bool) -> None:
        """``is_undisturbed`` says that no strategy took part in the episode."""
        if is_undisturbed:
            (self._exploiter if exploited else self._explorer).add(outcome)

    @property
    def _explorers_lead(self) -> float:
        """From 0, where the explorer earns no more than the exploiter, to 1, where it clearly does."""
        explorer, exploiter = self._explorer, self._exploiter
        if not (explorer.count and exploiter.count) or explorer.rewarded <= exploiter.rewarded / 2:
            return 0.0
        spread = math.sqrt((explorer.variance + exploiter.variance) / 2)
        return min(max(explorer.mean - exploiter.mean, 0) / max(spread / 2, 1e-12), 1.0)

    @property
    def share_alone(self) -> float:
        """The episodes that the exploiter gets to itself. Where its own episodes pay, exploring only dilutes them."""
        return _MOST_ALONE * self._exploiter.rewarded * (1 - self._explorers_lead)

    @property
    def pull(self) -> float:
        """How strongly the exploiter is drawn toward the explorer."""
        return _PULL * self._explorers_lead

    def state_dict(self) -> dict[str, Any]:
        return {"explorer": dict(vars(self._explorer)), "exploiter": dict(vars(self._exploiter))}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self._explorer).update(state["explorer"])
        vars(self._exploiter).update(state["exploiter"])
