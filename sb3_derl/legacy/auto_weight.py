"""What ``intrinsic_coef="auto"`` does."""

import math
from typing import Any

import numpy as np

from sb3_derl.data.transitions import Transitions
from sb3_derl.legacy.payments import Outcome

_STEPS, _EPISODES = 10_000, 50  # the spans of the running means


def _moved(mean: float, value: float, count: int, total: int, span: int) -> float:
    """A running mean after ``count`` more values, which makes ``total``."""
    return mean + (value - mean) * min(count / min(total, span), 1.0)


class AutoWeight:
    """Centres the bonus, so that it gives no reason to end an episode or to prolong one, and weights it.

    The spread of its discounted sums becomes a fixed share of what is at stake in the task: what an unrewarded episode
    costs, or what a rewarded one gains over that. The weight then falls with the share of episodes that are rewarded.
    """

    def __init__(self, n_envs: int) -> None:
        self._sums = np.zeros(n_envs)
        self._steps = self._episodes = self._rewarded_episodes = 0
        self.centre = self._spread = self._rewarded = self._usual = self._paid = self._step_size = 0.0
        self._unit, self._costs, self._most_spread = 1.0, 0.0, 0.0

    def observe(
        self, raw: Transitions, learned: np.ndarray, bonus: np.ndarray, gamma: float, outcomes: list[Outcome]
    ) -> None:
        """``learned`` are the rewards as the agent learns from them, which ``VecNormalize`` may have scaled."""
        self._steps += bonus.size
        self.centre = _moved(self.centre, float(bonus.mean()), bonus.size, self._steps, _STEPS)
        sums, carried = bonus - np.float64(self.centre), np.where(raw.dones, 0, gamma)
        for row, discounts in zip(sums, carried, strict=True):
            row += self._sums
            self._sums = discounts * row
        self._spread = _moved(self._spread, float(np.square(sums).mean()), bonus.size, self._steps, _STEPS)
        self._most_spread = max(self._most_spread, self._spread)
        if size := float(np.abs(raw.rewards).sum()):
            self._unit = float(np.abs(learned).sum()) / size
        self._step_size = _moved(
            self._step_size, size / bonus.size / max(1 - gamma, 1e-3), bonus.size, self._steps, _STEPS
        )

        for outcome in outcomes:
            self._episodes += 1
            self._rewarded += (outcome.rewarded - self._rewarded) / min(self._episodes + 4, _EPISODES)
            if outcome.rewarded:
                self._rewarded_episodes += 1
                self._paid = _moved(self._paid, outcome.task_return, 1, self._rewarded_episodes, _EPISODES)
            else:
                others = self._episodes - self._rewarded_episodes
                self._usual = _moved(self._usual, outcome.task_return, 1, others, _EPISODES)
                self._costs = max(self._costs, min(abs(self._usual), self._step_size))

    def weight(self, most: float, least: float) -> float:
        costs = self._costs if self._episodes else self._step_size
        # Until the task has paid, it is taken to pay 1.
        gain = abs(self._paid - self._usual) if self._rewarded_episodes else 1.0
        stake = self._unit * max(costs, gain)
        spread = max(math.sqrt(self._most_spread), abs(self.centre), 1e-8)
        return stake * max(most * (1 - self._rewarded) ** 2, least) / spread

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_sums"}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
