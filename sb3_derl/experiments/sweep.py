"""Methods x tasks x seeds x settings, from one file."""

import json
from pathlib import Path

from sb3_derl.experiments import training_run
from sb3_derl.experiments.jobs import Job, claimed, result_of, run_missing, write_json
from sb3_derl.experiments.results import MANIFEST, read_manifest
from sb3_derl.experiments.sweep_file import Run, read_sweep
from sb3_derl.zoo.configs import SHIPPED, find_yaml


def _job(run: Run) -> Job:
    settings = run.settings
    return Job(training_run.run, f"{settings['algo']} {settings['env']} seed {settings['seed']}", settings)


def sweep(file: str, out: Path, n_jobs: int = 1, ray_address: str | None = None, dry_run: bool = False) -> None:
    runs = read_sweep(find_yaml(file, "file or shipped sweep", SHIPPED / "sweeps"))
    if (out / MANIFEST).exists():
        read_manifest(out)
    missing = [run for run in runs if result_of(out, _job(run).name) is None]
    for run in {json.dumps({**run.settings, "seed": 0}): run for run in missing}.values():
        try:
            training_run.check(run.settings)
        except Exception as error:
            raise ValueError(f"Method {run.method!r} on {run.settings['env']}: {error}") from error

    steps = sum(run.settings["hyperparams"]["n_timesteps"] for run in missing)
    print(f"{len(runs)} runs: {len(runs) - len(missing)} done, {len(missing)} to do, of {steps:,} steps in all.")
    if dry_run:
        for run in missing:
            print(f"{run.method} | {run.settings['env']} | seed {run.settings['seed']}", *run.point.items())
        return
    with claimed(out):
        listing = [
            {"name": _job(run).name, "method": run.method, "point": run.point}
            | {key: run.settings[key] for key in ("env", "seed")}
            for run in runs
        ]
        write_json(out / MANIFEST, "sweep", {"runs": listing})
        # Seed by seed, so that a half-finished sweep already compares every method.
        run_missing([_job(run) for run in sorted(runs, key=lambda run: run.settings["seed"])], out, n_jobs, ray_address)
