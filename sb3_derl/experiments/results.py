"""A sweep's results as data frames, and the statistics that reports show."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from sb3_derl.experiments.jobs import LOG, read_json, result_of

MANIFEST = "sweep.json"
_OPTIMAL_WITHIN = 1e-4
_SOLVED_EVALUATIONS = 3


@dataclass(frozen=True)
class Results:
    runs: pd.DataFrame  # a row for each run, finished or not
    curves: pd.DataFrame  # variant, env, seed, metric, step, value
    grid_keys: list[str]

    @property
    def done(self) -> pd.DataFrame:
        return self.runs[self.runs.status == "done"]


def read_manifest(folder: Path) -> dict[str, Any]:
    return read_json(folder / MANIFEST, "sweep", "Delete it and repeat the sweep, which keeps the runs that are done.")


def load_results(folder: Path) -> Results:
    if not (folder / MANIFEST).is_file():
        raise ValueError(f"{folder} is not a sweep's folder: it has no {MANIFEST}")
    rows, points, grid_keys = [], [], {}
    for run in read_manifest(folder)["runs"]:
        setting = ", ".join(f"{key}={value}" for key, value in run["point"].items())
        identity = {"variant": f"{run['method']} ({setting})" if setting else run["method"], "env": run["env"]}
        grid = {f"grid.{key}": str(value) for key, value in run["point"].items()}
        grid_keys.update(dict.fromkeys(grid))
        row = {"method": run["method"], **identity, "seed": run["seed"], **grid}
        if (result := result_of(folder, run["name"])) is None:
            started = (folder / "partial" / run["name"] / LOG).exists()
            rows.append({**row, "status": "unfinished" if started else "not started", "run": run["name"]})
            continue
        rows.append({**row, "status": "done", **_summary(result), "run": run["name"]})
        curves = {"return": zip(result["steps"], result["returns"], strict=True), **result["curves"]}
        points += [(*identity.values(), run["seed"], name, *point) for name, curve in curves.items() for point in curve]
    runs = pd.DataFrame(rows)
    if "average_return" in runs:
        runs["normalized_return"] = _normalized(runs)
    return Results(
        runs, pd.DataFrame(points, columns=["variant", "env", "seed", "metric", "step", "value"]), [*grid_keys]
    )


def _summary(result: dict[str, Any]) -> dict[str, Any]:
    returns, optimum = np.array(result["returns"]), result["optimal_return"]
    solved = None if optimum is None else bool((returns[-_SOLVED_EVALUATIONS:] >= optimum - _OPTIMAL_WITHIN).all())
    return {
        "average_return": returns.mean(),
        "max_return": returns.max(),
        "min_return": returns.min(),
        "final_return": returns[-1],
        "solved": solved,
        **{key: result[key] for key in ("worst_return", "optimal_return", "timesteps", "cpu_seconds")},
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
    layout = {"index": results.runs.variant.unique(), "columns": results.runs.env.unique()}
    return {
        caption: text.unstack().reindex(**layout).astype(object).fillna("not run") for caption, text in texts.items()
    }


def interquartile_means(done: pd.DataFrame) -> pd.DataFrame:
    """Each variant's interquartile mean of normalised returns, with a 95% interval (Agarwal et al., 2021).

    The bootstrap draws seeds within each task, so the interval needs two seeds on every task.
    """

    def iqm(*tasks: np.ndarray, axis: int = -1) -> np.ndarray:
        return stats.trim_mean(np.concatenate(tasks, axis=axis), 0.25, axis=axis)

    rows = []
    for variant, runs in done.groupby("variant", sort=False):
        tasks = [task.to_numpy() for _, task in runs.groupby("env").normalized_return]
        low = high = np.nan
        if min(map(len, tasks)) > 1:
            rng = np.random.default_rng(0)
            low, high = stats.bootstrap(tasks, iqm, n_resamples=2000, method="percentile", rng=rng).confidence_interval
        rows.append({"variant": variant, "iqm": float(iqm(*tasks)), "low": low, "high": high, "tasks": len(tasks)})
    return pd.DataFrame(rows).set_index("variant")
