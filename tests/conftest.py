import os
import signal

os.environ["OMP_NUM_THREADS"] = "1"
os.environ["SDL_VIDEODRIVER"] = "dummy"

import pytest
import torch as th

import sb3_derl  # noqa: F401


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
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
