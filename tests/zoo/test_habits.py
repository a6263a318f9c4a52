"""What people do with rl-zoo's commands and files, each of which once went wrong without a word."""

import signal
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env

from sb3_derl import DeA2C, DePPO
from sb3_derl.cli import main
from tests.algorithms.test_habits import Forbidding
from tests.helpers import Clock, MaskedClock

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def six_options():
    return Forbidding(spaces.Discrete(6))


@pytest.fixture
def register(monkeypatch):
    return lambda name, make: monkeypatch.setitem(gym.registry, name, gym.envs.registration.EnvSpec(name, make))


def test_masks_hold_in_training_evaluation_search_and_replay(register, capsys):
    """The task asserts that every move is legal."""
    register("Forbidding-v0", six_options)
    task = ["--algo", "deppo", "--env", "Forbidding-v0"]
    flags = [*task, "-n", "600", "--eval-freq", "200", "-params", "use_masking:true"]
    assert main(["train", *flags]) == main(["enjoy", *task, "-n", "30", "--no-render"]) == 0
    search = ["--optimize", "--n-trials", "2", "--no-optim-plots", "--pruner", "none", "--n-evaluations", "1"]
    assert main(["train", *flags, *search]) == 0
    (report,) = Path("logs/deppo").glob("report_*.csv")
    assert report.read_text().count("COMPLETE") == 2


def test_an_evaluation_that_passes_no_masks_gets_one_warning_with_the_cure():
    evaluation = EvalCallback(make_vec_env(MaskedClock), eval_freq=10, verbose=0)
    with pytest.warns(UserWarning) as caught:
        DeA2C("MlpPolicy", MaskedClock(), use_masking=True).learn(64, evaluation)
    assert sum("MaskableEvalCallback" in str(warning.message) for warning in caught) == 1


@pytest.mark.parametrize("cls", [DeA2C, DePPO])
def test_a_masked_exploiter_is_deployed_as_maskable_ppo(cls):
    model = cls("MlpPolicy", six_options(), use_masking=True, seed=0).learn(600)
    with pytest.warns(UserWarning, match="maskable=True"):
        model.save_exploiter("plain")
    model.save_exploiter("masked", maskable=True)
    states, masks = np.arange(40) % 4, np.random.default_rng(0).random((40, 6)) < 0.4
    masks[:, 0] |= ~masks.any(axis=1)
    ours, theirs = (
        own.predict(states, deterministic=True, action_masks=masks)[0] for own in (model, MaskablePPO.load("masked"))
    )
    assert (ours == theirs).all() and masks[np.arange(40), theirs].all()


@pytest.mark.parametrize("algo", ["dea2c", "a2c"])
def test_an_environment_with_a_dot_in_its_name_is_saved(algo, register):
    register("Cue0.5-v0", Clock)
    Path("any.yml").write_text("default: {n_timesteps: 64}")
    task = ["--algo", algo, "--env", "Cue0.5-v0"]
    assert main(["train", *task, "-conf", "any.yml"]) == main(["enjoy", *task, "-n", "5", "--no-render"]) == 0
    assert Path(f"logs/{algo}/Cue0.5-v0_1/Cue0.5-v0.zip").is_file()


class Foreign(BaseCallback):
    given = None

    def __init__(self, **settings):
        super().__init__()
        Foreign.given = settings

    def _on_step(self):
        return True


def test_values_that_are_not_ours_arrive_as_written():
    settings = "{version: '1.10', rate: 1.0, learning_rate: fast, run_kwargs: text}"
    Path("foreign.yml").write_text(f"default: {{n_timesteps: 8, callback: [{{{__name__}.Foreign: {settings}}}]}}")
    assert main(["train", "--algo", "dea2c", "--env", "DeepSea-10-v0", "-conf", "foreign.yml"]) == 0
    given = sys.modules[__name__].Foreign.given
    assert repr(given) == repr({"version": "1.10", "rate": 1.0, "learning_rate": "fast", "run_kwargs": "text"})


@pytest.mark.parametrize("word", ["none", "None", "null"])
def test_none_means_no_bonus(word):
    Path("none.yml").write_text(f"default: {{n_timesteps: 8, intrinsic_reward: {word}}}")
    assert main(["train", "--algo", "dea2c", "--env", "DeepSea-10-v0", "-conf", "none.yml"]) == 0
    assert DeA2C.load("logs/dea2c/DeepSea-10-v0_1/DeepSea-10-v0").reward_module is None


def test_the_next_save_clears_what_a_killed_one_left():
    code = """
import os
from sb3_derl.saving.files import atomic_write
with atomic_write("model.zip"):
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGKILL and list(Path().iterdir())
    DeA2C("MlpPolicy", Clock()).save("other")
    assert [path.name for path in Path().iterdir()] == ["other.zip"]
