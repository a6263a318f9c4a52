"""Draws the README's figure, and prints the share of runs that are solved.

docs/data/field.csv has a row for each run of the field benchmark, and drawn.csv one for each run on a drawn task.
Usage: python benchmarks/figures.py [FOLDER ...]. Those sweeps' runs are first added to them.
"""

import sys
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
import yaml
from matplotlib.figure import Figure

from sb3_derl.experiments.figures import STYLE
from sb3_derl.experiments.results import load_results
from sb3_derl.experiments.scores import share_at_the_mark
from sb3_derl.zoo.configs import SHIPPED

DOCS = Path(__file__).parents[1] / "docs"
RUNS = DOCS / "data/field.csv"
DRAWS = DOCS / "data/drawn.csv"
RUN = ["method", "env", "seed"]
SUITES = ("discrete", "continuous", "memory", "pixels", "variants", "unseen")


def add_runs(folder: Path) -> None:
    done = load_results(folder).done
    file = DRAWS if "mark" in done else RUNS  # a drawn task has a mark of its own
    runs = pd.read_csv(file)
    runs = pd.concat([runs, done[runs.columns].round(3)]).drop_duplicates(RUN, keep="last")
    runs.sort_values(RUN).to_csv(file, index=False)


def tasks_of(*kinds: str) -> pd.DataFrame:
    sweeps = (yaml.safe_load((SHIPPED / f"sweeps/field-{kind}.yml").read_text()) for kind in kinds)
    tasks = {name: task for sweep in sweeps for name, task in sweep["envs"].items() if task.get("by_default", True)}
    return pd.DataFrame(tasks).T


def print_shares() -> None:
    runs = pd.read_csv(RUNS)
    print("| Sweep | Method | Runs solved |\n|---|---|---|")
    for suite in SUITES:
        marked = runs.join(tasks_of(suite)["mark"], on="env", how="inner")
        for method, is_solved in (marked.final_return >= marked.mark).groupby(marked.method):
            print(f"| field-{suite} | {method} | {is_solved.sum()} of {len(is_solved)} |")
    for method, own in pd.read_csv(DRAWS).groupby("method"):
        is_solved = (own.final_return >= own["mark"]).to_numpy(float)
        share = share_at_the_mark({"draws": is_solved})
        print(f"| field-drawn | {method} | {is_solved.sum():.0f} of {len(own)}: {share} |")


def field() -> Figure:
    runs = pd.read_csv(RUNS)
    figure = Figure((12.5, 3.9), layout="constrained")
    groups = [
        ("Discrete actions", tasks_of("discrete"), {"PPO": "0.65", "DePPO": "C0"}),
        ("Continuous actions", tasks_of("continuous"), {"SAC": "0.65", "DeSAC": "C0"}),
        ("Memory and pictures", tasks_of("memory", "pixels"), {"DePPO": "C0"}),
    ]
    for panel, (title, tasks, colors) in zip(figure.subplots(1, 3), groups, strict=True):
        places = np.arange(len(tasks))
        for index, (method, color) in enumerate(colors.items()):
            returns = runs[runs.method == method].groupby("env").final_return.median()[tasks.index]
            scores = ((returns - tasks["random"]) / (tasks["mark"] - tasks["random"])).astype(float).clip(0, 1)
            shift = 0.4 * (index - (len(colors) - 1) / 2)
            panel.barh(places + shift, scores, 0.4, color=color, edgecolor=color, label=method)
        panel.set_yticks(places, tasks.index.str.removeprefix("field/").str.removesuffix("-v0"))
        panel.set_xlim(-0.01, 1)
        panel.invert_yaxis()
        panel.legend(title=title, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    figure.supxlabel("Score: 0 is a random policy, and 1 is solved", fontsize="medium")
    return figure


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        add_runs(Path(folder))
    print_shares()
    with mpl.rc_context(STYLE):
        field().savefig(DOCS / "figures/field.png", dpi=110)
