"""A sweep's results as data frames, and the statistics that reports show."""

import math
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sb3_derl.experiments.jobs import LOG, DamagedRunError, read_json, result_of, write_json
from sb3_derl.experiments.scores import by_variant, interquartile_mean, probability_of_improvement, share_at_the_mark

MANIFEST = "sweep.json"
RESULT_KEYS = ("steps", "returns", "curves", "worst_return", "optimal_return", "timesteps", "cpu_seconds")
_OPTIMAL_WITHIN = 1e-4
_SOLVED_EVALUATIONS = 3
_MOST_COMPARED = 12  # a table of more pairs could not be read


@dataclass(frozen=True)
class Results:
    runs: pd.DataFrame  # a row for each run, finished or not
    curves: pd.DataFrame  # variant, env, seed, metric, step, value
    grid_keys: list[str]
    marks: dict[str, dict[str, float]]
    finished: list[dict[str, Any]]  # the manifest's entries of the runs that are done, each with its result

    @property
    def done(self) -> pd.DataFrame:
        return self.runs[self.runs.status == "done"]


def read_manifest(folder: Path) -> dict[str, Any]:
    try:
        return read_json(folder / MANIFEST, "sweep", ["runs"])
    except ValueError as error:
        raise ValueError(f"{error}. Delete it and repeat the sweep, which keeps the runs that are done.") from error


def write_summary(path: Path, results: Results) -> None:
    """Every finished run's evaluations, in one small file that another sweep can name as ``recorded``."""
    write_json(path, "summary", {"runs": results.finished}, indent=None)


def read_summary(path: Path) -> list[dict[str, Any]]:
    return read_json(path, "summary", ["runs"])["runs"]


def load_results(folder: Path) -> Results:
    if not (folder / MANIFEST).is_file():
        raise ValueError(f"{folder} is not a sweep's folder, which has a {MANIFEST}, nor a training run's")
    manifest = read_manifest(folder)
    rows, points, grid_keys, finished = [], [], {}, []
    for run in manifest["runs"]:
        setting = ", ".join(f"{key}={value}" for key, value in run["point"].items())
        identity = {"variant": f"{run['method']} ({setting})" if setting else run["method"], "env": run["env"]}
        grid = {f"grid.{key}": str(value) for key, value in run["point"].items()}
        grid_keys.update(dict.fromkeys(grid))
        row = {"method": run["method"], **identity, "seed": run["seed"], **grid}
        if "parts" in run:
            row |= {"mark": run["mark"], **{f"part.{part}": value for part, value in run["parts"].items()}}
        try:
            result = run.get("recorded") or result_of(folder, run["name"], RESULT_KEYS)
        except DamagedRunError as error:
            print(f"{error}. It counts as missing, and repeating the sweep will run it again.", file=sys.stderr)
            rows.append({**row, "status": "damaged", "run": run["name"]})
            continue
        if result is None:
            started = (folder / "partial" / run["name"] / LOG).exists()
            rows.append({**row, "status": "unfinished" if started else "not started", "run": run["name"]})
            continue
        rows.append({**row, "status": "done", **_summary(result), "run": run["name"]})
        brief = {key: value for key, value in result.items() if key not in ("kind", "format_version", "settings")}
        finished.append({**run, "recorded": {**brief, "curves": {}}})
        curves = {"return": zip(result["steps"], result["returns"], strict=True), **result["curves"]}
        points += [(*identity.values(), run["seed"], name, *point) for name, curve in curves.items() for point in curve]
    runs, marks = pd.DataFrame(rows), manifest.get("marks", {})
    if finished:
        runs["normalized_return"] = _normalized(runs)
    if finished and marks:
        random, mark = (runs.env.map({env: marks[env][key] for env in marks}) for key in ("random", "mark"))
        if "mark" in runs:  # a drawn task has its own
            mark = runs["mark"].fillna(mark)
        runs["score"] = ((runs.final_return - random) / (mark - random)).clip(0, 1)
    curves_table = pd.DataFrame(points, columns=["variant", "env", "seed", "metric", "step", "value"])
    return Results(runs, curves_table, [*grid_keys], marks, finished)


def _summary(result: dict[str, Any]) -> dict[str, Any]:
    returns, optimum = np.array(result["returns"]), result["optimal_return"]
    solved = None if optimum is None else bool((returns[-_SOLVED_EVALUATIONS:] >= optimum - _OPTIMAL_WITHIN).all())
    return {
        "average_return": returns.mean(),
        "max_return": returns.max(),
        "min_return": returns.min(),
        "final_return": result.get("final_return", returns[-1]),
        "solved": solved,
        **{f"info.{name}": mean for name, mean in result.get("monitored", {}).items()},
        **{key: result[key] for key in ("worst_return", "optimal_return", "timesteps", "cpu_seconds")},
        **{key: result[key] for key in ("has_reached_mark",) if key in result},
        # A run with no success has None, which a table would take for a figure that was not recorded.
        **{key: result[key] or math.inf for key in ("first_success",) if key in result},
    }


def _normalized(runs: pd.DataFrame) -> pd.Series:
    """Average returns from 0 at a task's worst to 1 at its optimum; without those, over the range seen."""
    low = runs.worst_return.astype(float).fillna(runs.groupby("env").min_return.transform("min"))
    high = runs.optimal_return.astype(float).fillna(runs.groupby("env").max_return.transform("max"))
    return (runs.average_return - low) / (high - low).where(high > low, 1.0)


def over_seeds(curves: pd.DataFrame, metric: str) -> pd.DataFrame:
    """The mean and standard deviation of a curve, by variant, env and step."""
    groups = curves[curves.metric == metric].groupby(["variant", "env", "step"], sort=False).value
    return pd.DataFrame({"mean": groups.mean(), "std": groups.std(ddof=0)}).reset_index()


