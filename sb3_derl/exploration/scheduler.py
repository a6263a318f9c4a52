"""Who acts in each episode. Exploring grows while new states turn up, and makes way while the exploiter learns."""

import math
from bisect import bisect
from collections import deque
from collections.abc import Collection
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from sb3_derl.data.episodes import MAX_STEPS, Episode, Role
from sb3_derl.data.successes import Successes
from sb3_derl.exploration.config import DecouplingConfig
from sb3_derl.states.coverage import Coverage

#: The strategies' names, and the chance at each step of starting an extended action.
FRONTIER, ROUTE, EXTENDED = "frontier", "route", "extended"
USUAL_REPEAT_PROB = 0.05
#: The least and the most share of all steps that explore.
LEAST_SHARE = 0.2
MOST_SHARE = 0.75
#: Novelty is 1 while this share of all known states was found in the last three quarters of the run.
ENOUGH_NEW = 0.02
#: The exploiter's level and spread are those of its last so many returns.
RECENT_EPISODES = 40
#: Its level has moved if it did by this share of the spread.
LEAST_MOVE = 0.25
#: Returns that vary while their level has not moved may be noise. They count this much as something to learn from.
MAYBE_NOISE = 0.6
#: Its returns still vary if their spread is this share of all that its level has risen.
LEAST_SPREAD = 0.1
#: The ways to explore. Each gets episodes in proportion to a power of the bonus that it has lately earned a step.
WAYS = (Role(), Role(strategy=FRONTIER), Role(strategy=EXTENDED), Role(exploits=True, strategy=EXTENDED))
_ALONE = Role(exploits=True, is_alone=True)
GREED = 3
#: The share of exploring episodes that is spread evenly over the ways.
EVEN_SHARE = 0.3
#: Where nothing is new, this share of the rest goes to the last way: only variations on the exploiter's own actions
#: can then find more, such as a reward that depends on what is not seen.
STALE_SHARE = 0.5
#: This share of the episodes, times the root of the exploiter's shortfall, follow the frontier's route to a success.
ROUTE_SHARE = 0.3
_SPAN = 10  # episodes, of the running means
_FIRST_CHECKPOINT, _CHECKPOINT_GROWTH = 512, 1.04
_FEWEST_EPISODES = 2
_ROUNDING = 1e-6


class _Moment(NamedTuple):
    """The steps and the states found since the run began, and the exploiter's level by then."""

    steps: int = 0
    discoveries: float = 0.0
    level: float = math.nan


