"""The page for one training run: its diagnosis, curves, maps and settings."""

import io
import pickle
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap, LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.type_aliases import TrainFreq
from stable_baselines3.common.utils import FloatSchedule, LinearSchedule

from sb3_derl.common.checks import described
from sb3_derl.diagnostics import maps
from sb3_derl.diagnostics.diagnosis import diagnosis_of
from sb3_derl.diagnostics.episode_table import rows_in
from sb3_derl.diagnostics.record import STATE, current
from sb3_derl.experiments.figures import STYLE
from sb3_derl.experiments.page import Page
from sb3_derl.learning.config import stock_defaults
from sb3_derl.saving.files import atomic_write, reading
from sb3_derl.zoo.files import CONFIG, read_settings

_POINTS = 32
_MAP_COLUMNS = 4
_STOCK_SETTINGS = {"seed", "n_envs", *(name for cls in (A2C, DQN, PPO, SAC, TD3) for name in stock_defaults(cls))}
#: Steps, and a value at each.
Line = tuple[np.ndarray, np.ndarray]


def runs_in(folder: Path) -> list[Path]:
    """The folders that ``sb3-derl train`` made, at or a little below ``folder``."""
    return sorted({path.parent.parent for depth in (1, 2, 3) for path in folder.glob("*/" * depth + CONFIG)})


def run_report(folder: Path) -> None:
    """For a folder of ``sb3-derl train``."""
    own = next(folder.glob(f"*/{CONFIG}")).parent
    saved = sorted(folder.glob("*.zip"), key=lambda path: (path.stem == own.name, path.stat().st_mtime))
    if not saved:
        raise ValueError(f"{folder} has no saved model yet")
    flags = read_settings(own / "args.yml")
    given = {"seed": flags["seed"], **read_settings(own / CONFIG)}
    title = f"{flags['algo']} on {flags['env']}"
    _write_page(saved[-1], title, given, folder / "evaluations.npz", folder / "report" / "index.html")


def model_report(path: Path) -> None:
    """For a saved model alone."""
    _write_page(path, path.name, {}, None, path.with_name(f"{path.stem}-report.html"))


def saved_run(model: Path) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """A saved model's data, and its run's record if it has one."""
    with reading(model, "", "model") as file:
        data = load_from_zip_file(file, device="cpu")[0]
        if not data:
            raise ValueError("it has no settings")
        state = pickle.loads(data["state"])["memories"].get(STATE) if "setting_names" in data else data.get(STATE)
    return data, state and current(state)


def _write_page(model: Path, title: str, given: dict[str, Any], evaluations: Path | None, out: Path) -> None:
    data, state = saved_run(model)
    diagnosis = diagnosis_of(state)

    page = Page(title)
    page.heading(f"Diagnosis: {diagnosis.verdict}")
    page.paragraph(diagnosis.finding)
    for line in diagnosis.advice.splitlines():
        reason, colon, code = line.partition(": ")
        page.paragraph(reason + colon, code)
    with mpl.rc_context(STYLE):
        figures = {"Curves": curves(state, evaluations), "Where the agent went": state and map_figure(state)}
        for caption, figure in figures.items():
            if figure:
                figure.savefig(png := io.BytesIO(), format="png", dpi=110)
                page.figure(caption, png.getvalue())
    page.table("Settings", pd.DataFrame({"value": _settings(data, given, state)}), is_text=True)
    with atomic_write(out) as file:
        file.write(str(page).encode())
    print(diagnosis, out, sep="\n")


def _settings(data: dict[str, Any], given: dict[str, Any], state: dict[str, Any] | None) -> dict[str, str]:
    """Each setting as text. One that is ``"auto"`` shows the value that it had at the end, where it has one."""
    names = data.get("setting_names") or [name for name in data if name in _STOCK_SETTINGS]
    settings = {name: data.get(name) for name in names}
    settings |= {
        name: value for name, value in given.items() if settings.get(name, "auto") == "auto" or value != "auto"
    }
    chosen = state["facts"].get("chosen", {}) if state else {}
    texts = {name: _text(value) for name, value in settings.items() if value not in (None, {})}
    return texts | {name: f"{_text(value)} (automatic)" for name, value in chosen.items() if texts.get(name) == "auto"}


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(
            f"{name}={_text(item).join('()') if type(item) is dict else _text(item)}"
            for name, item in value.items()
            if item not in (None, {})
        )
    if isinstance(value, TrainFreq):
        return f"{value.frequency} {value.unit.value}s"
    if isinstance(value, FloatSchedule | LinearSchedule):
        first, last = value(1.0), value(0.0)
        return f"{first:g}" if first == last else f"from {first:g} to {last:g}"
    if isinstance(value, partial):
        return ", ".join(type(part).__name__ for part in value.args) or _text(value.func)
    return f"{value:.3g}" if isinstance(value, float) else str(described(value))


