"""A run's history in a few sentences. The first verdict that fits is given."""

import math
import textwrap
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_derl.diagnostics import advice
from sb3_derl.diagnostics.evidence import FEWEST_STEPS, Evidence, evidence_of
from sb3_derl.diagnostics.facts import facts_of
from sb3_derl.diagnostics.greedy import greedy_episodes
from sb3_derl.diagnostics.record import STATE, current

# These are values of `Evidence.progress`.
_SUCCEEDS, _NEAR_THE_BEST = 0.85, 0.9
_SOME = 0.25
_LEAST_RISE = 0.04
#: Of the states seen, the share that was seen only once or twice: while some are rare, and when few recur.
_STILL_RARE, _NO_RECURRENCE = 0.005, 0.5
_FAIR_TRIAL = 100_000  # steps


@dataclass(frozen=True)
class Diagnosis:
    """What :func:`diagnose` found. It prints as text.

    :param verdict: ``"healthy"``, ``"improving"``, ``"plateau"``, ``"lost"``, ``"not_learned"``, ``"never_found"``,
        or ``"unknown"`` if there is too little to go on.
    :param finding: what happened, with the figures that show it.
    :param advice: what to change, with one change to a line, and the most promising first.
    """

    verdict: str
    finding: str
    advice: str

    def __str__(self) -> str:
        return f"Verdict: {self.verdict}\n{textwrap.fill(self.finding, 100, break_on_hyphens=False)}\n{self.advice}"

    __repr__ = __str__


def diagnose(model: Any, env: gym.Env | VecEnv | str | None = None) -> Diagnosis:
    """Say how a model's training went, and what to try next. It changes neither the model nor any statistic.

    :param model: one of our algorithms, or a stock one that trained with ``ExplorationCallback``. It may be loaded.
    :param env: where to play 30 greedy episodes, or 20,000 steps, wrapped as in training. Without it no environment
        is stepped, and the run's record alone is judged.
    """
    state = getattr(model, STATE, None)
    if state is None:
        return diagnosis_of(None)
    state = current(state if isinstance(state, dict) else state.state_dict())
    state = {**state, "facts": state["facts"] | facts_of(model)}  # the model may have changed since it trained
    if env is None or (state["steps"] and not state["episodes"]["count"]):  # a task without episodes has none to play
        return diagnosis_of(state)
    return diagnosis_of(state, greedy_episodes(model, env, state["facts"]["uses_masks"]))


def diagnosis_of(state: dict[str, Any] | None, greedy: list[tuple[float, float]] | None = None) -> Diagnosis:
    """Of a run's record. ``greedy`` has the return and the success of each greedy episode, if any were played."""
    if state is None:
        line = "Record it: model.learn(..., callback=ExplorationCallback())"
        return Diagnosis("unknown", "Nothing was recorded of this model's training.", line)
    state = current(state)
    run = evidence_of(state, greedy)
    verdict, sentence = _verdict(run, state) if run else ("unknown", "")
    if run is None or (state["steps"] < FEWEST_STEPS and verdict not in ("healthy", "improving")):
        finding = f"It is too early to tell: {state['episodes']['count']:,} episodes ended in {state['steps']:,} steps."
        line = f"Train for longer: model{advice.learn_on(state, _FAIR_TRIAL)}"
        if run:
            finding += f" {_figures(run)}"
        elif greedy:  # as of a clone that has not trained yet
            finding += f" The greedy policy scores {np.mean(greedy, axis=0)[0]:.3g}."
        return Diagnosis("unknown", finding + _of_demonstrations(state), line)

    finding, tells = f"{sentence} {_figures(run)}{_of_demonstrations(state)}", run.measure == "success"
    only_sampling_succeeds = verdict == "healthy" and tells and run.greedy and run.greedy.value < _SUCCEEDS
    if _greedy_fails(run) or only_sampling_succeeds:
        return Diagnosis(verdict, finding, advice.SAMPLE)
    if verdict == "healthy":
        return Diagnosis(verdict, finding, "Nothing needs changing." if tells else advice.IF_ENOUGH)

    if inputs := state["noisy_inputs"]:
        finding += f" These inputs were taken for bystanders, which the agent does not affect: {_listed(inputs)}."
    states_recur = state["rare_share"] < _NO_RECURRENCE or state["coverage"]["count"] < state["steps"] / 20
    if not states_recur:
        finding += f" The run saw {state['coverage']['count']:,} states, most of them only once or twice."
    lines = advice.changes(state, verdict, _go_on(run, state, verdict), states_recur)
    if not tells and verdict not in ("lost", "not_learned"):
        lines.insert(0, f"{advice.IF_ENOUGH} If not:")
    elif verdict == "plateau" and run.greedy is None:
        lines.insert(0, advice.PLAY)
    return Diagnosis(verdict, finding, "\n".join(lines))


