"""Who acts in each episode. Exploring grows while new states turn up, and makes way while the exploiter improves."""

import math
from bisect import bisect
from collections import deque
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from sb3_derl.common.limit import Limit
from sb3_derl.data.episodes import MAX_STEPS, Episode, Role
from sb3_derl.exploration.config import DecouplingConfig
from sb3_derl.states.coverage import Coverage

#: The strategies' names, and the chance at each step of starting an extended action.
FRONTIER, EXTENDED = "frontier", "extended"
USUAL_REPEAT_PROB = 0.05
#: The least and the most share of all steps that explore.
LEAST_SHARE = 0.2
MOST_SHARE = 0.75
#: Novelty is 1 while this share of all known states was found in the last three quarters of the run.
ENOUGH_NEW = 0.02
#: Progress is 1 while the exploiter's mean return has lately risen by so many standard errors.
ENOUGH_RISE = 1.5
#: A standard error counts no more episodes than this, so that a trifling rise is none.
MOST_EPISODES = 100
#: The ways to explore. Each gets episodes in proportion to a power of the bonus that it has lately earned a step.
WAYS = (Role(), Role(strategy=FRONTIER), Role(strategy=EXTENDED), Role(exploits=True, strategy=EXTENDED))
_ALONE = Role(exploits=True, is_alone=True)
GREED = 3
#: The share of exploring episodes that is spread evenly over the ways.
EVEN_SHARE = 0.3
#: Where nothing is new, this share of the rest goes to the last way: only variations on the exploiter's own actions
#: can then find more, such as a reward that depends on what is not seen.
STALE_SHARE = 0.5
_SPAN = 10  # episodes, of the running means
_CHECKPOINT_GROWTH = 1.04


class _Totals(NamedTuple):
    """Since the run began: its steps, the states found, and sums over the episodes that the exploiter had alone."""

    steps: int = 0
    discoveries: float = 0.0
    episodes: int = 0
    returns: float = 0.0
    squared_returns: float = 0.0


