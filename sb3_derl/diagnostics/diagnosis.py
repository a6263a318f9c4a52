"""A run's history in a few sentences. The first verdict that fits is given."""

import math
import textwrap
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_derl.diagnostics import advice
from sb3_derl.diagnostics.evidence import Evidence, evidence_of
from sb3_derl.diagnostics.greedy import greedy_episodes
from sb3_derl.diagnostics.record import STATE, current

#: Success is at least this share of episodes rewarded. Where the task does not say, the policy must also have come
#: this far toward the best episode, to a return that at most this share of untrained episodes reached.
_SUCCESS_SHARE = 0.85
_CLOSE = 0.75
_BY_CHANCE = 0.1
#: A rise counts from this share of the way from the untrained mean to the best episode.
_LEAST_RISE = 0.04
#: States are still being found while this share of them was seen only once or twice.
_RARE_STATES = 0.005
#: No run is said to have failed in fewer steps.
_FEWEST_STEPS = 4_000
_STEPS_FOR_PICTURES = 100_000
_FEWEST_TO_LEARN_FROM = 30  # episodes
#: A bonus has not faded above this share of its first size, and is dead below this share of its peak.
_UNFADED = 0.7
_DEAD = 0.01
#: It is too weak below this multiple of what the best episode gains over an untrained one, and too strong above this.
_WEAK = 0.1
_DROWNED = 3.0


@dataclass(frozen=True)
class Diagnosis:
    """What :func:`diagnose` found. It prints as text.

    :param verdict: ``"healthy"``, ``"improving"``, ``"plateau"``, ``"never_found"``, ``"never_succeeded"``,
        ``"not_learned"``, ``"lost"``, ``"greedy_fails"``, ``"bonus_does_not_fade"``, ``"bonus_died"``,
        ``"bonus_drowns_reward"``, or ``"unknown"`` if it is too early to tell.
    :param finding: what happened, with the figures that show it.
    :param advice: what to change.
    """

    verdict: str
    finding: str
    advice: str

    def __str__(self) -> str:
        return f"Verdict: {self.verdict}\n{textwrap.fill(self.finding, 100, break_on_hyphens=False)}\n{self.advice}"

    __repr__ = __str__


def diagnose(model: Any, env: gym.Env | VecEnv | None = None) -> Diagnosis:
    """Say how a model's training went, and what to try next. It changes neither the model nor any statistic.

    :param model: one of our algorithms, or a stock one that trained with ``ExplorationCallback``. It may be loaded.
    :param env: where to play at least ten greedy episodes, wrapped as in training. Without it no environment is
        stepped, and the run's record alone is judged.
    """
    state = getattr(model, STATE, None)
    if state is None:
        return diagnosis_of(None)
    state = current(state if isinstance(state, dict) else state.state_dict())
    played = DummyVecEnv([lambda: env]) if isinstance(env, gym.Env) else env
    can_play = played is not None and state["episodes"]["count"]
    return diagnosis_of(state, greedy_episodes(model, played, state["facts"].get("uses_masks")) if can_play else None)  # type: ignore[arg-type]


def diagnosis_of(state: dict[str, Any] | None, greedy: list[tuple[float, float]] | None = None) -> Diagnosis:
    """Without ``greedy`` episodes, the last evaluation that an ``EvalCallback`` logged stands in for them."""
    if state is None:
        line = "Record it: model.learn(..., callback=ExplorationCallback())"
        return Diagnosis("unknown", "Nothing was recorded of this model's training.", line)
    state = current(state)
    recent = [(mean, success) for step, mean, success in state["evaluations"][-1:] if step >= 0.75 * state["steps"]]
    evidence = evidence_of(state, greedy or recent)
    if evidence is None:
        finding = f"It is too early to tell: too few episodes have ended in {state['steps']:,} steps."
        return Diagnosis("unknown", finding, advice.longer(state["steps"], "There is too little to go on"))
    task = _of_the_task(evidence, state)
    if task.verdict in ("healthy", "greedy_fails") or not state["facts"].get("reward"):
        return task
    fault = _of_the_bonus(state, evidence, task)
    # Under a bonus that drowns the task, the return drifts, and may rise for a while.
    if fault and (task.verdict != "improving" or fault.verdict == "bonus_drowns_reward"):
        return fault
    return task


