"""How often `diagnose` is wrong about the runs of sweeps. Usage: python benchmarks/verdicts.py SWEEP_FOLDER...

A run is judged whole, and cut short at each of its evaluations. The truth is the evaluation at that point.
"""

import math
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sb3_derl.diagnostics.diagnosis import diagnosis_of
from sb3_derl.diagnostics.episode_table import are_rewarded, rows_in, untrained
from sb3_derl.experiments.jobs import result_of
from sb3_derl.experiments.results import read_manifest
from sb3_derl.experiments.run_report import saved_run

#: A run has failed if it has come less than this share of the way from a random policy's return to the mark.
FAILED = 0.75


class Truth(NamedTuple):
    """``score`` is 0 for a random policy and 1 at the mark. ``has_found`` is whether the goal had been reached."""

    score: float
    has_found: bool


def is_false(verdict: str, truth: Truth, tells_success: bool) -> bool:
    """Where the task tells of successes, a plateau says that it is not solved. Otherwise it says nothing of that."""
    if verdict == "healthy":
        return truth.score < FAILED
    if verdict == "never_found":
        return truth.has_found or truth.score >= FAILED
    return truth.score >= 1 and (verdict in ("lost", "not_learned") or (verdict == "plateau" and tells_success))


def as_it_was(record: dict[str, Any], steps: int, hides_success: bool) -> dict[str, Any]:
    """The record at that step, without evaluations, since those are the truth."""
    rows = rows_in(record["episodes"])
    rows = rows[rows["step"] <= steps]
    if hides_success:
        rows["success"] = np.nan
    rewarded = rows["step"][are_rewarded(rows, untrained(rows))] if len(rows) else []
    table = {"rows": rows.tolist(), "count": len(rows), "best_return": rows["return"].max(initial=-math.inf)}
    table |= {"rewarded_count": len(rewarded), "first_reward_step": int(rewarded[0]) if len(rewarded) else None}
    first_success = None if hides_success else record["episodes"]["first_reward_step"]
    if first_success and first_success <= steps:  # a long record has dropped some of its rows
        table |= {"rewarded_count": max(len(rewarded), 1), "first_reward_step": first_success}
    # A record has the share of rare states only for its end. There were some before if new ones turned up later.
    coverage = record["history"]["coverage"]
    has_grown = coverage[record["periods"] * record["period"] < steps].max() < coverage.max()
    rare_share = max(record["rare_share"], 0.1 * has_grown)
    return {**record, "steps": steps, "episodes": table, "evaluations": [], "rare_share": rare_share}


def cases(folder: Path) -> Iterator[tuple[str, str, dict[str, Any], Truth]]:
    """For each run and each way to judge it: that way, the run's name, the record and the truth."""
    manifest = read_manifest(folder)
    for run in manifest["runs"]:
        if (result := result_of(folder, run["name"], ())) is None:
            continue
        model = next(path for path in (folder / "runs" / run["name"]).glob("*/*/*.zip") if path.stem != "best_model")
        record = saved_run(model)[1]
        assert record is not None
        random, mark = manifest["marks"][run["env"]]["random"], run.get("mark", manifest["marks"][run["env"]]["mark"])
        points = dict(zip(result["steps"][:-1], result["returns"], strict=False))
        points[record["steps"]] = result["final_return"]
        for steps, value in points.items():
            truth = Truth((value - random) / (mark - random), (result.get("first_success") or math.inf) <= steps)
            extent = "whole" if steps == record["steps"] else "cut short"
            if "first_success" in result:
                if extent == "whole":
                    yield "whole, with is_success and its evaluations", run["name"], record, truth
                yield f"{extent}, with is_success", run["name"], as_it_was(record, steps, False), truth
            yield f"{extent}, without is_success", run["name"], as_it_was(record, steps, True), truth


def main(folders: list[Path]) -> None:
    counts: dict[str, Counter[str]] = {}
    for way, name, record, truth in (case for folder in folders for case in cases(folder)):
        found = diagnosis_of(record)
        is_wrong = is_false(found.verdict, truth, "with is_success" in way)
        counts.setdefault(way, Counter()).update({"runs": 1, "false": int(is_wrong), found.verdict: 1})
        if is_wrong:
            print(f"{name} at {record['steps']:,} ({way}) scores {truth.score:.2f}. {found.verdict}: {found.finding}")
    print(pd.DataFrame(counts).fillna(0).astype(int).T.sort_index(ascending=False).to_string())


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:]])
