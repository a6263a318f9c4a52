"""What may befall a long run."""

import os
import signal
from pathlib import Path

import gymnasium as gym
import pytest

from sb3_derl import DeA2C
from sb3_derl.cli import main
from tests.helpers import Clock

pytestmark = pytest.mark.usefixtures("in_tmp_path")
TASK = ["--algo", "dea2c", "--env", "DeepSea-10-v0"]


class Fragile(Clock):
    """The environment with seed 2 fails at its step 50."""

    def __init__(self, fate):
        super().__init__(length=99)
        self.fate, self.is_doomed = fate, False

    def reset(self, seed=None, options=None):
        self.is_doomed |= seed == 2
        return super().reset()

    def step(self, action):
        if self.is_doomed and self.time == 50:
            if self.fate == "raise":
                raise ValueError
            os.kill(os.getpid(), signal.Signals[self.fate])
        return super().step(action)


def fragile_run(monkeypatch, fate, *flags):
    spec = gym.envs.registration.EnvSpec("Fragile-v0", f"{__name__}:Fragile", kwargs={"fate": fate})
    monkeypatch.setitem(gym.registry, "Fragile-v0", spec)
    status = main(["train", "--algo", "dea2c", "--env", "Fragile-v0", "--seed", "0", "--eval-freq", "-1", *flags])
    return status, DeA2C.load("logs/dea2c/Fragile-v0_1/Fragile-v0.zip").num_timesteps


@pytest.mark.parametrize("fate", ["raise", "SIGKILL"])
def test_a_dead_worker_is_named_and_the_model_saved(fate, monkeypatch, capsys):
    assert fragile_run(monkeypatch, fate, "--vec-env", "subproc") == (1, 200)
    assert "The worker of environment 2 " in capsys.readouterr().err


def test_a_closed_terminal_saves(monkeypatch):
    with pytest.raises(SystemExit, match="129"):
        fragile_run(monkeypatch, "SIGHUP")
    assert DeA2C.load("logs/dea2c/Fragile-v0_1/Fragile-v0.zip").num_timesteps == 204


def test_brackets_in_a_folders_name():
    for _ in range(2):
        assert main(["train", *TASK, "-n", "8", "-f", "exp [v2]"]) == 0
    assert sorted(path.name for path in Path("exp [v2]/dea2c").iterdir()) == ["DeepSea-10-v0_1", "DeepSea-10-v0_2"]
    assert main(["enjoy", *TASK, "-n", "10", "-f", "exp [v2]", "--no-render"]) == 0


def test_a_run_that_fails_before_its_first_step_leaves_nothing():
    Path("taken").touch()
    assert main(["train", *TASK, "-n", "8"]) == 0 and main(["train", *TASK, "-n", "8", "-tb", "taken"]) == 1
    assert [path.name for path in Path("logs/dea2c").iterdir()] == ["DeepSea-10-v0_1"]


ALIASES = "l0: &l0 [1]\n" + "".join(f"l{i}: &l{i} [{', '.join([f'*l{i - 1}'] * 10)}]\n" for i in range(1, 10))


@pytest.mark.parametrize(
    ("text", "key"),
    [
        (ALIASES + "default: {n_timesteps: 8, policy_kwargs: {net_arch: *l9}}", "l"),
        ("default: &all {n_timesteps: 8, policy_kwargs: *all}", "policy_kwargs"),
    ],
    ids=["aliases", "circle"],
)
@pytest.mark.parametrize("command", [["train", *TASK, "-conf"], ["sweep", "--out", "out"]], ids=["train", "sweep"])
def test_yaml_that_would_grow_without_end_is_refused(text, key, command, capsys):
    Path("huge.yml").write_text(text)
    assert main([*command, "huge.yml"]) == 1
    error = capsys.readouterr().err
    assert "huge.yml" in error and key in error.replace("huge.yml", "") and len(error) < 500