def _verdict(run: Evidence, state: dict[str, Any]) -> tuple[str, str]:
    """With the sentence that states it."""
    tells, table = run.measure == "success", state["episodes"]
    name = "share of successes" if tells else run.return_name
    if tells and not table["rewarded_count"] and not run.level:
        return "never_found", f"The goal was never found: none of {table['count']:,} episodes succeeded."
    if not tells and math.isclose(run.rows["return"].min(), max(run.best, run.level), rel_tol=1e-6):
        return "never_found", f"A better reward was never found: in {state['steps']:,} steps the {name} never changed."
    if _greedy_fails(run):
        return "not_learned", "The greedy policy does clearly worse than the sampled one."
    if tells and run.level >= _SUCCEEDS:
        return "healthy", "The policy has learned to succeed."
    if not tells and _matches_its_best(run, state):
        return "healthy", f"The {name} rose to about the best that the run has seen."

    highest = max(run.eighths, key=run.mean)
    peak = run.mean(highest)
    was_learned = peak.value >= _SOME if tells else peak.exceeds(run.mean(run.first), 4)
    has_fallen = peak.exceeds(run.mean(run.last), 4) and run.progress(run.level) < run.progress(peak.value) / 2
    # With no episodes, an exploiter's steps include those of the strategies that explore, which cause dips.
    if was_learned and has_fallen and not (run.is_endless and state["facts"].get("decoupled")):
        reached = f"{peak.value:.0%}" if tells else _number(run, peak.value)
        return "lost", f"The {name} reached {reached} by step {highest['step'][-1]:,.0f}, and then fell."
    if _is_rising(run):
        return "improving", f"The {name} is still rising."
    worst = run.rows["return"].min()
    share = run.level if tells else (run.level - worst) / (max(run.best, run.level) - worst)
    if share >= _SOME or (run.has_risen and not tells):
        return "plateau", f"The {name} {'rose, and ' * run.has_risen}is not clearly rising now."
    if tells:
        successes = f"{table['rewarded_count']:,} of the run's {table['count']:,} episodes"
        return "not_learned", f"The policy has not learned to succeed, although {successes} did."
    return "not_learned", f"The {name} has not risen by more than its noise."


def _greedy_fails(run: Evidence) -> bool:
    """The sampled policy has learned something, and the greedy one has clearly less than three quarters of that."""
    last = run.mean(run.last)
    if run.greedy is None or run.progress(last.value) < _SOME or not (run.measure == "success" or run.has_risen):
        return False
    return last.exceeds(run.greedy) and run.progress(run.greedy.value) < 0.75 * run.progress(last.value)


def _matches_its_best(run: Evidence, state: dict[str, Any]) -> bool:
    """As far as returns can show that a task is learned. A lesser reward or an idle policy must not pass for that."""
    is_beyond_chance = run.progress(run.first["return"].max()) < _NEAR_THE_BEST <= run.progress(run.level)
    has_seen_all = state["rare_share"] <= _STILL_RARE and not run.got_further(run.rows)
    return is_beyond_chance and run.has_risen and (run.got_further(run.last) >= 0.5 or has_seen_all)


def _is_rising(run: Evidence) -> bool:
    first, last = run.mean(run.first), run.mean(run.last)
    earlier, later = run.mean(*run.eighths[4:6]), run.mean(*run.eighths[6:])
    rise = run.progress(max(later.value, last.value)) - run.progress(earlier.value)
    if not run.has_risen or rise < _LEAST_RISE or later.exceeds(last):
        return False
    # A slow rise can hide in the noise of two quarters. A run that gains as fast at its end as it did on the whole
    # has not levelled off. The last quarter's middle is 1/4 of the run after the third's, and 7/8 after the start.
    keeps_pace = (later.value - earlier.value) / (1 / 4) >= (later.value - first.value) / (7 / 8)
    return later.exceeds(earlier, 2) or last.exceeds(earlier, 2) or keeps_pace


def _go_on(run: Evidence, state: dict[str, Any], verdict: str) -> str | None:
    """That advice, if there is evidence for it. Once it is followed, a line that stays flat has none."""
    found_at = state["episodes"]["first_reward_step"] or 0
    # A policy that has learned to avoid all costs, and nothing else, has no more to gain.
    if verdict == "improving" and (run.got_further(run.rows) or run.progress(run.level) < _NEAR_THE_BEST):
        return f"It has not levelled off, so go on: model{advice.learn_on(state)}"
    if run.measure == "success" and found_at > state["steps"] / 2:
        return f"The first success came only at step {found_at:,}, so go on: model{advice.learn_on(state)}"
    if verdict == "never_found" and _is_rising(replace(run, measure="return", greedy=None)):
        return f"The return is still rising, so go on: model{advice.learn_on(state)}"
    if state["facts"].get("decoupled") and state["steps"] < _FAIR_TRIAL and state["rare_share"] > _STILL_RARE:
        return f"The run is short, and some states are still rare, so go on: model{advice.learn_on(state, _FAIR_TRIAL)}"
    return None


def _of_demonstrations(state: dict[str, Any]) -> str:
    mean = state["facts"].get("demonstrated_return")
    return "" if mean is None else f" The demonstrations' mean return is {mean:.3g}."


def _listed(inputs: list[Any]) -> str:
    """Indices, or for a Dict observation names."""
    if len(inputs) > 2 and isinstance(inputs[0], int) and inputs == list(range(inputs[0], inputs[-1] + 1)):
        return f"{inputs[0]} to {inputs[-1]}"
    return ", ".join(map(str, inputs[:8])) + f" and {len(inputs) - 8} more" * (len(inputs) > 8)


def _number(run: Evidence, value: float) -> str:
    """To three figures, or to more where the run's returns would all look alike."""
    span = float(np.ptp(run.rows["return"])) or abs(value) or 1
    size = np.clip(abs(value), span / 1000, span)
    return f"{round(value, 2 - math.floor(math.log10(size))) + 0:,.10g}"


def _figures(run: Evidence) -> str:
    first, last = (_number(run, rows["return"].mean()) for rows in (run.first, run.last))
    text = f"The mean {run.return_name} went from {first} to {last}"
    text += "." if run.is_endless else f", and the best episode had {_number(run, run.best)}."
    if run.measure == "success":
        text += f" Of the policy's last {len(run.last)} episodes, {np.nansum(run.last['success']):.0f} succeeded."
        return text + ("" if run.greedy is None else f" The greedy policy succeeds in {run.greedy.value:.0%}.")
    return text + ("" if run.greedy is None else f" The greedy policy scores {_number(run, run.greedy.value)}.")
