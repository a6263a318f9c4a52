"""A model's settings and state, and a replay."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_derl.saving.migrations.records import migrate_record
from sb3_derl.saving.migrations.rewards import bonus_scale, reward_settings, reward_state
from sb3_derl.saving.migrations.scales import migrate_scales

State = dict[str, Any]
#: How a model behaved whose file lacks these settings.
_BEFORE_THEY_EXISTED = {
    "noise_correlation": 0.0,
    "normalize_values": False,
    "cut_returns": False,
    "action_gap_coef": 0.0,
    "exploiter_eps": 0.0,
}
#: Values that are gone, and what stands for each.
_REPLACED = [
    ("normalize_advantage", "soft", True),
    ("exploiter_divergence_coef", "auto", 0.0),
    ("scale_inputs", True, False),
]


def migrate_model(version: int, settings: State, state: State, observation_space: spaces.Space) -> tuple[State, State]:
    """The settings may gain some that this algorithm does not take."""
    if version >= 4:
        return settings, state
    memories = state["memories"]
    # Format 3 has the memories of formats 1 and 2, if it was loaded from one of those. Their scheduler was another.
    if state.pop("has_legacy_rules", True) and "best_episodes" in memories:
        memories = {name: memories[name] for name in memories.keys() & {"best_episodes", "exploration_state"}}
    memories.pop("frontier", None)  # it had routes from first states, which say too little to make a graph
    if "scheduler" in memories:
        memories["bonus_scale"] = bonus_scale(memories["scheduler"].pop("scale"))
        memories["scheduler"] = _scheduler(memories["scheduler"])
    if "best_episodes" in memories:
        memories["best_episodes"] = _successes(memories["best_episodes"]["kept"])
    if "exploration_state" in memories:
        memories["exploration_state"] = migrate_record(memories["exploration_state"])
        memories["coverage"] = memories["exploration_state"]["coverage"]
    state["memories"] = memories

    rate = state.pop("automatic_rate", None)
    state["has_automatic_rate"] = rate is not None and settings.get("learning_rate") == rate
    settings = {**_BEFORE_THEY_EXISTED, **reward_settings(_without_removed_values(settings), state["reward"])}
    state["reward"] = state["reward"] and reward_state(state["reward"])
    for learner in state["learners"].values():
        migrate_scales(learner, settings, observation_space)
    return settings, state


def _without_removed_values(settings: State) -> State:
    settings = {name: value for name, value in settings.items() if name != "imitation_steps"}
    for name, old, new in _REPLACED:
        if settings.get(name) == old:
            settings[name] = new
    if "explorer_kwargs" in settings:
        settings["explorer_kwargs"] = _without_removed_values(settings["explorer_kwargs"])
    return settings


def _scheduler(state: State) -> State:
    """It had sums of the exploiter's returns, from which no level follows."""
    checkpoints = [(steps, discoveries, np.nan) for steps, discoveries, *_ in state.pop("totals")]
    return {**state, "checkpoints": checkpoints, "own": (0, [], np.nan), "origin": (0, 0.0)}


def _successes(best_first: list[State]) -> State:
    """The best episodes go on. Whether they are rare is judged anew."""
    names = "task_return", "observations", "actions", "rewards", "cut_off_at"
    episodes = [{name: episode[name] for name in names} for episode in reversed(best_first)]
    none = np.zeros(0)
    return {
        "episodes": episodes,
        "trial": (False, 0, 0.0, (0.0, 0.0), 0),
        "was_outgrown": False,
        "recent": none,
        "returns": none,
        "luck": None,
    }


def migrate_replay(state: State) -> State:
    """Format 1 kept nothing beside the steps."""
    return {"extras": {}, **state}
