"""Runs many jobs, each in a process and a folder of its own, and only those that are not yet done.

A job works in ``partial/<name>``, and its folder moves to ``runs/<name>`` when it succeeds. That rename is
atomic, so however a study is killed, ``runs`` holds only whole results.
"""

import hashlib
import io
import json
import multiprocessing
import os
import re
import shutil
import signal
import sys
import tarfile
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch as th
from filelock import FileLock, Timeout
from joblib import Parallel, delayed
from tqdm import tqdm

from sb3_derl.common.storage import atomic_write, check_stamp, reading, stamp

LOG = "log.txt"
_RESULT = "result.json"


@dataclass(frozen=True)
class Job:
    """``function(settings, folder, *context)``, which returns a result that JSON can hold.

    The name covers all of ``settings``, so a result is never reused for other ones.
    """

    function: Callable[..., dict[str, Any]]
    title: str
    settings: dict[str, Any]
    context: tuple = ()

    @property
    def name(self) -> str:
        digest = hashlib.sha256(json.dumps(self.settings, sort_keys=True).encode()).hexdigest()
        return f"{re.sub(r'[^A-Za-z0-9]+', '-', self.title)[:80]}-{digest[:12]}"


def write_json(path: Path, kind: str, content: dict[str, Any]) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(stamp(kind, content), indent=1).encode())


def read_json(path: Path, kind: str, remedy: str) -> dict[str, Any]:
    try:
        with reading(path, "", kind) as file:
            content = json.load(file)
    except ValueError as error:
        raise ValueError(f"{error}. {remedy}") from error
    return check_stamp(content, kind, path)


def result_of(out: Path, name: str) -> dict[str, Any] | None:
    remedy = "Delete that run's folder, and repeating the command that made it will do it again."
    folder = out / "runs" / name
    return read_json(folder / _RESULT, "run result", remedy) if folder.is_dir() else None


@contextmanager
def claimed(out: Path) -> Iterator[None]:
    """Keep other studies out of the folder. The system frees the lock if this process dies."""
    (out / "runs").mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(out / ".lock", timeout=0).acquire()
    except Timeout:
        raise ValueError(f"Another process is working in {out}") from None
    with lock:
        yield


def run_missing(jobs: list[Job], out: Path, n_jobs: int, ray_address: str | None) -> None:
    """Do the jobs without a result in ``out``. If any fail, the rest still run, and the error names them all."""
    by_name = {job.name: job for job in jobs}
    missing = [job for name, job in by_name.items() if result_of(out, name) is None]
    for job in missing:
        shutil.rmtree(out / "partial" / job.name, ignore_errors=True)
    failed = []
    outcomes = _on_ray(missing, out, ray_address) if ray_address else _locally(missing, out, n_jobs)
    for job, succeeded in tqdm(outcomes, total=len(by_name), initial=len(by_name) - len(missing), unit="run"):
        if succeeded:
            (out / "partial" / job.name).rename(out / "runs" / job.name)
        else:
            failed.append(f"  {job.title}: {out / 'partial' / job.name / LOG}")
    if failed:
        raise ChildProcessError("\n".join([f"{len(failed)} of {len(by_name)} runs failed. Their logs:", *failed]))


def _locally(jobs: list[Job], out: Path, n_jobs: int) -> Iterator[tuple[Job, bool]]:
    def attempt(job: Job) -> tuple[Job, bool]:
        return job, _in_a_process(job, out / "partial" / job.name)

    return Parallel(n_jobs, backend="threading", return_as="generator_unordered")(map(delayed(attempt), jobs))


def _on_ray(jobs: list[Job], out: Path, address: str) -> Iterator[tuple[Job, bool]]:
    try:
        import ray
    except ImportError:
        raise ValueError("--ray-address needs Ray: install sb3-derl with its `ray` extra") from None

    if not jobs:
        return
    with ray.init(address, log_to_driver=False):
        remote = ray.remote(max_calls=1)(_packed)  # a fresh process for each job
        running = {remote.remote(job): job for job in jobs}
        while running:
            (finished,), _ = ray.wait(list(running))
            job = running.pop(finished)
            folder = out / "partial" / job.name
            folder.mkdir(parents=True)
            try:
                succeeded, archive = ray.get(finished)
                with tarfile.open(fileobj=io.BytesIO(archive)) as files:
                    files.extractall(folder, filter="data")
            except ray.exceptions.RayError:
                succeeded = False
                (folder / LOG).write_text(traceback.format_exc(), encoding="utf-8")
            yield job, succeeded


def _packed(job: Job) -> tuple[bool, bytes]:
    """Do a job on a node that shares no disk, and return its folder as an archive."""
    with tempfile.TemporaryDirectory() as folder, io.BytesIO() as archive:
        succeeded = _work(job, Path(folder))
        with tarfile.open(fileobj=archive, mode="w") as files:
            files.add(folder, ".")
        return succeeded, archive.getvalue()


def _in_a_process(job: Job, folder: Path) -> bool:
    """A crash takes down only its own job. A fork server saves each one the seconds of importing torch."""
    context: Any = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
    context.set_forkserver_preload([job.function.__module__, "torch._dynamo"])
    folder.mkdir(parents=True, exist_ok=True)
    process = context.Process(target=_child, args=(job, folder))
    process.start()
    process.join()
    if process.exitcode:
        with (folder / LOG).open("a", encoding="utf-8") as log:
            print(f"The run ended with exit code {process.exitcode}.", file=log)
    return process.exitcode == 0 and (folder / _RESULT).exists()


def _child(job: Job, folder: Path) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(not _work(job, folder))


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _work(job: Job, folder: Path) -> bool:
    """Do a job in this process, whose output goes to the job's log from here on."""
    log = (folder / LOG).open("w", buffering=1, encoding="utf-8")
    for descriptor in (1, 2):
        os.dup2(log.fileno(), descriptor)
    sys.stdout = sys.stderr = log
    th.set_num_threads(1)
    try:
        result = job.function(job.settings, folder, *job.context)
        write_json(folder / _RESULT, "run result", {"settings": job.settings, **result})
    except Exception:
        traceback.print_exc()
        return False
    return True