class Scheduler:
    """:param has_frontier: whether the actions are of a kind that the frontier can replay."""

    def __init__(self, config: DecouplingConfig, coverage: Coverage, has_frontier: bool) -> None:
        self._config = config
        self._coverage = coverage
        self._has_frontier = has_frontier
        self._return_limit = Limit(occasion_steps=1)
        self.forget()

    def forget(self) -> None:
        """Schedule as if the run began now."""
        self._origin = self._coverage.steps, self._coverage.discoveries
        self._now = _Totals()
        self._checkpoints = deque([self._now])
        #: The share of all steps that explore.
        self.exploring_share = MOST_SHARE
        self._novelty = 1.0
        # Running means: the length of an episode, by whether the exploiter had it alone, and each way's bonus a step.
        self._lengths: dict[bool, float] = {}
        self._yields: dict[int, float] = {}

    def observe(self, ended: list[Episode]) -> None:
        _, _, episodes, returns, squared_returns = self._now
        for episode in ended:
            role = episode.role._replace(has_strategy=False)
            _move(self._lengths, role.is_alone, min(episode.length, MAX_STEPS))
            if role.is_alone:
                episodes += 1
                self._return_limit.observe(np.array([episode.task_return]))
                task_return = float(self._return_limit.clip(np.array(episode.task_return)))
                returns += task_return
                squared_returns += task_return**2
            elif role in WAYS:
                _move(self._yields, WAYS.index(role), episode.bonus / episode.length)
        steps, discoveries = self._coverage.steps - self._origin[0], self._coverage.discoveries - self._origin[1]
        self._now = _Totals(steps, discoveries, episodes, returns, squared_returns)

        if self._now.steps > _CHECKPOINT_GROWTH * self._checkpoints[-1].steps:
            self._checkpoints.append(self._now)
            while self._checkpoints[1].steps <= self._now.steps / 4:
                self._checkpoints.popleft()
            self._update_share()

    def _update_share(self) -> None:
        self._novelty = self._measure_novelty()
        self.exploring_share = LEAST_SHARE + (MOST_SHARE - LEAST_SHARE) * self._novelty * (1 - self._progress())

    def _at(self, share_of_the_run: float) -> _Totals:
        earlier = [totals for totals in self._checkpoints if totals.steps <= share_of_the_run * self._now.steps]
        return earlier[-1] if earlier else self._checkpoints[0]

    def _measure_novelty(self) -> float:
        found = self._now.discoveries
        return min((1 - self._at(1 / 4).discoveries / found) / ENOUGH_NEW, 1) if found else 1.0

    def _progress(self) -> float:
        """Compares the exploiter's episodes in the last third of the run with those in the third before."""
        earlier, earlier_error = _mean_return(self._at(1 / 3), self._at(2 / 3))
        later, later_error = _mean_return(self._at(2 / 3), self._now)
        rise = later - earlier
        if not rise > 1e-6 * abs(later):  # also where a mean is unknown
            return 0.0
        return rise / max(ENOUGH_RISE * math.hypot(earlier_error, later_error), rise)

    def choose(self, rng: np.random.Generator) -> Role:
        """Who acts in an episode that is about to begin."""
        share = self._config.exploiter_share
        if isinstance(share, str):
            # The shares are of steps, so the kind of episode that is shorter comes more often.
            lengths = self._lengths if len(self._lengths) == 2 else {False: 1.0, True: 1.0}
            exploring = self.exploring_share / lengths[False]
            alone = (1 - self.exploring_share) / lengths[True]
            if rng.random() < alone / (alone + exploring):
                return _ALONE
        elif rng.random() < share:
            return WAYS[-1] if self._config.repeat_prob != 0 and rng.random() < 0.5 else _ALONE
        chances = self._chances()
        return list(chances)[bisect(list(accumulate(chances.values()))[:-1], rng.random())]

    def _chances(self) -> dict[Role, float]:
        """Of each way to explore that is switched on, and that is the scheduler's to choose."""
        config = self._config
        is_automatic = config.exploiter_share == "auto"
        is_open = (
            True,
            self._has_frontier and config.frontier_share == "auto",
            config.repeat_prob == "auto",
            is_automatic and config.repeat_prob != 0,
        )
        ways = [way for way, own in zip(WAYS, is_open, strict=True) if own]
        weights = [max(self._yields.get(WAYS.index(way), 0.0), 0.0) ** GREED if is_automatic else 1 for way in ways]
        total = sum(weights)
        shares = [weight / total if total else 1 / len(ways) for weight in weights]
        if WAYS[-1] in ways:
            stale = STALE_SHARE * (1 - self._novelty)
            shares = [(1 - stale) * share for share in shares]
            shares[-1] += stale
        return {way: EVEN_SHARE / len(ways) + (1 - EVEN_SHARE) * own for way, own in zip(ways, shares, strict=True)}

    @property
    def share_alone(self) -> float:
        """The share of steps, or with a number for ``exploiter_share`` of episodes, that the exploiter has alone."""
        share = self._config.exploiter_share
        if isinstance(share, str):
            return 1 - self.exploring_share
        return share / 2 if self._config.repeat_prob != 0 else share

    @property
    def explorer_effort(self) -> float:
        """The share of an off-policy explorer's updates that are made."""
        share = self._config.exploiter_share
        return min((self.exploring_share if isinstance(share, str) else 1 - share) / MOST_SHARE, 1.0)

    def chosen(self) -> dict[str, float]:
        """The present values of the settings that may be ``"auto"``."""
        frontier = self._chances().get(WAYS[1], 0.0)
        return {"exploiter_share": self.share_alone, "frontier_share": frontier, "repeat_prob": USUAL_REPEAT_PROB}

    def state_dict(self) -> dict[str, Any]:
        return {
            "totals": [tuple(totals) for totals in (*self._checkpoints, self._now)],
            "origin": self._origin,
            "exploring_share": self.exploring_share,
            "novelty": self._novelty,
            "lengths": dict(self._lengths),
            "yields": dict(self._yields),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._checkpoints = deque(_Totals(*totals) for totals in state["totals"])
        self._now = self._checkpoints.pop()
        self._origin = state["origin"]
        self.exploring_share = state["exploring_share"]
        self._novelty = state["novelty"]
        self._lengths = state["lengths"]
        self._yields = state["yields"]


def _move(means: dict[Any, float], key: Any, value: float) -> None:
    mean = means.get(key, value)
    means[key] = mean + (value - mean) / _SPAN


def _mean_return(start: _Totals, end: _Totals) -> tuple[float, float]:
    """Of the exploiter's episodes between two moments, with its standard error."""
    count = end.episodes - start.episodes
    if count < 2:
        return math.nan, math.nan
    mean = (end.returns - start.returns) / count
    variance = max((end.squared_returns - start.squared_returns) / count - mean**2, 0)
    return mean, math.sqrt(variance / min(count - 1, MOST_EPISODES))
