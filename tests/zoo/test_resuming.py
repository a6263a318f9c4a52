"""Going on from a run's folder, whatever state it was left in."""

import pickle
import shlex
from pathlib import Path

import gymnasium as gym
import pytest

from sb3_derl import DeA2C
from sb3_derl.cli import main
from sb3_derl.zoo.files import read_settings
from sb3_derl.zoo.manager import Manager
from tests.helpers import Clock

pytestmark = pytest.mark.usefixtures("in_tmp_path")
QUICK = """\
default:
  n_timesteps: 100
  normalize: true
  env_kwargs: {left: 2, right: 1}
  policy_kwargs: "dict(net_arch=[4])"
  buffer_size: 200
  intrinsic_reward: count
"""
RUN = Path("logs/dqn/Hallway-v0_1")
MODEL = RUN / "Hallway-v0.zip"


def command(name, *args, algo="dqn", env="Hallway-v0"):
    return main([name, "--algo", algo, "--env", env, *map(str, args)])


def first_run(*args, algo="dqn"):
    Path("quick.yml").write_text(QUICK)
    return command("train", "-conf", "quick.yml", "--eval-freq", -1, *args, algo=algo)


def observations_seen(path):
    return round(pickle.loads(Path(path).read_bytes()).obs_rms.count)


def test_without_a_conf_the_runs_own_settings_go_on():
    assert first_run() == command("train", "-i", MODEL, "-params", "gamma:0.5") == 0
    first, second = (read_settings(Path(f"logs/dqn/Hallway-v0_{run}/Hallway-v0/config.yml")) for run in (1, 2))
    assert second == {**first, "gamma": 0.5} and first["callback"]
    assert observations_seen("logs/dqn/Hallway-v0_2/Hallway-v0/vecnormalize.pkl") == 2 * 101


def test_the_statistics_go_on_in_another_environment():
    assert first_run() == command("train", "-i", MODEL, "-conf", "quick.yml", env="Hallway-10-0-v0") == 0
    assert observations_seen("logs/dqn/Hallway-10-0-v0_1/Hallway-10-0-v0/vecnormalize.pkl") == 2 * 101


def test_what_would_spoil_the_model_is_refused(capsys):
    assert first_run() == first_run(algo="dedqn") == 0
    for args, message in [
        (["-params", "normalize:false"], "cannot be turned off"),
        (["-params", "policy_kwargs.net_arch:[8]"], "net_arch=[4], which cannot change to [8]"),
        (["-i", "logs/dedqn/Hallway-v0_1/Hallway-v0.zip"], "holds a DeDQN model"),
    ]:
        assert command("train", "-i", MODEL, *args) == 1 and message in capsys.readouterr().err
    (RUN / "Hallway-v0/vecnormalize.pkl").unlink()
    assert command("train", "-i", MODEL) == 1 and "vecnormalize.pkl is missing" in capsys.readouterr().err
    with pytest.warns(UserWarning, match="statistics start anew"):
        assert first_run("-i", MODEL.rename("moved.zip")) == 0


def test_a_checkpoint_is_enough_after_a_kill(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Manager, "_save", lambda *_: None)
        assert first_run("--save-freq", 40) == 0
    assert observations_seen(RUN / "Hallway-v0/vecnormalize.pkl") == 81
    assert command("enjoy", "--load-last-checkpoint", "--no-render", "-n", 4) == 0
    assert command("train", "-i", RUN / "rl_model_80_steps.zip") == 0


@pytest.mark.parametrize(
    ("file", "commands"),
    [
        ("Hallway-v0/vecnormalize.pkl", ["train", "enjoy"]),
        ("Hallway-v0/config.yml", ["train", "enjoy"]),
        ("Hallway-v0/args.yml", ["enjoy"]),
        ("replay_buffer.pkl", ["train"]),
    ],
)
def test_a_damaged_file_is_refused_by_name(file, commands, capsys):
    assert first_run("--save-replay-buffer") == 0
    for length in (60, 0):
        (RUN / file).write_bytes((RUN / file).read_bytes()[:length])
        for name in commands:
            assert command(name, *(["-i", MODEL] if name == "train" else ["--no-render"])) == 1
            assert f"{file} is damaged" in capsys.readouterr().err


class Breaks(Clock):
    def step(self, action):
        if self.time == 90:
            raise ValueError
        return super().step(action)


def test_an_error_in_the_users_code_is_located_and_the_model_saved(monkeypatch, capsys):
    monkeypatch.setitem(
        gym.registry, "Breaks-v0", gym.envs.registration.EnvSpec("Breaks-v0", Breaks, kwargs={"length": 99})
    )
    task = {"algo": "dea2c", "env": "Breaks-v0"}
    assert command("enjoy", **task) == 1 and "logs has no run of dea2c on Breaks-v0" in capsys.readouterr().err
    assert command("train", "-f", "my logs", "-params", "n_envs:1", **task) == 1
    output = capsys.readouterr()
    assert f"error: ValueError (at {__file__}, line" in output.err
    assert DeA2C.load(shlex.split(output.out.splitlines()[-1])[-1]).num_timesteps == 90
