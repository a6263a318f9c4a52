"""A run's history in a few sentences."""

import math
import textwrap
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sb3_derl.common.storage import check_stamp

#: The attribute of a stock model that holds what was watched, and so a name in saved files.
STATE = "exploration_state"
KIND = "record of exploration"
_WINDOWS = 8
_FEWEST_EPISODES = 5
_LEARNED_SHARE = 0.5
_UNFADED, _DEAD, _TINY, _DROWNED = 0.7, 0.01, 0.002, 3.0


@dataclass(frozen=True)
class Diagnosis:
    """What :func:`diagnose` found. It prints as text.

    :param verdict: ``"healthy"``, ``"never_found"``, ``"not_learned"``, ``"lost"``, ``"bonus_does_not_fade"``,
        ``"bonus_died"``, ``"bonus_drowns_reward"``, or ``"unknown"`` if there is too little to go on.
    :param finding: what happened, with the figures that show it.
    :param advice: what to change.
    """

    verdict: str
    finding: str
    advice: str

    def __str__(self) -> str:
        return "\n".join(textwrap.fill(part, 100, break_on_hyphens=False) for part in (self.finding, self.advice))

    __repr__ = __str__


class _Window(NamedTuple):
    end: int
    mean: float
    error: float  # of the mean
    share: float


def diagnose(model: Any) -> Diagnosis:
    """Say how a model's exploration went, and what to try next.

    :param model: one of our algorithms, or a stock one that trained with ``ExplorationCallback``. It may be loaded.
    """
    state = getattr(model, STATE, None)
    return diagnosis_of(state if isinstance(state, dict | None) else state.state_dict())


def _windows(state: dict[str, Any]) -> list[_Window]:
    """The main learner's episodes, in stretches that each have enough. Without any, the explorer's stand in.

    The first stretch is only the very start, since a quick learner may be done within a full one.
    """
    history = state["history"]
    own = history["own"].sum() >= 2 * _FEWEST_EPISODES
    names = (
        ("own", "own_return", "own_square", "own_rewarded") if own else ("episodes", "return", "own_square", "rewarded")
    )
    rows, ends = np.column_stack([history[name] for name in names]), (state["periods"] + 1) * state["period"]
    windows, sums, end = [], np.zeros(4), state["steps"]
    for index in reversed(range(len(rows))):  # from the end, so that the last stretch is a full one
        sums = sums + rows[index]
        start = ends[index] - state["period"]
        if sums[0] >= _FEWEST_EPISODES and (end - start >= history["steps"].sum() / _WINDOWS or not index):
            windows.append(_window(end, sums))
            sums, end = np.zeros(4), int(start)
    if windows:
        totals = rows.cumsum(axis=0)
        index = int(np.argmax(totals[:, 0] >= min(2 * _FEWEST_EPISODES, totals[-1, 0])))
        windows.append(_window(int(ends[index]), totals[index]))
    return windows[::-1]


def _window(end: int, sums: np.ndarray) -> _Window:
    count, (mean, square, share) = sums[0], (sums[1:] / sums[0]).tolist()
    return _Window(end, mean, math.sqrt(max(square - mean**2, 0) / count), share)


def _bonus_sizes(history: dict[str, np.ndarray], column: str) -> tuple[float, float, float]:
    """Its root mean square in the first stretch, at its peak, and in the last."""
    stretches = np.array_split(np.arange(len(history["steps"])), min(2 * _WINDOWS, len(history["steps"])))
    sizes = [math.sqrt(history[column][own].sum() / history["steps"][own].sum()) for own in stretches]
    return sizes[0], max(sizes), float(np.mean(sizes[-2:]))


def diagnosis_of(state: dict[str, Any] | None) -> Diagnosis:
    if state is None:
        advice = "Train with callback=ExplorationCallback(), or with one of the decoupled algorithms."
        return Diagnosis("unknown", "Nothing was recorded of this model's exploration.", advice)
    check_stamp(state, KIND, f"The model's {STATE}")
    windows = _windows(state) if len(state["periods"]) else []
    if not windows and (state["first_reward_step"] is not None or not len(state["periods"])):
        return Diagnosis("unknown", f"Too few episodes have ended in {state['steps']:,} steps.", "Train for longer.")
    task = _of_the_task(state, windows)
    if task.verdict == "healthy" or not state["facts"].get("reward"):
        return task
    return _of_the_bonus(state, task) or task


