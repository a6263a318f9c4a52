"""The static novelty study of Kim et al. (2019): does novelty follow a class's rarity, or the distractions?"""

import hashlib
import itertools
import math
from pathlib import Path
from typing import NamedTuple

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from sb3_derl.common.checks import choice, positive
from sb3_derl.experiments.figures import STYLE
from sb3_derl.experiments.idx import read_split
from sb3_derl.experiments.jobs import Job, claimed, result_of, run_missing
from sb3_derl.experiments.novelty_cell import METHODS, measure
from sb3_derl.experiments.report import markdown_table
from sb3_derl.rewards.curiosity_bottleneck import PRIORS
from sb3_derl_envs.distractions import DISTRACTIONS

_EPSILON = 1e-8


class Scores(NamedTuple):
    """A heat map's signal-to-distraction ratio, as the paper writes it and with a sign that can be ranked."""

    sdr: float
    ranking_score: float
    novelty_as_retention_rises: str
    #: The change in mean novelty from the lowest level to the highest, in percent of the first.
    percent_with_retention: float
    percent_with_distraction: float


def score(heat_map: np.ndarray, levels: np.ndarray) -> Scores:
    """Rows are retention and columns are distraction probability, both at ``levels``."""
    # A line's standard deviation times its correlation with the levels is this weighted sum, also if it is constant.
    weights = (levels - levels.mean()) / (levels.std() * len(levels))
    signal = float((weights @ (heat_map - heat_map[:1])).sum())
    distraction = float(((heat_map - heat_map[:, :1]) @ weights).sum())
    trend = "falls" if signal < 0 else "rises" if signal > 0 else "flat"
    changes = (
        100 * (line[-1] - line[0]) / (abs(line[0]) + _EPSILON)
        for line in (heat_map.mean(axis=1), heat_map.mean(axis=0))
    )
    sdr = signal / distraction if distraction else math.nan
    return Scores(sdr, -signal / (abs(distraction) + _EPSILON), trend, *changes)


def novelty(
    data: Path,
    out: Path,
    n_jobs: int,
    ray_address: str | None,
    methods: list[str],
    distraction: str,
    grid: int,
    target_class: int,
    n_images: int,
    n_steps: int,
    batch_size: int,
    beta: float,
    seed: int,
    prior: str = "normal",
) -> None:
    methods = list(dict.fromkeys(choice("method", method, METHODS) for method in methods))
    levels = np.linspace(0.1, 0.9, grid).round(6)
    shared = {
        "distraction": choice("distraction", distraction, DISTRACTIONS),
        "target_class": target_class,
        "n_steps": n_steps,
        "batch_size": batch_size,
        "beta": positive("--beta", beta),
        "seed": seed,
    }
    (images, labels), (test_images, test_labels) = read_split(data, "train"), read_split(data, "t10k")
    arrays = images[:n_images], labels[:n_images], test_images[test_labels == target_class]
    if not len(arrays[2]) or target_class not in arrays[1]:
        raise ValueError(f"Class {target_class} is missing from the training or the test images in {data}")
    if (arrays[1] == target_class).all():
        raise ValueError(f"The first {n_images} training images are all of class {target_class}. Raise --n-images.")
    shared["data"] = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()

    cells = [
        {"method": method, "retention": retention, "distraction_probability": probability}
        for method, retention, probability in itertools.product(methods, levels.tolist(), levels.tolist())
    ]
    is_learned = choice("prior", prior, PRIORS) == "mixture"  # only cb's cells depend on it
    own = {"cb": {"prior": "mixture"}} if is_learned else {}
    jobs = [
        Job(
            measure,
            " ".join(map(str, cell.values())),
            {**cell, **shared, **own.get(str(cell["method"]), {})},
            arrays,
            ("novelty",),
        )
        for cell in cells
    ]
    with claimed(out):
        run_missing(jobs, out, n_jobs, ray_address)
    table = pd.DataFrame(cells).assign(novelty=[(result_of(out, job.name) or {})["novelty"] for job in jobs])
    table.to_csv(out / "novelty.csv", index=False)

    maps = dict(zip(methods, table.novelty.to_numpy().reshape(len(methods), grid, grid), strict=True))
    scores = pd.DataFrame(
        [score(heat_map, levels) for heat_map in maps.values()], index=pd.Index(methods, name="method")
    )
    scores = scores.sort_values("ranking_score", ascending=False)
    scores.to_csv(out / "scores.csv")
    _draw(maps, levels, out / "heat_maps.png")
    print(markdown_table(scores.round(2)))
    print(out / "heat_maps.png")


def _draw(maps: dict[str, np.ndarray], levels: np.ndarray, path: Path) -> None:
    with mpl.rc_context(STYLE):
        figure = Figure((3.1 * len(maps), 2.7), layout="constrained")
        ticks = range(0, len(levels), math.ceil(len(levels) / 5))
        for index, (method, heat_map) in enumerate(maps.items(), 1):
            panel = figure.add_subplot(1, len(maps), index, title=method)
            figure.colorbar(panel.imshow(heat_map, cmap="Blues"), shrink=0.8)
            panel.set(xlabel="Distraction probability", ylabel="Retention")
            for axis in (panel.xaxis, panel.yaxis):
                axis.set_ticks(ticks, [f"{levels[tick]:.2g}" for tick in ticks])
        figure.savefig(path, dpi=110)
