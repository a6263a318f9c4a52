import gc
import multiprocessing
import os
import signal
import sys

os.environ["OMP_NUM_THREADS"] = "1"
os.environ["OPENBLAS_CORETYPE"] = "Haswell"  # so that NumPy rounds a seeded test alike with and without AVX-512
os.environ["SDL_VIDEODRIVER"] = "dummy"

# Importing torch and the tests makes a million objects that live to the end. Looking for garbage among them is slow.
gc.disable()

import pytest  # noqa: E402
import torch as th  # noqa: E402

import sb3_derl  # noqa: E402, F401


def pytest_collection_finish():
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()


@pytest.fixture(autouse=True, scope="session")
def usual_signals():
    """A background job or nohup ignores these, and so would every process that a test starts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not th.cuda.is_available():
        pytest.skip("no GPU")
    return request.param


@pytest.fixture
def start_command():
    """Starts `sb3-derl` in a fork of this process, to be signalled. A new one would spend seconds on imports."""
    from sb3_derl.cli import main

    fork, processes = multiprocessing.get_context("fork"), []

    def run(arguments, in_new_python):
        os.setsid()
        if in_new_python:
            os.execv(sys.executable, [sys.executable, "-m", "sb3_derl", *arguments])
        multiprocessing.get_context = lambda method: fork  # this process cannot use its parent's fork server
        sys.exit(main(arguments))

    def start(*arguments, in_new_python=False):
        processes.append(fork.Process(target=run, args=(list(arguments), in_new_python)))
        processes[-1].start()
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.join()


@pytest.fixture
def unchecked_distributions(monkeypatch):
    """For tests that train stock algorithms at length, which spend a fifth of their time on torch's argument checks."""
    monkeypatch.setattr(th.distributions.Distribution, "_validate_args", False)


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def brief_cloning(monkeypatch):
    monkeypatch.setattr("sb3_derl.learning.cloning.FEWEST_STEPS", 3)
    monkeypatch.setattr("sb3_derl.learning.cloning.MOST_STEPS", 150)