def _means(steps: np.ndarray, values: np.ndarray, end: int) -> Line:
    """Within each of some equal stretches of the run."""
    stretches = np.minimum(steps * _POINTS // max(end, 1), _POINTS - 1).astype(int)
    counts = np.bincount(stretches)
    used = counts > 0
    return np.bincount(stretches, steps)[used] / counts[used], np.bincount(stretches, values)[used] / counts[used]


def _lines(state: dict[str, Any]) -> dict[str, dict[str, Line]]:
    """For each panel, each line's steps and values."""
    history, facts, end = state["history"], state["facts"], state["steps"]
    steps = np.minimum((state["periods"] + 1) * state["period"], end)
    rows = rows_in(state["episodes"])
    own_name = "exploiter" if facts.get("decoupled") else "training"
    lines: dict[str, dict[str, Line]] = {}
    if len(rows):
        groups = {own_name: rows[rows["own"] > 0], "explorer": rows[rows["own"] == 0]}
        groups = {name: own for name, own in groups.items() if len(own)}
        lines["Return"] = {name: _means(own["step"], own["return"], end) for name, own in groups.items()}
        if (rows["success"] > 0).any():
            shares = {name: _means(own["step"], own["success"] > 0, end) for name, own in groups.items()}
            lines["Share of episodes that succeed"] = shares
        if np.ptp(rows["length"]):
            lines["Episode length"] = {name: _means(own["step"], own["length"], end) for name, own in groups.items()}
    elif (counted := history["own_steps"] > 0).any():
        rewards = history["own_reward"][counted] / history["own_steps"][counted]
        lines["Reward for a step"] = {own_name: _means(steps[counted], rewards, end)}
    if state["evaluations"]:
        lines.setdefault("Return", {})["evaluation"] = tuple(np.array(state["evaluations"]).T[:2])
    if len(set(history["coverage"][counted := history["coverage"] > 0])) > 1:
        lines["States covered"] = {"all": (steps[counted], history["coverage"][counted])}
    if history["bonus"].any():
        # A weight of the user's own can drown the task's reward, or be too small to matter.
        column, name = ("bonus", "Bonus") if facts.get("automatic") else ("weighted", "Weighted bonus")
        middles, squares = _means(steps, history[column] / history["steps"], end)
        lines[f"{name} for a step (root mean square)"] = {"all": (middles, np.sqrt(squares))}
    return lines


def curves(state: dict[str, Any] | None, evaluations: Path | None) -> Figure | None:
    lines = _lines(state) if state and len(state["periods"]) else {}
    if evaluations and evaluations.is_file():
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


def _stretches(own: dict[str, Any], steps: int) -> list[np.ndarray]:
    """The periods that each column of the maps shows. A last one that has hardly begun gets no column to itself."""
    periods = np.unique(own["keys"][:, 0])
    whole = max(int(np.sum((periods + 0.5) * own["period"] <= steps)), 1)
    stretches = np.array_split(periods[:whole], min(_MAP_COLUMNS, whole))
    return [*stretches[:-1], np.concatenate([stretches[-1], periods[whole:]])]


def map_figure(state: dict[str, Any]) -> Figure | None:
    """A row for each learner's visits and one for the bonus, with a column for each stretch of the run."""
    own, view, facts = state["maps"], state["view"], state["facts"]
    if not maps.says_something(own):
        return None
    rows = {"Explorer" if facts.get("decoupled") else "Visits": (maps.EXPLORER, "Blues")}
    rows |= {"Exploiter": (maps.EXPLOITER, "Oranges")} if facts.get("decoupled") else {}
    rows |= {"Bonus": (maps.BONUS, "Greens")} if facts.get("reward") else {}
    stretches = _stretches(own, state["steps"])
    cells = own["keys"][:, 1:]
    (left, bottom), (right, top) = (
        np.array([cells.min(axis=0), cells.max(axis=0) + 1]) - 0.5 * view["downward"]
    ) * own["widths"]
    height = float(np.clip((top - bottom) / (right - left), 0.3, 1)) if view["downward"] else 1
    figure = Figure((10, (2.1 * height + 0.3) * len(rows) + 0.4), layout="constrained")
    panels = figure.subplots(len(rows), len(stretches), sharex=True, sharey=True, squeeze=False)
    grids = np.array([maps.layers(own, stretch[0], stretch[-1]) for stretch in stretches])
    for stretch, top_panel, bottom_panel in zip(stretches, panels[0], panels[-1], strict=True):
        last = state["steps"] if stretch is stretches[-1] else (stretch[-1] + 1) * own["period"]
        top_panel.set_title(f"Steps {stretch[0] * own['period']:,} to {last:,}", fontsize="medium")
        bottom_panel.set_xlabel(view["labels"][0])
    for row, (name, (layer, colours)) in zip(panels, rows.items(), strict=True):
        known = grids[:, layer][np.isfinite(grids[:, layer])]
        low, high = (known.min(), known.max()) if len(known) else (1, 1)
        norm = Normalize(low, high) if layer == maps.BONUS else LogNorm(1, max(high, 10))
        # The palest shades would pass for empty cells.
        shades = ListedColormap(mpl.colormaps[colours](np.linspace(0.25, 1, 256)))
        for panel, grid in zip(row, grids[:, layer], strict=True):
            image = panel.imshow(
                grid,
                shades,
                norm,
                origin="lower",
                extent=(left, right, bottom, top),
                aspect="auto",
                interpolation="nearest",
            )
            panel.set(xlim=(left, right), ylim=(top, bottom) if view["downward"] else (bottom, top))
            for axis in (panel.xaxis, panel.yaxis):
                axis.set_major_locator(MaxNLocator(4, integer=view["downward"], min_n_ticks=1))
        row[0].set_ylabel(f"{name}\n{view['labels'][1]}")
        label = "mean bonus" if layer == maps.BONUS else "visits"
        bar = figure.colorbar(image, ax=list(row), label=label, pad=0.01, format="{x:g}")
        bar.minorticks_off()  # a logarithmic axis would label them in maths, which the page's style shows as text
    return figure