class Scheduler:
    """:param has_frontier: whether the actions are of a kind that the frontier can plan with."""

    def __init__(self, config: DecouplingConfig, coverage: Coverage, successes: Successes, has_frontier: bool) -> None:
        self._config = config
        self._coverage = coverage
        self._successes = successes
        self._has_frontier = has_frontier
        self.forget()

    def forget(self) -> None:
        """Schedule as if the run began now."""
        self._origin = self._coverage.steps, self._coverage.discoveries
        self._checkpoints = deque([_Moment()])
        #: The share of all steps that explore.
        self.exploring_share = MOST_SHARE
        self._novelty = 1.0
        # Of the episodes that the exploiter had alone: their number, the latest returns, and the level of the first.
        self._episodes = 0
        self._returns: deque[float] = deque(maxlen=RECENT_EPISODES)
        self._first_level = math.nan
        # Running means: the length of an episode, by whether the exploiter had it alone, and each way's bonus a step.
        self._lengths: dict[bool, float] = {}
        self._yields: dict[int, float] = {}

    def observe(self, ended: list[Episode]) -> None:
        for episode in ended:
            role = episode.role._replace(has_strategy=False)
            _move(self._lengths, role.is_alone, min(episode.length, MAX_STEPS))
            if role.is_alone:
                self._episodes += 1
                self._returns.append(episode.task_return)
                if self._episodes <= RECENT_EPISODES:
                    self._first_level = level_and_spread(self._returns)[0]
            elif role in WAYS:
                _move(self._yields, WAYS.index(role), episode.bonus / episode.length)

        steps, discoveries = self._coverage.steps - self._origin[0], self._coverage.discoveries - self._origin[1]
        if steps >= max(_CHECKPOINT_GROWTH * self._checkpoints[-1].steps, _FIRST_CHECKPOINT):
            self._checkpoints.append(_Moment(steps, discoveries, level_and_spread(self._returns)[0]))
            while self._checkpoints[1].steps <= steps / 4:
                self._checkpoints.popleft()
            self._novelty = min((1 - self._at(1 / 4).discoveries / discoveries) / ENOUGH_NEW, 1) if discoveries else 1.0
            self.exploring_share = LEAST_SHARE + (MOST_SHARE - LEAST_SHARE) * self._novelty * (1 - self.learning())

    def _at(self, share_of_the_run: float) -> _Moment:
        steps = share_of_the_run * self._checkpoints[-1].steps
        earlier = [moment for moment in self._checkpoints if moment.steps <= steps]
        return earlier[-1] if earlier else self._checkpoints[0]

    def learning(self) -> float:
        """From 0 to 1, whether the exploiter's own episodes still have something to teach it.

        A rise alone would be a vicious circle, since a learner that shows none would get too few episodes to show one.
        """
        level, spread = level_and_spread(self._returns)
        gain = level - self._first_level
        varies = spread > max(LEAST_SPREAD * gain, 0)
        is_rising = level - self._at(2 / 3).level > max(spread / 2, _ROUNDING * abs(level))
        if is_rising or (varies and abs(gain) > LEAST_MOVE * spread):
            return 1.0
        return MAYBE_NOISE if varies else 0.0

    def choose(self, rng: np.random.Generator) -> Role:
        """Who acts in an episode that is about to begin."""
        share = self._config.exploiter_share
        if not isinstance(share, str) and rng.random() < share:
            return WAYS[-1] if self._config.repeat_prob != 0 and rng.random() < 0.5 else _ALONE
        shortfall = self._successes.shortfall if self._has_frontier and self._config.frontier_share != 0 else 0
        if shortfall and rng.random() < ROUTE_SHARE * math.sqrt(shortfall):
            return Role(strategy=ROUTE)
        if isinstance(share, str):
            # The shares are of steps, so the kind of episode that is shorter comes more often.
            lengths = self._lengths if len(self._lengths) == 2 else {False: 1.0, True: 1.0}
            exploring = self.exploring_share / lengths[False]
            alone = (1 - self.exploring_share) / lengths[True]
            if rng.random() < alone / (alone + exploring):
                return _ALONE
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
            "checkpoints": [tuple(moment) for moment in self._checkpoints],
            "own": (self._episodes, list(self._returns), self._first_level),
            "origin": self._origin,
            "exploring_share": self.exploring_share,
            "novelty": self._novelty,
            "lengths": dict(self._lengths),
            "yields": dict(self._yields),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._checkpoints = deque(_Moment(*moment) for moment in state["checkpoints"])
        self._episodes, returns, self._first_level = state["own"]
        self._returns = deque(returns, maxlen=RECENT_EPISODES)
        self._origin = state["origin"]
        self.exploring_share = state["exploring_share"]
        self._novelty = state["novelty"]
        self._lengths = state["lengths"]
        self._yields = state["yields"]


def level_and_spread(returns: Collection[float]) -> tuple[float, float]:
    """By the first, fifth and ninth deciles, which one odd value cannot move. A spread from rounding alone is 0."""
    if len(returns) < _FEWEST_EPISODES:
        return math.nan, math.nan
    ordered = sorted(returns)
    low, median, high = ordered[len(ordered) // 10], ordered[len(ordered) // 2], ordered[-1 - len(ordered) // 10]
    level = (low + median + high) / 3
    return level, high - low if high - low > _ROUNDING * abs(level) else 0.0


def _move(means: dict[Any, float], key: Any, value: float) -> None:
    mean = means.get(key, value)
    means[key] = mean + (value - mean) / _SPAN
