"""The record of a run, which format 2 introduced."""

import math
from typing import Any

import numpy as np

_COLUMNS = ("steps", "bonus", "weighted", "own_steps", "own_reward", "coverage")
_ROWS_OF_A_PERIOD = 16


def migrate_record(record: dict[str, Any]) -> dict[str, Any]:
    return _from_format_2(record) if record["format_version"] == 2 else record


def _from_format_2(record: dict[str, Any]) -> dict[str, Any]:
    history = record["history"]
    rows = _episode_rows(record)
    episodes = {
        "rows": np.reshape(rows, (-1, 6)),
        "count": int(history["episodes"].sum()),
        "rewarded_count": int(history["rewarded"].sum()),
        "best_return": max((row[1] for row in rows), default=-math.inf),
        "first_reward_step": record["first_reward_step"],
    }
    # It had other cells, so only the count goes on.
    coverage = {"encoder": None, "places": np.zeros(0, int), "visits": np.zeros(0, np.uint8), "discoveries": 0.0}
    coverage |= {name: record["coverage"][name] for name in ("steps", "count")}
    view = record["view"]
    if view and view["kind"] == "change":  # its maps stay, and no more is added to them
        view = {**view, "kind": "none"}
    kept = ("kind", "steps", "facts", "periods", "period", "noisy_inputs", "maps")
    return {
        **{name: record[name] for name in kept},
        "format_version": 3,
        "history": {name: history.get(name, np.zeros(len(record["periods"]))) for name in _COLUMNS},
        "episodes": episodes,
        "coverage": coverage,
        "view": view,
        "evaluations": [],
        "rare_share": 1.0,  # unknown, so nothing is taken to be exhausted
    }


def _episode_rows(record: dict[str, Any]) -> list[tuple]:
    """Format 2 has sums over each period's episodes. They become rows with the same mean and spread."""
    rows = []
    for index, period in enumerate(record["periods"]):
        sums = {name: float(column[index]) for name, column in record["history"].items()}
        step = min((period + 1) * record["period"], record["steps"])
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
    return rows