def _of_the_task(state: dict[str, Any], windows: list[_Window]) -> Diagnosis:
    facts, history = state["facts"], state["history"]
    episodes, rewarded, found = (
        int(history["episodes"].sum()),
        int(history["rewarded"].sum()),
        state["first_reward_step"],
    )
    ours = facts.get("counterpart", "DePPO")
    if found is None:
        coverage = np.maximum.accumulate(history["coverage"])
        growth = coverage[-1] - coverage[len(coverage) * 3 // 4 - 1]
        finding = (
            f"The reward was never found: none of {episodes:,} episodes in {state['steps']:,} steps was rewarded. "
            f"The run covered {coverage[-1]:,.0f} states, {growth:,.0f} of them new in its last quarter."
        )
        if not facts.get("decoupled"):
            advice = f"Change {facts.get('algorithm', 'the algorithm')}( to {ours}(, which explores."
            advice += "" if facts.get("reward") else " Or keep it, and pass callback=IntrinsicRewardCallback()."
        elif not facts.get("reward"):
            advice = 'Give the explorer a bonus: intrinsic_reward="auto".'
        elif growth > 0.02 * coverage[-1]:
            advice = "It is still finding new states, so raise total_timesteps. " + _NARROW
        else:
            advice = "It has stopped finding new states. Check that the reward can be reached, then raise repeat_prob."
        return Diagnosis("never_found", finding, advice)

    first, last, best = windows[0], windows[-1], max(windows, key=lambda window: window.mean)
    who = "The exploiter's" if facts.get("decoupled") and history["own"].sum() >= 2 * _FEWEST_EPISODES else "The"
    low = min(window.mean for window in windows)
    if best.share >= _LEARNED_SHARE and best.mean - last.mean > max(
        0.5 * (best.mean - low), 3 * math.hypot(best.error, last.error), 0.1 * abs(best.mean)
    ):
        finding = (
            f"The task was learned, and then lost. {who} mean return reached {best.mean:.3g} by step {best.end:,}, "
            f"and ended at {last.mean:.3g}."
        )
        return Diagnosis("lost", finding, "Lower learning_rate, and keep the best model with EvalCallback.")
    has_risen = last.mean - first.mean > 2 * math.hypot(first.error, last.error)
    is_steady = last.error * math.sqrt(_FEWEST_EPISODES) < 0.02 * abs(last.mean) and last.mean > 0
    if last.share >= _LEARNED_SHARE and (has_risen or is_steady):
        finding = (
            f"The run looks healthy. The reward was first found at step {found:,}. {who} mean return went from "
            f"{first.mean:.3g} to {last.mean:.3g}, and {last.share:.0%} of the last episodes were rewarded."
        )
        return Diagnosis("healthy", finding, "Nothing needs changing. If the task allows more, raise total_timesteps.")
    finding = (
        f"The reward was found, first at step {found:,} and in {rewarded:,} of {episodes:,} episodes, but not learned. "
        f"{who} mean return went from {first.mean:.3g} to {last.mean:.3g}, with {last.share:.0%} rewarded at the end."
    )
    if has_risen:
        advice = "It is still rising, so raise total_timesteps."
    elif facts.get("learning_rate", 1) < 1e-4:
        advice = f"Raise learning_rate, which is {facts['learning_rate']:g}."
    elif facts.get("decoupled"):
        advice = "Raise imitation_coef or exploiter_share, so that the exploiter learns more from those episodes."
    else:
        advice = f"Change {facts.get('algorithm', 'the algorithm')}( to {ours}(, which learns more from rare rewards."
    return Diagnosis("not_learned", finding, advice)


_NARROW = 'If only some inputs matter, name them: intrinsic_reward_kwargs={"inputs": [...]}.'


def _of_the_bonus(state: dict[str, Any], task: Diagnosis) -> Diagnosis | None:
    """A fault of the bonus that would explain what went wrong with the task."""
    facts, history = state["facts"], state["history"]
    (start, _, end), (_, peak, weighted) = _bonus_sizes(history, "bonus"), _bonus_sizes(history, "weighted")
    if history["rewarded"].sum() and not facts.get("decoupled"):
        rewarded, others = history["rewarded"].sum(), history["episodes"].sum() - history["rewarded"].sum()
        usual = (history["return"].sum() - history["paid"].sum()) / others if others else 0.0
        gain, each = (
            abs(history["paid"].sum() / rewarded - usual),
            weighted * history["steps"].sum() / history["episodes"].sum(),
        )
        if each > _DROWNED * gain and not facts.get("automatic"):
            finding = f"The bonus drowns the task's reward: an episode gets about {each:.3g} of it, "
            finding += f"and gains {gain:.3g} by succeeding."
            return Diagnosis("bonus_drowns_reward", f"{finding} {task.finding}", 'Set intrinsic_coef="auto".')
    if task.verdict == "lost":
        return None
    if task.verdict == "never_found" and weighted < max(_DEAD * peak, _TINY):
        finding = f"The bonus died: with its weight, it fell from {peak:.2g} a step to {weighted:.2g}."
        if end >= max(_DEAD * start, _TINY):
            advice = "Raise intrinsic_coef, and keep it from falling so soon."
        else:
            advice = (
                'Use intrinsic_reward="auto" with no settings, or lower the increment or learning_rate of this one.'
            )
        return Diagnosis("bonus_died", f"{finding} {task.finding}", advice)
    noisy = state["noisy_inputs"]
    if end > _UNFADED * start and facts.get("fades") and history["steps"].sum() >= 2000:
        finding = (
            f"The bonus does not fade, as happens with noise: it began at {start:.2g} a step, and ended at {end:.2g}."
        )
        if noisy and facts["reward"] != "adaptive_count":
            listed = ", ".join(map(str, noisy[:8])) + ", ..." * (len(noisy) > 8)
            finding += f" Nothing predicts inputs {listed}."
            advice = 'Use intrinsic_reward="auto" with no settings, which leaves such inputs out.'
        else:
            advice = f'{_NARROW} For noisy images, try intrinsic_reward="noveld".'
        return Diagnosis("bonus_does_not_fade", f"{finding} {task.finding}", advice)
    return None