def _plus_minus(mean: float, std: float) -> str:
    return f"{round(mean, 2) + 0:.2f} ± {std:.2f}"


def seconds_to_mark(runs: pd.DataFrame) -> str:
    return ", ".join(f"{'' if run.has_reached_mark else '> '}{run.cpu_seconds:.1f}" for run in runs.itertuples())


def steps_text(steps: float) -> str:
    return "never" if math.isinf(steps) else f"{steps:,.0f}"


def _first_successes(steps: pd.Series) -> str:
    return f"{steps_text(steps.median())} ({np.isfinite(steps).sum()} of {len(steps)})"


def tables(results: Results) -> dict[str, pd.DataFrame]:
    """Tables of text, by caption: a row for each variant and a column for each task."""
    cells = results.done.groupby(["variant", "env"], sort=False)
    curve = over_seeds(results.curves, "return")
    best = curve.loc[curve.groupby(["variant", "env"])["mean"].idxmax()].set_index(["variant", "env"])
    texts = {
        "Average return: the mean of all evaluations": cells.average_return.agg(
            lambda returns: _plus_minus(returns.mean(), returns.std(ddof=0))
        ),
        "Maximum return: the best point of the curve averaged over seeds": best.apply(
            lambda row: _plus_minus(row["mean"], row["std"]), axis=1
        ),
        "Final return: the median, then the lowest and the highest": cells.final_return.agg(
            lambda returns: f"{returns.median():.2f} ({returns.min():.2f} to {returns.max():.2f})"
        ),
        "Runs solved: the last three evaluations are optimal": cells.solved.agg(
            lambda solved: f"{solved.sum()} of {len(solved)}" if solved.notna().all() else "no known optimum"
        ),
    }
    for column in results.done.filter(regex=r"^info\."):
        texts[f"The mean of {column} over training episodes"] = cells[column].mean().map("{:.2f}".format)
    if "first_success" in results.done:
        timed = results.done.dropna(subset="first_success").groupby(["variant", "env"], sort=False)
        caption = "Steps to the first success: the median of all runs, and in brackets how many had one"
        texts[caption] = timed.first_success.agg(_first_successes)
    if "has_reached_mark" in results.done:
        stopping = results.done.dropna(subset="has_reached_mark").groupby(["variant", "env"], sort=False)
        texts["CPU seconds to the mark, for each seed. After >, the run's steps ended first"] = stopping[
            ["cpu_seconds", "has_reached_mark"]
        ].apply(seconds_to_mark)
    layout = {"index": results.runs.variant.unique(), "columns": results.runs.env.unique()}
    return {
        caption: text.unstack().reindex(**layout).astype(object).fillna("not run") for caption, text in texts.items()
    }


def interquartile_means(done: pd.DataFrame, column: str = "normalized_return") -> pd.DataFrame:
    """Each variant's interquartile mean with its 95% interval, and the number of tasks that it covers."""
    rows = {name: [*interquartile_mean(scores), len(scores)] for name, scores in by_variant(done, column).items()}
    return pd.DataFrame.from_dict(rows, orient="index", columns=["iqm", "low", "high", "tasks"])


def score_tables(results: Results) -> dict[str, pd.DataFrame]:
    """For the tasks that have marks: tables of text, by caption."""
    if "score" not in results.runs or (done := results.done.dropna(subset="score")).empty:
        return {}
    cells = done.groupby(["env", "variant"], sort=False)
    layout = {"index": [env for env in results.marks if env in set(done.env)], "columns": done.variant.unique()}
    score, final = (cells[column].median().unstack().reindex(**layout) for column in ("score", "final_return"))
    minutes = cells.cpu_seconds.mean().astype(float).groupby("variant").agg(pd.Series.sum, skipna=False) / 60
    by_task = (score.map("{:.2f}".format) + final.map(" ({:,.4g})".format)).where(score.notna(), "not run")
    drawn = set(done.dropna(subset="mark").env) if "mark" in done else set()
    marks = ["by draw" if env in drawn else f"{results.marks[env]['mark']:g}" for env in by_task.index]
    by_task.insert(0, "Mark", marks, allow_duplicates=True)

    scores = by_variant(done, "score")
    overall = {
        "Share of runs that reach the mark": {name: str(share_at_the_mark(own)) for name, own in scores.items()},
        "Interquartile mean": {name: str(interquartile_mean(own)) for name, own in scores.items()},
        "Marks reached": {name: f"{(score[name] >= 1).sum()} of {len(own)}" for name, own in scores.items()},
        "Runs": done.groupby("variant").size(),
        "CPU minutes for one seed": minutes.round(1).astype(object).fillna("not recorded"),
    }
    reached = cells.score.agg(lambda own: f"{(own >= 1).sum()} of {len(own)}").unstack().reindex(**layout)
    tables = {
        "Runs that reach the mark": reached.astype(object).fillna("not run"),
        "Score by task: the median over seeds, and in brackets its final return": by_task,
        "Score across tasks, with 95% intervals. That of the mean needs two seeds on every task": pd.DataFrame(
            overall, list(scores)
        ),
    }
    if 1 < len(scores) <= _MOST_COMPARED:
        beats = [
            [None if a is b else probability_of_improvement(a, b) for b in scores.values()] for a in scores.values()
        ]
        caption = "Probability that a run of the row's method scores above the column's, on the tasks that both ran"
        tables[caption] = pd.DataFrame([[str(cell or "") for cell in row] for row in beats], list(scores), list(scores))
    return tables
