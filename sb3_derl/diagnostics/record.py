"""The record of a run, as it is saved with a model."""

import math
from typing import Any

import numpy as np

from sb3_derl.saving.files import FORMAT_VERSION, check_stamp

#: The attribute of a model that holds the record, and so a name in saved files.
STATE = "exploration_state"
KIND = "record of exploration"
#: The sums for each period of a run: of steps, of squared bonuses without and with their weight, and of the main
#: learner's steps and rewards. The last column is the coverage.
COLUMNS = ("steps", "bonus", "weighted", "own_steps", "own_reward", "coverage")
_ROWS_OF_A_PERIOD = 16


def current(state: dict[str, Any]) -> dict[str, Any]:
    """A record of any released format, in today's."""
    check_stamp(state, KIND, f"The model's {STATE}")
    return state if "episodes" in state else _from_format_2(state)


def _from_format_2(state: dict[str, Any]) -> dict[str, Any]:
    """That format has sums over each period's episodes. They become rows with the same mean and spread."""
    history = state["history"]
    rows = []
    for index, period in enumerate(state["periods"]):
        sums = {name: float(column[index]) for name, column in history.items()}
        step = min((period + 1) * state["period"], state["steps"])
        others = sums["episodes"] - sums["own"]
        if sums["own"]:
            mean = sums["own_return"] / sums["own"]
            spread = math.sqrt(max(sums["own_square"] / sums["own"] - mean**2, 0))
            count = min(int(sums["own"]), _ROWS_OF_A_PERIOD)
            offsets = [spread, -spread] * (count // 2) + [0.0] * (count % 2)
            rows += [(step, mean + offset, 1, mean + offset, math.nan, 1) for offset in offsets]
        if others:
            mean = (sums["return"] - sums["own_return"]) / others
            rows += [(step, mean, 1, mean, math.nan, 0)] * min(int(others), _ROWS_OF_A_PERIOD)
    episodes = {
        "rows": np.reshape(rows, (-1, 6)),
        "count": int(history["episodes"].sum()),
        "rewarded_count": int(history["rewarded"].sum()),
        "best_return": max((row[1] for row in rows), default=-math.inf),
        "first_reward_step": state["first_reward_step"],
    }
    kept = ("kind", "steps", "facts", "periods", "period", "view", "noisy_inputs", "coverage", "maps")
    return {
        **{name: state[name] for name in kept},
        "format_version": FORMAT_VERSION,
        "history": {name: history.get(name, np.zeros(len(state["periods"]))) for name in COLUMNS},
        "episodes": episodes,
        "evaluations": [],
        "rare_share": 1.0,  # unknown, so nothing is taken to be exhausted
        "has_hidden_state": False,
    }
