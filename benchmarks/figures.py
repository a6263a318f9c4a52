"""Draws the manual's two summary figures from docs/data, whose rows are from the results.csv of sweep reports.

field.csv has the final returns as the manual rounds them.
sensitivity-paper.csv holds figures from tables 15, 17, 19 and 23 of Schaefer et al. (2021).
"""

from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
import yaml
from matplotlib.figure import Figure

from sb3_derl.experiments.figures import STYLE
from sb3_derl.zoo.configs import SHIPPED

DOCS = Path(__file__).parents[1] / "docs"


def tasks_of(*kinds: str) -> pd.DataFrame:
    sweeps = (yaml.safe_load((SHIPPED / f"sweeps/field-{kind}.yml").read_text()) for kind in kinds)
    tasks = {name: task for sweep in sweeps for name, task in sweep["envs"].items() if task.get("by_default", True)}
    return pd.DataFrame(tasks).T


def field() -> Figure:
    runs = pd.read_csv(DOCS / "data/field.csv")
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


def sensitivity() -> Figure:
    sources = {"Ours, 5,000 episodes": "sensitivity", "The paper, 100,000 episodes": "sensitivity-paper"}
    labels = {"scale": "Weight of the bonus", "increment": "Increment of the count"}
    colors = {"A2C count": "C1", "DeA2C count": "C0", "Defaults": "C2"}
    figure = Figure((11, 5), layout="constrained")
    grid = figure.subplots(2, 4, sharex=True, sharey="col")
    for panels, (source, name) in zip(grid, sources.items(), strict=True):
        studies = pd.read_csv(DOCS / f"data/{name}.csv").groupby(["setting", "env"], sort=False)
        for panel, ((setting, env), study) in zip(panels, studies, strict=True):
            for method, runs in study.groupby("method"):
                panel.plot(runs.groupby("value").average_return.mean(), "o-", color=colors[method], label=method)
                panel.plot(runs.value, runs.average_return, ".", color=colors[method], alpha=0.3)
            panel.set(xscale="log", xlabel=labels[setting], title=env.removesuffix("-v0"))
            panel.xaxis.set_major_formatter("{x:g}")
        panels[0].set_ylabel(f"{source}\nAverage return")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


if __name__ == "__main__":
    with mpl.rc_context(STYLE):
        for draw in (field, sensitivity):
            draw().savefig(DOCS / f"figures/{draw.__name__}.png", dpi=110)
