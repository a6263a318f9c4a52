"""Prints the tables of docs/results.md, and draws the README's figure, from the runs in docs/data/runs.csv.

Usage: python benchmarks/figures.py [--add SWEEP FOLDER]. With --add, a sweep's runs in that folder join the others.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
import yaml
from matplotlib.figure import Figure

from sb3_derl.experiments.draws import share_solved
from sb3_derl.experiments.figures import STYLE
from sb3_derl.experiments.report import markdown_table
from sb3_derl.experiments.results import load_results
from sb3_derl.zoo.configs import SHIPPED

DOCS = Path(__file__).parents[1] / "docs"
RUNS = DOCS / "data/runs.csv"
RUN = ["sweep", "method", "env", "seed"]
#: The sweeps that have a table with a row for each task, and its columns.
TABLES = {
    "field-discrete": ["DePPO", "DeDQN", "PPO"],
    "field-continuous": ["DeSAC", "DePPO", "SAC", "PPO"],
    "field-memory": ["DePPO"],
    "field-pixels": ["DePPO"],
    "field-goals": ["DeSAC"],
    "field-dense": ["DePPO", "PPO"],
}


def add_runs(sweep: str, folder: Path) -> None:
    runs, results = pd.read_csv(RUNS), load_results(folder)
    done = results.done.assign(sweep=sweep).reindex(columns=runs.columns)
    marks = {env: own["mark"] for env, own in results.marks.items()}
    done["mark"] = done["mark"].fillna(done.env.map(marks))  # a drawn task has a mark of its own
    runs = pd.concat([runs, done.round(3)]).drop_duplicates(RUN, keep="last")
    runs.sort_values(RUN).to_csv(RUNS, index=False, float_format="%.10g")


def tasks_of(*sweeps: str) -> pd.DataFrame:
    files = (yaml.safe_load((SHIPPED / f"sweeps/{sweep}.yml").read_text()) for sweep in sweeps)
    tasks = {name: task for file in files for name, task in file["envs"].items() if task.get("by_default", True)}
    return pd.DataFrame(tasks).T


def short_name(env: str) -> str:
    return env.removeprefix("field/").removesuffix("-v0")


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 10 else f"{round(value, 2) + 0:g}"


def cell(runs: pd.DataFrame) -> str:
    """Each seed's final return, in bold if it is at the mark."""
    pairs = zip(runs.final_return, runs["mark"], strict=True)
    return ", ".join(f"**{number(value)}**" if value >= mark else number(value) for value, mark in pairs) or "not run"


def tables() -> Iterator[str]:
    runs = pd.read_csv(RUNS)
    for sweep, methods in TABLES.items():
        lines = [f"| `{sweep}` | Mark | {' | '.join(methods)} |", "|---" * (2 + len(methods)) + "|"]
        for env, mark in tasks_of(sweep)["mark"].items():
            own = runs[(runs.sweep == sweep) & (runs.env == env)]
            cells = [cell(own[own.method == method]) for method in methods]
            lines.append(f"| {short_name(env)} | {number(mark)} | {' | '.join(cells)} |")
        yield "\n".join(lines)


def print_shares() -> None:
    runs = pd.read_csv(RUNS)
    is_solved = runs.final_return >= runs["mark"]
    shares = is_solved.groupby(runs.sweep + ": " + runs.method).apply(share_solved)
    print(markdown_table(shares.to_frame("Runs solved")))


def field() -> Figure:
    runs = pd.read_csv(RUNS)
    figure = Figure((12.5, 3.9), layout="constrained")
    groups = [
        ("Discrete actions", ["field-discrete"], {"PPO": "0.65", "DePPO": "C0"}),
        ("Continuous actions", ["field-continuous"], {"SAC": "0.65", "DeSAC": "C0"}),
        ("Memory and pictures", ["field-memory", "field-pixels"], {"DePPO": "C0"}),
    ]
    for panel, (title, sweeps, colors) in zip(figure.subplots(1, 3), groups, strict=True):
        shown = runs[runs.sweep.isin(sweeps) & runs.method.isin(colors)]
        tasks = tasks_of(*sweeps)
        places = np.arange(len(tasks))
        for index, (method, color) in enumerate(colors.items()):
            returns = shown[shown.method == method].groupby("env").final_return.median().reindex(tasks.index)
            scores = ((returns - tasks["random"]) / (tasks["mark"] - tasks["random"])).astype(float).clip(0, 1)
            shift = 0.4 * (index - (len(colors) - 1) / 2)
            panel.barh(places + shift, scores, 0.4, color=color, edgecolor=color, label=method)
        panel.set_yticks(places, tasks.index.map(short_name))
        panel.set_ylim(-0.6, len(tasks) - 0.4)
        panel.set_xlim(-0.01, 1)
        panel.invert_yaxis()
        panel.legend(title=title, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    figure.supxlabel("Score: 0 is a random policy, and 1 is solved", fontsize="medium")
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--add", nargs=2, action="append", default=[], metavar=("SWEEP", "FOLDER"))
    for sweep, folder in parser.parse_args().add:
        add_runs(sweep, Path(folder))
    print(*tables(), sep="\n\n", end="\n\n")
    print_shares()
    with mpl.rc_context(STYLE):
        field().savefig(DOCS / "figures/field.png", dpi=110)
