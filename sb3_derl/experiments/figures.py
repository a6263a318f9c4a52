"""The figures of a report."""

import math
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from sb3_derl.experiments.results import Results, interquartile_means, over_seeds
from sb3_derl.experiments.scores import by_variant, profile

#: Labels are the user's text, so a dollar sign is not mathematics.
STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}
MOST_DRAWN = 30
_CURVES = {
    "return": ("learning_curves", "Evaluation return"),
    "decoupling/importance_weight_mean": ("importance_weights", "Mean importance weight"),
    "decoupling/kl": ("divergence", "KL(exploiter || explorer)"),
}


def _styles(labels: Any) -> dict[str, dict[str, Any]]:
    lines = ("-", "--", ":", "-.")
    return {label: {"color": f"C{i % 10}", "linestyle": lines[i // 10 % 4]} for i, label in enumerate(labels)}


def _wrapped(label: str, width: int) -> str:
    return textwrap.fill(label, width, max_lines=6, placeholder=" ...")


def _best(results: Results) -> Results:
    """The variants that a figure has room for."""
    best = results.done.groupby("variant").normalized_return.mean().nlargest(MOST_DRAWN).index
    return replace(
        results,
        runs=results.runs[results.runs.variant.isin(best)],
        curves=results.curves[results.curves.variant.isin(best)],
    )


def _panels(envs: Any, styles: dict[str, dict[str, Any]]) -> tuple[Figure, dict[str, Any]]:
    """A panel for each task, above one legend."""
    columns = 2 if len(envs) == 4 else min(len(envs), 3)
    rows = math.ceil(len(envs) / columns)
    width = max(3.6 * columns, 6.0)
    labels = [_wrapped(label, int(width * 12)) for label in styles]
    lines = [label.split("\n") for label in labels]
    legend_columns = max(int(width / (0.6 + 0.075 * max(len(line) for own in lines for line in own))), 1)
    legend_rows = max(map(len, lines)) * math.ceil(len(styles) / legend_columns)
    figure = Figure((width, 2.7 * rows + 0.2 * legend_rows + 0.2), layout="constrained")
    handles = [Line2D([], [], **style) for style in styles.values()]
    figure.legend(handles, labels, loc="outside lower center", ncols=legend_columns, frameon=False)
    return figure, {env: figure.add_subplot(rows, columns, index + 1, title=env) for index, env in enumerate(envs)}


def _curves(results: Results, metric: str, label: str) -> Figure | None:
    curves = over_seeds(results.curves, metric)
    if curves.empty:
        return None
    styles = _styles(results.runs.variant.unique())
    figure, panels = _panels(curves.env.unique(), {variant: styles[variant] for variant in curves.variant.unique()})
    for (variant, env), curve in curves.groupby(["variant", "env"], sort=False):
        low, high = curve["mean"] - curve["std"], curve["mean"] + curve["std"]
        panels[env].plot(curve.step, curve["mean"], marker="o" if len(curve) == 1 else None, **styles[variant])
        panels[env].fill_between(curve.step, low, high, color=styles[variant]["color"], alpha=0.15, linewidth=0)
    for env, panel in panels.items():
        panel.set(xlabel="Environment steps", ylabel=label)
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        optimum = results.marks.get(env, {}).get("mark", results.done[results.done.env == env].optimal_return.iloc[0])
        if metric == "return" and pd.notna(optimum):
            panel.axhline(optimum, color="0.6", linewidth=0.8, linestyle=":", zorder=0)
    return figure


def _sensitivity(results: Results, key: str) -> Figure | None:
    runs = results.done.dropna(subset=key)
    if runs.empty:
        return None
    values = list(results.runs[key].dropna().unique())
    styles = _styles(runs.method.unique())
    figure, panels = _panels(runs.env.unique(), styles)
    width = 0.8 / len(styles)
    for (method, env), group in runs.groupby(["method", "env"], sort=False):
        returns = group.groupby(key).average_return
        places = np.arange(len(values)) - 0.4 + width * (list(styles).index(method) + 0.5)
        mean, std = returns.mean().reindex(values), returns.std(ddof=0).reindex(values)
        panels[env].bar(places, mean, width, yerr=std, color=styles[method]["color"], error_kw={"linewidth": 0.8})
    for panel in panels.values():
        panel.set(xlabel=_wrapped(key.removeprefix("grid."), 45), ylabel="Average return")
        panel.set_xticks(range(len(values)), values, rotation=45 if len(values) > 5 else 0)
    return figure


def _means(results: Results, column: str, label: str) -> Figure:
    means = interquartile_means(results.done, column)
    labels = [_wrapped(label, 60) for label in means.index]
    height = 0.14 * (2 + max(label.count("\n") for label in labels))
    figure = Figure((8.0, 0.9 + height * len(means)), layout="constrained")
    panel = figure.add_subplot(xlabel=f"{label}: interquartile mean and 95% interval")
    places = range(len(means))
    panel.barh(places, means.iqm, color="C0", alpha=0.7)
    panel.hlines(places, means.low, means.high, color="black")
    panel.set_yticks(places, labels)
    panel.invert_yaxis()
    return figure


def _profiles(results: Results) -> Figure:
    scores, styles = by_variant(results.done, "score"), _styles(results.runs.variant.unique())
    figure, panels = _panels([""], {variant: styles[variant] for variant in scores})
    levels = np.linspace(0, 1, 200, endpoint=False)
    for variant, own in scores.items():
        panels[""].step(levels, profile(own, levels), where="post", **styles[variant])
    panels[""].set(xlabel="Score", ylabel="Share of runs above it", ylim=(-0.02, 1.02))
    return figure


def draw(results: Results, folder: Path) -> Iterator[tuple[str, Path]]:
    """Write the figures that the results allow, and yield their captions and files."""
    whole, results = results, _best(results)
    with mpl.rc_context(STYLE):
        figures = [(name, label, _curves(results, metric, label)) for metric, (name, label) in _CURVES.items()]
        normalized = _means(results, "normalized_return", "Normalised average return")
        figures.insert(1, ("normalized_returns", "Returns normalised across tasks", normalized))
        if "score" in results.runs and results.done.score.notna().any():
            figures[:0] = [
                ("scores", "Score across tasks", _means(results, "score", "Score")),
                ("profiles", "Performance profiles", _profiles(results)),
            ]
        for index, key in enumerate(results.grid_keys, 1):
            caption = f"Sensitivity to {key.removeprefix('grid.')}"
            figures.append((f"sensitivity_{index}", caption, _sensitivity(whole, key)))
        for name, caption, figure in figures:
            if figure:
                figure.savefig(folder / f"{name}.png", dpi=110)
                yield caption, folder / f"{name}.png"