def _figures(run: Evidence) -> str:
    measure = "reward for a step" if run.is_endless else "return"
    text = f"The mean {measure} went from {run.first.value:.3g}, untrained, to {run.last.value:.3g}"
    text += "." if run.is_endless else f", and the best episode had {run.best:.3g}."
    if run.tells_success or (run.rewarded_episodes and not run.is_endless):
        outcome = "succeeded" if run.tells_success else "clearly beat an untrained one"
        text += f" Of the last training episodes, {run.sampled_share:.0%} {outcome}."
    return text + (f" The greedy policy scores {run.greedy.value:.3g}." if run.greedy else "")


def _of_the_task(run: Evidence, state: dict[str, Any]) -> Diagnosis:
    facts, figures = state["facts"], _figures(run)
    has_unexplored = state["rare_share"] > _RARE_STATES
    is_rising = _is_rising(run)
    remember = advice.memory(facts) if state["has_hidden_state"] else None

    gain = run.highest.value - run.first.value
    if (
        run.highest.exceeds(run.first, 4)
        and run.highest.exceeds(run.last, 4)
        and run.level < run.first.value + gain / 2
    ):
        finding = f"The task was learned, and then lost: the mean reached {run.highest.value:.3g} by step "
        return Diagnosis("lost", f"{finding}{run.highest_step:,}. {figures}", advice.after_a_loss(facts))
    if _greedy_fails(run) and not remember:
        finding = (
            f"The sampled policy is rewarded in {run.sampled_share:.0%} of its episodes, and the greedy one fails."
        )
        return Diagnosis("greedy_fails", f"{finding} {figures}", advice.sampling())
    if _has_succeeded(run, has_unexplored, is_rising):
        change = "Nothing needs changing."
        if not run.tells_success:
            change = 'If that is the return you want, nothing needs changing. If not, set info["is_success"].'
        return Diagnosis("healthy", f"The run looks healthy. {figures}", change)
    if (line := advice.higher_rate(facts)) and not run.has_improved:
        return Diagnosis("not_learned", f"The policy is not learning. {figures}", line)

    # Avoiding costs raises a return too, so a rise counts only once some episode has been rewarded.
    if is_rising and (run.rewarded_episodes or not (run.tells_success or has_unexplored)):
        line = advice.longer(run.steps, "It has not levelled off")
        return Diagnosis("improving", f"The return is still rising. {figures}", line)
    needed = _STEPS_FOR_PICTURES if facts.get("has_pictures") else _FEWEST_STEPS
    if run.steps < needed:
        finding = f"It is too early to tell: a task like this is judged from {needed:,} steps on. {figures}"
        return Diagnosis("unknown", finding, advice.longer(max(run.steps, needed // 2), "It needs more"))
    return _of_a_stalled_run(run, state, figures, has_unexplored, remember)


def _of_a_stalled_run(
    run: Evidence, state: dict[str, Any], figures: str, has_unexplored: bool, remember: str | None
) -> Diagnosis:
    """It has had enough steps, has not succeeded, and is not improving. ``remember`` is the advice to add memory."""
    facts = state["facts"]
    explore = advice.hindsight(facts) or advice.exploration(facts)
    if explore is None and has_unexplored:
        explore = advice.longer(run.steps, "It is still finding new states")
    covered = f"The run covered {state['coverage']['count']:,} states."
    if not run.rewarded_episodes and run.tells_success:
        finding = f"The agent never succeeded, in {run.episodes:,} episodes. {figures} {covered}"
        verdict = "never_succeeded" if run.returns_vary else "never_found"
        return Diagnosis(verdict, finding, explore or remember or advice.NOTHING_KNOWN)
    if not run.rewarded_episodes and (has_unexplored or not run.returns_vary):
        finding = f"The reward was never found: in {run.steps:,} steps, nothing paid more than it did at the start."
        return Diagnosis("never_found", f"{finding} {figures} {covered}", explore or remember or advice.NOTHING_KNOWN)
    if remember:
        finding = "The return is on a plateau, and what happens next depends on things that the agent no longer sees."
        return Diagnosis("plateau", f"{finding} {figures}", remember)
    if run.has_improved and (run.sampled_share > _BY_CHANCE or not has_unexplored or run.untrained_share > _BY_CHANCE):
        finding = (
            "The return has improved and reached a plateau, which may or may not be the best that the task allows."
        )
        if run.tells_success and advice.memory(facts):
            # The test for hidden state can miss a need for memory, which would also leave some episodes failing.
            figures += " If success depends on something that the agent saw earlier, it needs a recurrent policy."
        return Diagnosis("plateau", f"{finding} {figures}", explore or advice.NOTHING_KNOWN)
    if run.episodes < _FEWEST_TO_LEARN_FROM and not run.is_endless:
        finding = f"It is too early to tell: only {run.episodes} episodes have ended. {figures}"
        return Diagnosis("unknown", finding, advice.longer(run.steps, "It needs more"))
    finding = f"The policy has not yet learned to do what its best episodes did. {figures}"
    return Diagnosis("not_learned", finding, explore or advice.NOTHING_KNOWN)


def _is_rising(run: Evidence) -> bool:
    rise = run.later.value - run.earlier.value
    if run.later.exceeds(run.earlier) and rise > _LEAST_RISE * (run.best - run.first.value):
        return True
    # A slow rise can hide in the noise of two quarters. A run that has improved, and gains as fast at its end as it
    # did on the whole, has not levelled off. The last quarter's middle is 1/4 of the run after the third's, and 7/8
    # after the start.
    late_pace = rise / (1 / 4)
    overall_pace = (run.later.value - run.first.value) / (7 / 8)
    if run.later.exceeds(run.first) and late_pace >= overall_pace:
        return True
    # A sampled policy that has improved, and is not yet halfway to its own greedy one, is still making up its mind.
    return run.later.exceeds(run.first, 2) and run.is_behind_greedy


def _greedy_fails(run: Evidence) -> bool:
    if run.greedy is None or run.sampled_share < 0.25 or not run.last.exceeds(run.greedy):
        return False
    if not (run.tells_success or run.has_improved):  # any untrained policy is rewarded now and then
        return False
    floor = min(run.first.value, run.last.value)
    return run.greedy.value <= floor + (run.last.value - floor) / 2


def _has_succeeded(run: Evidence, has_unexplored: bool, is_rising: bool) -> bool:
    if run.tells_success:
        return run.rewarded_share >= _SUCCESS_SHARE
    if run.only_hurries and has_unexplored:  # what chance finds so easily may be a decoy
        return False
    # With every state well known, a policy that only does more of what always paid has nothing left to find.
    got_further = run.rewarded_share >= _SUCCESS_SHARE or not (has_unexplored or run.rewarded_episodes)
    is_close = run.closeness >= (0.95 if is_rising else _CLOSE) and not run.is_behind_greedy
    return run.has_improved and got_further and is_close and run.untrained_share <= _BY_CHANCE


def _bonus_sizes(history: dict[str, np.ndarray], column: str) -> tuple[float, float, float]:
    """Its root mean square in the first stretch, at its peak, and in the last."""
    stretches = np.array_split(np.arange(len(history["steps"])), min(16, len(history["steps"])))
    sizes = [math.sqrt(history[column][own].sum() / history["steps"][own].sum()) for own in stretches]
    return sizes[0], max(sizes), float(np.mean(sizes[-2:]))


def _of_the_bonus(state: dict[str, Any], run: Evidence, task: Diagnosis) -> Diagnosis | None:
    """A fault of a bonus that the user has chosen or weighted, which would explain what went wrong with the task."""
    facts, history = state["facts"], state["history"]
    start, _, end = _bonus_sizes(history, "bonus")
    _, peak, weighted = _bonus_sizes(history, "weighted")
    has_own_weight = not facts.get("automatic")
    use_auto = 'Let it choose the weight: intrinsic_coef="auto"'

    for_an_episode = weighted * run.steps / max(run.episodes, 1)
    gain = run.best - run.first.value
    if has_own_weight and not facts.get("decoupled") and run.rewarded_episodes and for_an_episode > _DROWNED * gain:
        finding = f"The bonus drowns the task's reward: an episode gets about {for_an_episode:.3g} of it, "
        return Diagnosis(
            "bonus_drowns_reward", f"{finding}and gains {gain:.3g} by succeeding. {task.finding}", use_auto
        )
    if has_own_weight and not run.rewarded_episodes and (weighted < _DEAD * peak or for_an_episode < _WEAK * gain):
        finding = f"The bonus is too small: with its weight, it went from {peak:.2g} a step to {weighted:.2g}."
        return Diagnosis("bonus_died", f"{finding} {task.finding}", use_auto)
    noisy = state["noisy_inputs"]
    if noisy and facts["reward"] != "adaptive_count" and facts.get("fades") and end > _UNFADED * start:
        listed = ", ".join(map(str, noisy[:8])) + ", ..." * (len(noisy) > 8)
        finding = f"The bonus does not fade: it began at {start:.2g} a step, and ended at {end:.2g}."
        line = 'Use the reward that leaves noise out: intrinsic_reward="auto", intrinsic_reward_kwargs=None'
        return Diagnosis("bonus_does_not_fade", f"{finding} Inputs {listed} are noise. {task.finding}", line)
    return None
