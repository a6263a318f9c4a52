"""The best episodes, and whether they are rare successes that the exploiter should copy."""

import math
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sb3_derl.common.arrays import Observations, leaves
from sb3_derl.data.episodes import Episode

#: The exploiter's usual returns are those of its last so many episodes. With fewer than the least, nothing is rare.
USUAL_EPISODES, LEAST_EPISODES = 40, 3
#: Outside a trial, so many best episodes are kept.
N_BEST = 16
#: In a trial the newest successes are kept, up to so many episodes, steps and bytes.
MOST_EPISODES, MOST_STEPS, _MOST_BYTES = 256, 8192, 32 * 2**20
#: Each step of a new success pays for so many lessons, and at most so many are saved up.
LESSONS_FOR_A_STEP, MOST_LESSONS = 10, 1000
#: The exploiter's rate of success is known once a third of a trial has so many episodes and successes.
MEASURED_EPISODES, MEASURED_SUCCESSES = 100, 20
#: This share of them will do where it earns less than it did before the trial.
HASTE = 0.25
#: An outlier lies so many interquartile ranges above the upper quartile: Tukey's far fence, and a farther one.
FENCE, FARTHER_FENCE = 3, 10
#: A trial is outgrown when the first share of the recent returns beat those before it, and resumes under the second.
OUTGROWN, RELAPSED = 0.9, 0.8
#: The quartiles of fewer returns than this may be close by chance.
SURE_EPISODES = 10
_MOST_RETURNS = 30_000
_ROUNDING = 1e-6


@dataclass
class Success:
    """:param cut_off_at: the last observation, if a time limit ended the episode.
    :param is_detour: for each step, whether it lies on a loop. ``None`` until the episode is first copied.
    :param priority: its steps' mean weight when it was last copied.
    """

    task_return: float
    observations: Observations
    actions: np.ndarray
    rewards: np.ndarray
    cut_off_at: Observations | None
    is_detour: np.ndarray | None = None
    priority: float = 1.0


class _Luck(NamedTuple):
    """A trial that did not make its successes usual.

    :param returns: the different ones that the exploiter had in it, or in any earlier such trial, in order.
    :param upper_before: the upper quartile of its returns before the trial.
    :param episodes: the number of its episodes that ended the trial, which had ``mean_return``.
    """

    returns: list[float]
    usual_return: float
    upper_before: float
    episodes: int
    mean_return: float

    def explains(self, task_return: float) -> bool:
        """Whether the gamble paid between half and twice this gain. A success of another size may be no luck."""
        if task_return <= self.upper_before:  # copying these leads it back from the gamble
            return False
        gain = task_return - self.usual_return
        return bisect_left(self.returns, task_return - gain / 2) < bisect_right(self.returns, task_return + gain)


