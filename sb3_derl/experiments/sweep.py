"""Methods x tasks x seeds x settings, from one file."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from sb3_derl import __version__
from sb3_derl.common.checks import canonical, choice
from sb3_derl.experiments import training_run
from sb3_derl.experiments.jobs import Job, claimed, is_done, run_missing, write_json
from sb3_derl.experiments.results import MANIFEST, RESULT_KEYS, read_manifest, read_summary
from sb3_derl.experiments.sweep_file import Run, SweepFile
from sb3_derl.zoo.configs import SHIPPED, find_yaml


def _job(run: Run, device: str = "auto") -> Job:
    settings = run.settings
    title = f"{settings['algo']} {settings['env']} seed {settings['seed']}"
    return Job(training_run.run, title, settings, (device,), RESULT_KEYS)


def _tasks(typed: Sequence[str], envs: list[str]) -> list[str]:
    """The tasks named, each by its id, or by its name without the namespace and the version."""
    names = {env: env.rpartition("/")[2].rpartition("-v")[0] for env in envs}
    chosen = []
    for text in typed:
        matches = [env for env, name in names.items() if canonical(text) in (canonical(name), canonical(env))]
        chosen += matches or [choice("task in this sweep", text, envs)]
    return chosen


def _check(runs: list[Run], device: str) -> None:
    distinct = {json.dumps({**run.settings, "seed": 0}): run for run in runs}.values()
    for run in tqdm(distinct, "Checking", unit="model", delay=2, leave=False):
        try:
            training_run.check(run.settings, device)
        except Exception as error:
            raise ValueError(f"Method {run.method!r} on {run.settings['env']}: {error}") from error


def _entry(run: Run, recorded: dict[str, Any]) -> dict[str, Any]:
    name = _job(run).name
    entry = {"name": name, "method": run.method, "point": run.point, **{k: run.settings[k] for k in ("env", "seed")}}
    entry |= run.drawn
    return {**entry, "recorded": recorded[name]} if name in recorded else entry


def sweep(
    file: str,
    out: Path,
    n_jobs: int = 1,
    ray_address: str | None = None,
    dry_run: bool = False,
    envs: Sequence[str] | None = None,
    methods: Sequence[str] | None = None,
    seeds: Sequence[int] | None = None,
    budget: float = 1.0,
    device: str = "auto",
) -> None:
    plan = SweepFile(find_yaml(file, "file or shipped sweep", SHIPPED / "sweeps"))
    envs = _tasks(envs, plan.envs) if envs else plan.default_envs
    methods = [choice("method in this sweep", label, plan.methods) for label in methods or plan.default_methods]
    seeds = seeds and list(dict.fromkeys(seeds))
    runs = [run for run in plan.runs(seeds, budget) if run.method in methods and run.settings["env"] in envs]
    if not runs:
        raise ValueError(f"None of the methods {', '.join(methods)} runs on {', '.join(envs)}")
    for label in methods:
        if (only := plan.methods[label]["only"]) and all(run.method != label for run in runs):
            print(f"{label} has no runs, since no draw here has {only}.")
    earlier = read_manifest(out)["runs"] if (out / MANIFEST).exists() else []
    recorded = {run["name"]: run["recorded"] for path in plan.recorded for run in read_summary(path)}
    # Another release's runs can only be shown.
    runs = [
        run for run in runs if run.settings.get("release", __version__) == __version__ or _job(run).name in recorded
    ]
    wanted = [run for run in runs if _job(run).name not in recorded]
    missing = [run for run in wanted if not is_done(out, _job(run))]
    _check(missing, device)

    steps = sum(run.settings["hyperparams"]["n_timesteps"] for run in missing)
    print(f"{len(runs)} runs: {len(runs) - len(missing)} done, {len(missing)} to do, of {steps:,} steps in all.")
    if dry_run:
        for run in missing:
            print(f"{run.method} | {run.settings['env']} | seed {run.settings['seed']}", *run.point.items())
        return

    # The report also covers what other cuts of this file have asked for here, and what is recorded for these tasks.
    asked = {(run.method, _job(run).name) for run in runs}
    known = {entry["name"] for entry in earlier}
    listing: dict[tuple[str, str], dict[str, Any]] = {}
    other_seeds = sorted({*(seeds or ()), *(entry["seed"] for entry in earlier if entry.get("by_flag"))})
    for group in [None, other_seeds] if other_seeds else [None]:
        for run in plan.runs(group, budget):
            name = _job(run).name
            if (run.method, name) in asked or name in known or (name in recorded and run.settings["env"] in envs):
                listing.setdefault((run.method, name), {**_entry(run, recorded), "by_flag": bool(group)})
    with claimed(out):
        write_json(out / MANIFEST, "sweep", {"runs": list(listing.values()), "marks": plan.marks})
        # Seed by seed, so that a half-finished sweep already compares every method.
        jobs = [_job(run, device) for run in sorted(wanted, key=lambda run: run.settings["seed"])]
        run_missing(jobs, out, n_jobs, ray_address, needs_gpu=device.startswith("cuda"))
