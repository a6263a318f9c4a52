"""Runs many jobs, each in a process and a folder of its own, and only those that are not yet done.

A job works in ``partial/<name>``, and its folder moves to ``runs/<name>`` when it succeeds. That rename is
atomic, so however a study is killed, ``runs`` holds only whole results.
"""

import hashlib
import io
import json
import multiprocessing
import multiprocessing.connection
import os
import re
import shutil
import signal
import sys
import tarfile
import tempfile
import threading
import traceback
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch as th
from filelock import FileLock, Timeout
from joblib import cpu_count
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from sb3_derl.saving.files import NewerFormatError, atomic_write, check_stamp, reading, stamp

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
    #: What a whole result holds.
    keys: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        digest = hashlib.sha256(json.dumps(self.settings, sort_keys=True).encode()).hexdigest()
        return f"{re.sub(r'[^A-Za-z0-9]+', '-', self.title)[:80]}-{digest[:12]}"


def write_json(path: Path, kind: str, content: dict[str, Any], indent: int | None = 1) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(stamp(kind, content), indent=indent).encode())


def read_json(path: Path, kind: str, keys: Iterable[str] = ()) -> dict[str, Any]:
    with reading(path, "", kind) as file:
        content = json.load(file)
    check_stamp(content, kind, path)
    if missing := [key for key in keys if key not in content]:
        raise ValueError(f"{path} is damaged: it lacks {', '.join(missing)}")
    return content


class DamagedRunError(ValueError):
    """A finished run's result is missing, cut short or incomplete."""


def result_of(out: Path, name: str, keys: Iterable[str] = ()) -> dict[str, Any] | None:
    folder = out / "runs" / name
    try:
        return read_json(folder / _RESULT, "run result", keys) if folder.is_dir() else None
    except NewerFormatError:
        raise
    except (ValueError, FileNotFoundError) as error:
        raise DamagedRunError(str(error)) from error


def is_done(out: Path, job: Job) -> bool:
    try:
        return result_of(out, job.name, job.keys) is not None
    except DamagedRunError:
        return False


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


def run_missing(jobs: list[Job], out: Path, n_jobs: int, ray_address: str | None, needs_gpu: bool = False) -> None:
    """Do the jobs without a result in ``out``. If any fail, the rest still run, and the error names them all."""
    by_name = {job.name: job for job in jobs}
    missing = [job for job in by_name.values() if not is_done(out, job)]
    for job in missing:
        shutil.rmtree(out / "partial" / job.name, ignore_errors=True)
        if (out / "runs" / job.name).exists():
            (out / "damaged").mkdir(exist_ok=True)
            kept = (out / "runs" / job.name).rename(out / "damaged" / f"{job.name}-{uuid.uuid4().hex[:8]}")
            print(f"The result of {job.title} is damaged, so it runs again. Its files are now in {kept}")
    failed = []
    outcomes = _on_ray(missing, out, ray_address, needs_gpu) if ray_address else _locally(missing, out, n_jobs)
    with closing(outcomes):
        for job, succeeded in tqdm(outcomes, total=len(by_name), initial=len(by_name) - len(missing), unit="run"):
            if succeeded:
                (out / "partial" / job.name).rename(out / "runs" / job.name)
            else:
                failed.append(f"  {job.title}: {out / 'partial' / job.name / LOG}")
    if failed:
        raise ChildProcessError("\n".join([f"{len(failed)} of {len(by_name)} runs failed. Their logs:", *failed]))


def _locally(jobs: list[Job], out: Path, n_jobs: int) -> Generator[tuple[Job, bool], None, None]:
    """A crash takes down only its own job. A fork server saves each one the seconds of importing torch."""
    context: Any = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
    context.set_forkserver_preload([*{job.function.__module__ for job in jobs}, "torch._dynamo"])
    waiting, width = jobs[::-1], cpu_count() if n_jobs == -1 else n_jobs
    running: dict[Any, tuple[Any, Job]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < width:
                job = waiting.pop()
                (out / "partial" / job.name).mkdir(parents=True, exist_ok=True)
                process = context.Process(target=_child, args=(job, out / "partial" / job.name))
                process.start()
                running[process.sentinel] = process, job
            process, job = running.pop(multiprocessing.connection.wait(list(running))[0])
            process.join()
            folder = out / "partial" / job.name
            if process.exitcode:
                with (folder / LOG).open("a", encoding="utf-8") as log:
                    print(f"The run ended with exit code {process.exitcode}.", file=log)
            yield job, process.exitcode == 0 and (folder / _RESULT).exists()
    finally:  # after an interrupt, no run may outlive the lock on its folder
        for process, _ in running.values():
            process.kill()
            process.join()


def _on_ray(jobs: list[Job], out: Path, address: str, needs_gpu: bool) -> Generator[tuple[Job, bool], None, None]:
    try:
        import ray
    except ImportError:
        raise ValueError("--ray-address needs Ray: install sb3-derl with its `ray` extra") from None

    if not jobs:
        return
    with ray.init(address, log_to_driver=False):
        remote = ray.remote(max_calls=1, num_gpus=int(needs_gpu))(_packed)  # a fresh process for each job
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
    threadpool_limits(1)  # NumPy has threads of its own
    try:
        result = job.function(job.settings, folder, *job.context)
        write_json(folder / _RESULT, "run result", {"settings": job.settings, **result})
    except Exception:
        traceback.print_exc()
        return False
    return True