class Successes:
    """A success is an episode whose return is at least halfway from the exploiter's usual one to the best.

    A trial begins when the best is an outlier among the exploiter's own returns, and ends when its rate of success
    stops rising. Successes are copied only in a trial, so its own learning has the last word on whether they pay.
    """

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        #: In a trial the oldest is first, and otherwise the worst.
        self.episodes: list[Success] = []
        self.is_on_trial = False
        #: For how many more gradient steps they may be copied. So one odd reward is not copied for long.
        self.lessons = 0
        self._usual_return = 0.0
        self._before = 0.0, 0.0  # the mean and the upper quartile of its returns before the trial
        self._recent: deque[float] = deque(maxlen=USUAL_EPISODES)
        # The exploiter's returns since a trial began or ended, and how many it has had since anyone succeeded.
        self._returns: deque[float] = deque(maxlen=_MOST_RETURNS)
        self._waited = 0
        self._luck: _Luck | None = None
        self._was_outgrown = False
        self.best_return = -math.inf

    @property
    def n_steps(self) -> int:
        return sum(len(episode.actions) for episode in self.episodes)

    @property
    def gain(self) -> float:
        """In a trial, by how much the best return beats the exploiter's usual one."""
        return self.best_return - self._usual_return

    @property
    def _least_return(self) -> float:
        return self.best_return - self.gain / 2

    @property
    def shortfall(self) -> float:
        """In a trial, the share of the exploiter's recent episodes that were no success. Otherwise 0."""
        if not self.is_on_trial:
            return 0.0
        least = self._least_return
        return sum(task_return < least for task_return in self._recent) / len(self._recent)

    def observe(self, ended: list[Episode], exploiter_acts: bool = True, is_learning: bool = False) -> None:
        """:param exploiter_acts: if not, the explorer's episodes stand for its own.
        :param is_learning: whether its own episodes still teach it. Copying would then hold it to its past.
        """
        for episode in ended:
            if episode.role.is_exploiters_own or not exploiter_acts:
                self._observe_own(episode.task_return)
            if self._is_wanted(episode.task_return):
                self._keep(episode)
        if ended:
            is_reluctant = not self.is_on_trial and (is_learning or len(self._recent) < SURE_EPISODES)
            self.look_for_an_outlier(self._recent, FARTHER_FENCE if is_reluctant else FENCE)

    def _is_wanted(self, task_return: float) -> bool:
        if self._luck and self._luck.explains(task_return):
            return False
        if self.is_on_trial:
            return task_return >= self._least_return
        return len(self.episodes) < N_BEST or task_return > self.episodes[0].task_return

    def _keep(self, episode: Episode) -> None:
        if self.is_on_trial and episode.task_return > self.best_return + self.gain:
            self._end_trial(self.episodes)  # none of those is a success beside this one
        steps = episode.observations, episode.actions, episode.rewards, episode.cut_off_at
        self._hold([*self.episodes, Success(episode.task_return, *steps)])
        if self.is_on_trial:
            self._pay_for(len(episode.actions))

    def _hold(self, episodes: list[Success]) -> None:
        """Keep those of ``episodes`` that there is room for."""
        self.best_return = max((episode.task_return for episode in episodes), default=-math.inf)
        if not self.is_on_trial:
            self.episodes = sorted(episodes, key=lambda episode: episode.task_return)[-N_BEST:]
            return
        least = self._least_return
        episodes = [episode for episode in episodes if episode.task_return >= least][-MOST_EPISODES:]
        step_bytes = sum(array[0].nbytes for array in leaves(episodes[0].observations))
        steps_from_the_newest = np.cumsum([len(episode.actions) for episode in reversed(episodes)])
        fitting = int(np.sum(steps_from_the_newest <= min(MOST_STEPS, _MOST_BYTES // step_bytes)))
        self.episodes = episodes[-max(fitting, 1) :]
        self.best_return = max(episode.task_return for episode in self.episodes)

    def _pay_for(self, n_steps: int) -> None:
        self.lessons = min(self.lessons + LESSONS_FOR_A_STEP * n_steps, MOST_LESSONS)
        self._waited = 0

    def look_for_an_outlier(self, usual_returns: Collection[float], fence: float = FENCE) -> None:
        """Begin a trial if the best return is one among these. Once it is none, the usual return rests."""
        if not self.episodes or len(self._recent) < LEAST_EPISODES:
            return
        recent = sorted(usual_returns)
        lower, median, upper = (recent[quarters * len(recent) // 4] for quarters in (1, 2, 3))
        if self.best_return <= upper + fence * (upper - lower) + _ROUNDING * abs(upper):
            return
        self._usual_return = median
        if not self.is_on_trial:
            self._before = sum(recent) / len(recent), upper
            self._begin_trial()

    def _begin_trial(self) -> None:
        self.is_on_trial, self._was_outgrown = True, False
        self._returns.clear()
        self._hold(self.episodes)
        self._pay_for(self.n_steps)

    def _observe_own(self, task_return: float) -> None:
        self._recent.append(task_return)
        self._returns.append(task_return)
        self._waited += 1
        if not self.is_on_trial:
            self._review_luck()
            # Where a policy has come to fail every time, its own episodes have nothing to teach it.
            if self._was_outgrown and self._share_improved() < RELAPSED:
                self._begin_trial()
        elif self._share_improved() >= OUTGROWN:  # its own episodes now show it the way
            self._end_trial(self.episodes)
            self._was_outgrown = True
        elif task_return >= self._least_return:
            self._judge_trial()
        elif not self.lessons and self._waited > USUAL_EPISODES:
            self._end_trial([])  # nobody can repeat them

    def _share_improved(self) -> float:
        """The share of its recent returns that beat the upper quartile from before the trial."""
        upper_before = self._before[1]
        return sum(task_return > upper_before for task_return in self._recent) / USUAL_EPISODES

    def _judge_trial(self) -> None:
        """End it if the rate of success has stopped rising."""
        third = len(self._returns) // 3
        if third < HASTE * MEASURED_EPISODES:
            return
        thirds = np.array(self._returns)[-3 * third :].reshape(3, third)
        first, middle, last = np.count_nonzero(thirds >= self._least_return, axis=1)
        returns = thirds[1:]
        mean_before, upper_before = self._before
        pays, is_usual = returns.mean() >= mean_before, last > third / 2
        share = 1 if pays else HASTE
        # New layouts are learned slowly, so a dip must not end a trial that pays and has far to go.
        earlier = (first + middle) / 2 if pays and not is_usual else middle
        if last > earlier or last < share * MEASURED_SUCCESSES or third < share * MEASURED_EPISODES:
            return
        if is_usual:
            self._end_trial(self.episodes)
            return
        seen = sorted({*self._returns, self.best_return, *(self._luck.returns if self._luck else ())})
        self._luck = _Luck(seen, self._usual_return, upper_before, returns.size, float(returns.mean()))
        self._end_trial([])

    def _review_luck(self) -> None:
        """If copying raised its mean return, and it loses half of that by itself, the successes were no luck."""
        luck = self._luck
        if luck and len(self._returns) >= HASTE * luck.episodes:
            raised_by = luck.mean_return - luck.usual_return
            if raised_by > 0 and np.mean(self._returns) < luck.mean_return - raised_by / 2:
                self._luck = None
            self._returns.clear()

    def _end_trial(self, kept: list[Success]) -> None:
        self.is_on_trial = False
        self.lessons = 0
        self._returns.clear()
        self._hold(kept)

    def state_dict(self) -> dict[str, Any]:
        trial = self.is_on_trial, self.lessons, self._usual_return, self._before, self._waited
        return {
            "episodes": [dict(vars(episode)) for episode in self.episodes],
            "trial": trial,
            "was_outgrown": self._was_outgrown,
            "recent": np.array(self._recent),
            "returns": np.array(self._returns),
            "luck": self._luck and tuple(self._luck),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.episodes = [Success(**episode) for episode in state["episodes"]]
        self.best_return = max((episode.task_return for episode in self.episodes), default=-math.inf)
        self.is_on_trial, self.lessons, self._usual_return, self._before, self._waited = state["trial"]
        self._was_outgrown = state["was_outgrown"]
        self._recent = deque(state["recent"].tolist(), maxlen=USUAL_EPISODES)
        self._returns = deque(state["returns"].tolist(), maxlen=_MOST_RETURNS)
        self._luck = state["luck"] and _Luck(*state["luck"])
