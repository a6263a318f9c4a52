"""Telling the episodes in which a task paid from those in which it only charged, or did nothing."""

from typing import Any, NamedTuple

import numpy as np

from sb3_derl.data.transitions import Transitions

_FIRST_STEPS = 512
_FEW_LEVELS = 16
_EXPLAINED = 0.9


class Outcome(NamedTuple):
    """An episode that has ended, at ``step`` of the batch."""

    step: int
    env: int
    task_return: float
    length: int
    rewarded: bool


class Payments:
    """An episode is rewarded if any of these holds:

    - a step paid more than 0, and more than the task pays for any step at all;
    - every step pays the same, and the episode outlasted another;
    - every step costs, and the task ended the episode sooner than another, without a penalty;
    - costs vary finely with more than the action, so that every step says how well things go.
    """

    def __init__(self, n_envs: int) -> None:
        self._first: list[np.ndarray] | None = []  # rewards and actions, until there are enough to judge
        self._wage = 0.0  # what every step pays
        self._is_dense = False
        self._dearest = self._cheapest = -np.inf  # the usual step's reward, and the highest short of an episode's end
        self._shortest, self._longest = np.inf, 0.0
        self.restart(n_envs)

    def restart(self, n_envs: int) -> None:
        self._returns, self._lengths, self._best = np.zeros(n_envs), np.zeros(n_envs, int), np.full(n_envs, -np.inf)

    def add(self, steps: Transitions) -> list[Outcome]:
        rewards, dones = steps.rewards, steps.dones
        if self._first is not None:
            self._study(steps)
        if self._cheapest < 0:
            self._cheapest = max(self._cheapest, rewards.max(initial=-np.inf, where=~dones))
        outcomes, starts = [], [0] * rewards.shape[1]
        if dones.any():
            columns = rewards.T.tolist()
            for step, env in np.argwhere(dones).tolist():
                own, starts[env] = columns[env][starts[env] : step + 1], step + 1
                total, length = self._returns[env] + sum(own), int(self._lengths[env]) + len(own)
                rewarded = self._judge(max(self._best[env], *own), own[-1], length, steps.terminated[step, env])
                outcomes.append(Outcome(step, env, float(total), length, rewarded))
                self._returns[env], self._lengths[env], self._best[env] = 0, 0, -np.inf
        is_open = np.arange(len(rewards))[:, None] >= starts
        self._returns += rewards.sum(axis=0, where=is_open)
        self._lengths += is_open.sum(axis=0)
        np.maximum(self._best, rewards.max(axis=0, initial=-np.inf, where=is_open), out=self._best)
        return outcomes

    def first_paid_row(self, steps: Transitions, outcomes: list[Outcome]) -> int | None:
        """The first of these steps that paid, or that ended an episode among ``outcomes`` that was rewarded."""
        rows = [outcome.step for outcome in outcomes if outcome.rewarded][:1]
        rows += np.flatnonzero(steps.rewards.max(axis=1) > self._wage)[:1].tolist()
        return 0 if self._is_dense else min(rows, default=None)

    def _judge(self, best: float, last: float, length: int, terminated: bool) -> bool:
        self._shortest, self._longest = min(self._shortest, length), max(self._longest, length)
        if self._is_dense or best > self._wage or (self._wage > 0 and length > self._shortest):
            return True
        return bool(self._cheapest < 0 and terminated and length < self._longest and last >= self._dearest)

    def _study(self, steps: Transitions) -> None:
        assert self._first is not None
        actions = steps.actions.reshape(steps.rewards.size, -1)[:, :64]
        self._first.append(np.column_stack([steps.rewards.ravel(), actions]).astype(np.float64))
        rewards, *actions_seen = np.concatenate(self._first).T
        self._dearest = float(np.median(rewards))
        self._wage = max(self._dearest, 0.0) if np.mean(rewards == self._dearest) > 0.9 else 0.0
        if len(rewards) >= _FIRST_STEPS:
            self._first = None
            if len(np.unique(rewards)) > _FEW_LEVELS:
                effort = np.column_stack([np.ones_like(rewards), *np.abs(actions_seen), *np.square(actions_seen)])
                errors = rewards - effort @ np.linalg.lstsq(effort, rewards)[0]
                self._is_dense = bool(errors.var() > (1 - _EXPLAINED) * rewards.var() and rewards.max() <= 0)

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_returns", "_lengths", "_best")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
