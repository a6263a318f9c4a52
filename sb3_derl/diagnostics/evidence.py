"""What a run's record shows, in terms that do not depend on the sign or the units of its rewards."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sb3_derl.diagnostics.episode_table import ROW, Mean, are_rewarded, rows_in, untrained

FEWEST_EPISODES = 10
_STRETCHES = 8


@dataclass(frozen=True)
class Evidence:
    """Returns are those of the main learner's own episodes. For a task that never ends, they are rewards for a step.

    :param first: of the untrained episodes.
    :param earlier: in the third quarter of the run.
    :param later: in its last quarter.
    :param last: in its last eighth.
    :param highest: in its best eighth, which ended at ``highest_step``.
    :param best: of the best single episode, whoever acted.
    :param greedy: of the greedy policy, if that is known.
    :param rewarded_share: of the last episodes, or of the greedy ones if that is more.
    :param untrained_share: of the untrained episodes that did as well as the policy does now.
    :param only_hurries: the policy's gain is to get sooner to a reward that most untrained episodes got too.
    """

    steps: int
    is_endless: bool
    tells_success: bool
    episodes: int
    rewarded_episodes: int
    first: Mean
    earlier: Mean
    later: Mean
    last: Mean
    highest: Mean
    highest_step: int
    best: float
    returns_vary: bool
    greedy: Mean | None
    sampled_share: float
    rewarded_share: float
    untrained_share: float
    only_hurries: bool

    @property
    def level(self) -> float:
        """What the policy earns now, sampled or greedy."""
        return max(self.last.value, self.greedy.value if self.greedy else -np.inf)

    @property
    def closeness(self) -> float:
        """How far the policy has come, from 0 at the untrained mean to 1 at the best episode."""
        span = max(self.best, self.level) - self.first.value
        return (self.level - self.first.value) / span if span > 0 else 0.0

    @property
    def is_behind_greedy(self) -> bool:
        """Whether the sampled policy has come less than halfway from the untrained mean to the greedy policy's."""
        if self.greedy is None or not self.greedy.exceeds(self.last):
            return False
        return self.last.value < (self.first.value + self.greedy.value) / 2

    @property
    def has_improved(self) -> bool:
        """By the sampled policy alone: an untrained greedy one may be far better than that by luck."""
        return self.last.exceeds(self.first) or self.later.exceeds(self.first)


def evidence_of(state: dict[str, Any], greedy: list[tuple[float, float]]) -> Evidence | None:
    """``None`` if there are too few episodes to go on. ``greedy`` has the returns and successes of greedy episodes."""
    table = state["episodes"]
    rows = rows_in(table)
    is_endless = not len(rows)
    if is_endless:
        rows = _periods_as_episodes(state)
    if len(rows) < FEWEST_EPISODES:
        return None
    first = untrained(rows) if not is_endless else rows[: max(len(rows) // 16, 2)]
    own = rows[rows["own"] > 0] if np.count_nonzero(rows["own"]) >= FEWEST_EPISODES else rows
    start, end = rows["step"][0], own["step"][-1]

    def between(low: float, high: float) -> np.ndarray:
        """Own episodes in that part of the run. If those are few, the ones before them count too."""
        stop = max(int(np.count_nonzero(own["step"] <= start + high * (end - start))), 1)
        begin = int(np.count_nonzero(own["step"] <= start + low * (end - start)))
        return own[max(min(begin, stop - FEWEST_EPISODES // 2), 0) : stop]

    stretches = [between(index / _STRETCHES, (index + 1) / _STRETCHES) for index in range(_STRETCHES)]
    highest = max(stretches, key=lambda stretch: stretch["return"].mean())
    last = Mean.of(stretches[-1]["return"])
    sampled_share = float(are_rewarded(stretches[-1], first).mean())

    greedy_returns, greedy_successes = np.reshape(greedy, (-1, 2)).T
    greedy_mean = Mean.of(greedy_returns) if len(greedy) and not is_endless else None
    tells_success = not np.isnan(rows["success"]).all()
    greedy_share = float(np.nan_to_num(greedy_successes).mean()) if greedy_mean else 0.0
    level = max(last.value, greedy_mean.value if greedy_mean else -np.inf)
    gain = level - first["return"].mean()
    return Evidence(
        steps=state["steps"],
        is_endless=is_endless,
        tells_success=tells_success,
        episodes=table["count"],
        rewarded_episodes=int(are_rewarded(rows, first).sum()) if is_endless else table["rewarded_count"],
        first=Mean.of(first["return"]),
        earlier=Mean.of(between(1 / 2, 3 / 4)["return"]),
        later=Mean.of(between(3 / 4, 1)["return"]),
        last=last,
        highest=Mean.of(highest["return"]),
        highest_step=int(highest["step"][-1]),
        best=max(table["best_return"], float(rows["return"].max())),
        returns_vary=bool(np.ptp(rows["return"]) > 1e-6 * np.abs(rows["return"]).max()),
        greedy=greedy_mean,
        sampled_share=sampled_share,
        rewarded_share=max(sampled_share, greedy_share),
        untrained_share=float(np.mean(first["return"] >= level - 0.01 * abs(gain))),
        only_hurries=_only_hurries(stretches[-1], first),
    )


def _only_hurries(last: np.ndarray, first: np.ndarray) -> bool:
    peak = np.median(first["peak"])
    rounding = 1e-6 * abs(peak)
    was_a_prize = peak > np.median(first["return"] / first["length"]) + rounding
    is_the_same = np.median(last["peak"]) <= peak + rounding
    return bool(was_a_prize and is_the_same and np.median(last["length"]) < np.median(first["length"]))


def _periods_as_episodes(state: dict[str, Any]) -> np.ndarray:
    """For a task that never ends: each period's reward for a step of the main learner."""
    history = state["history"]
    counted = history["own_steps"] > 0
    rows = np.zeros(np.count_nonzero(counted) if state["steps"] >= 4_000 else 0, ROW)
    if len(rows):
        rows["step"] = (state["periods"][counted] + 1) * state["period"]
        rows["return"] = rows["peak"] = history["own_reward"][counted] / history["own_steps"][counted]
        rows["length"] = rows["own"] = 1
        rows["success"] = np.nan
    return rows
