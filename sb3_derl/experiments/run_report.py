"""The page for one training run: its diagnosis, curves, maps and settings."""

import io
import pickle
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator
from stable_baselines3.common.save_util import load_from_zip_file

from sb3_derl.common.checks import described
from sb3_derl.common.storage import atomic_write, reading
from sb3_derl.diagnostics import maps
from sb3_derl.diagnostics.diagnosis import STATE, diagnosis_of
from sb3_derl.experiments.figures import STYLE
from sb3_derl.experiments.page import Page
from sb3_derl.zoo.files import CONFIG, read_settings

_POINTS, _MAP_COLUMNS = 32, 4


def runs_in(folder: Path) -> list[Path]:
    """The folders that ``sb3-derl train`` made, at or a little below ``folder``."""
    return sorted({path.parent.parent for depth in (1, 2, 3) for path in folder.glob("*/" * depth + CONFIG)})


def run_report(folder: Path) -> None:
    own = next(folder.glob(f"*/{CONFIG}")).parent
    saved = sorted(folder.glob("*.zip"), key=lambda path: (path.stem == own.name, path.stat().st_mtime))
    if not saved:
        raise ValueError(f"{folder} has no saved model yet")
    with reading(saved[-1], "", "model") as file:
        data = load_from_zip_file(file, device="cpu")[0] or {}
        state = pickle.loads(data["state"])["memories"].get(STATE) if "setting_names" in data else data.get(STATE)
    flags = read_settings(own / "args.yml")
    diagnosis = diagnosis_of(state)

    page = Page(f"{flags['algo']} on {flags['env']}")
    page.heading("Diagnosis")
    page.paragraph(diagnosis.finding)
    page.paragraph(diagnosis.advice, strong=True)
    with mpl.rc_context(STYLE):
        figures = {"Curves": curves(state, folder / "evaluations.npz"), "Maps": state and map_figure(state)}
        for caption, figure in figures.items():
            if figure:
                figure.savefig(png := io.BytesIO(), format="png", dpi=110)
                page.figure(caption, png.getvalue())
    settings = {"seed": flags["seed"], **{name: data.get(name) for name in data.get("setting_names", ())}}
    texts = {name: str(described(value)) for name, value in (settings | read_settings(own / CONFIG)).items()}
    page.table("Settings", pd.DataFrame({"value": texts}), is_text=True)
    with atomic_write(folder / "report" / "index.html") as file:
        file.write(str(page).encode())
    print(diagnosis, folder / "report" / "index.html", sep="\n")


def _lines(state: dict[str, Any]) -> dict[str, dict[str, tuple[np.ndarray, np.ndarray]]]:
    """For each panel, each line's steps and values."""
    history, facts = state["history"], state["facts"]
    starts = np.unique(np.linspace(0, len(state["periods"]), _POINTS, endpoint=False).astype(int))
    sums = {name: np.add.reduceat(column, starts) for name, column in history.items()}
    steps = np.minimum((np.maximum.reduceat(state["periods"], starts) + 1) * state["period"], state["steps"])

    def ratio(above: np.ndarray, below: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return steps[below > 0], above[below > 0] / below[below > 0]

    lines: dict[str, Any] = {}
    for title, name in [("Return", "return"), ("Share of episodes rewarded", "rewarded")]:
        lines[title] = {"exploiter" if facts.get("decoupled") else "training": ratio(sums[f"own_{name}"], sums["own"])}
        if facts.get("decoupled"):
            lines[title]["explorer"] = ratio(sums[name] - sums[f"own_{name}"], sums["episodes"] - sums["own"])
    coverage = np.maximum.reduceat(history["coverage"], starts)
    lines["States covered"] = {"all": (steps[coverage > 0], coverage[coverage > 0])}
    if facts.get("reward"):
        lines["Bonus, with its weight (root mean square)"] = {"all": (steps, np.sqrt(sums["weighted"] / sums["steps"]))}
    return lines


def curves(state: dict[str, Any] | None, evaluations: Path) -> Figure | None:
    lines = _lines(state) if state and len(state["periods"]) else {}
    if evaluations.is_file():
        with reading(evaluations, "", "list of evaluations") as file, np.load(file) as arrays:
            lines.setdefault("Return", {})["evaluation"] = arrays["timesteps"], arrays["results"].mean(axis=1)
    if not lines:
        return None
    colours = {"explorer": "C0", "exploiter": "C1", "training": "C1", "evaluation": "black", "all": "C2"}
    figure = Figure((10, 2.8 * -(-len(lines) // 2)), layout="constrained")
    for index, (title, own) in enumerate(lines.items(), 1):
        panel = figure.add_subplot(-(-len(lines) // 2), 2, index, title=title, xlabel="Environment steps")
        for name, (steps, values) in own.items():
            panel.plot(steps, values, label=name, color=colours[name], marker="." if len(steps) < 20 else None)
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        if "all" not in own:
            panel.legend(frameon=False)
    return figure


def map_figure(state: dict[str, Any]) -> Figure | None:
    """A row for each learner's visits and one for the bonus, with a column for each stretch of the run."""
    own, view, facts = state["maps"], state["view"], state["facts"]
    if not len(own["keys"]):
        return None
    rows = {"Explorer" if facts.get("decoupled") else "Visits": (maps.EXPLORER, "Blues")}
    rows |= {"Exploiter": (maps.EXPLOITER, "Oranges")} if facts.get("decoupled") else {}
    rows |= {"Bonus": (maps.BONUS, "Greens")} if facts.get("reward") else {}
    periods = np.unique(own["keys"][:, 0])
    stretches = np.array_split(periods, min(_MAP_COLUMNS, len(periods)))
    cells = own["keys"][:, 1:]
    (left, bottom), (right, top) = (
        np.array([cells.min(axis=0), cells.max(axis=0) + 1]) - 0.5 * view["downward"]
    ) * own["widths"]
    height = float(np.clip((top - bottom) / (right - left), 0.3, 1)) if view["downward"] else 1
    figure = Figure((10, (2.1 * height + 0.3) * len(rows) + 0.4), layout="constrained")
    panels = figure.subplots(len(rows), len(stretches), sharex=True, sharey=True, squeeze=False)
    for column, stretch in enumerate(stretches):
        layers = maps.layers(own, stretch[0], stretch[-1])
        panels[0, column].set_title(f"Up to step {min((stretch[-1] + 1) * own['period'], state['steps']):,}")
        panels[-1, column].set_xlabel(view["labels"][0])
        for panel, (name, (layer, colours)) in zip(panels[:, column], rows.items(), strict=True):
            values = layers[layer]
            known = values[np.isfinite(values)]
            if len(known):  # the palest shades would pass for empty cells
                low, high = known.min(), max(known.max(), known.min() + 1e-9)
                scale = (
                    {"vmin": low - (high - low) / 3}
                    if layer == maps.BONUS
                    else {"norm": LogNorm(0.5 * high**-0.3, high)}
                )
                panel.imshow(
                    values,
                    colours,
                    origin="lower",
                    extent=(left, right, bottom, top),
                    aspect="auto",
                    interpolation="nearest",
                    **scale,
                )
            panel.set(xlim=(left, right), ylim=(top, bottom) if view["downward"] else (bottom, top))
            panel.set_ylabel(f"{name}\n{view['labels'][1]}" if not column else "")
            for axis in (panel.xaxis, panel.yaxis):
                axis.set_major_locator(MaxNLocator(4, integer=view["downward"], min_n_ticks=1))
    return figure
