"""Files from every released format open whole and train on. So do files written today."""

import base64
import json
import re
import shutil
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from stable_baselines3 import A2C

from sb3_derl import DeDQN, VecIntrinsicReward
from sb3_derl.cli import main
from sb3_derl.common.storage import FORMAT_VERSION
from sb3_derl.rewards import Count
from tests.helpers import weights
from tests.saved import samples
from tests.saved.samples import MODELS, STEPS, callback_for, env_for, facts, numbers

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture(scope="module", params=range(1, FORMAT_VERSION + 1))
def folder(request):
    return Path(__file__).with_name(str(request.param))


@pytest.fixture
def expected(folder):
    return json.loads((folder / "expected.json").read_text())


@pytest.mark.parametrize("name", MODELS)
def test_a_model(name, folder, expected, device):
    model = MODELS[name].load(folder / name, env_for(name), device=device)
    assert facts(model) == {key: pytest.approx(value) for key, value in expected[name].items()}
    before = weights(model.policy)
    model.learn(160, callback_for(name), reset_num_timesteps=False)
    assert model.num_timesteps == STEPS + 160 and not weights(model.policy).equal(before)
    assert facts(model)["reward"] != pytest.approx(expected[name]["reward"])


def test_a_replay_buffer(folder, expected):
    model = DeDQN.load(folder / "dedqn", env_for("dedqn"))
    model.load_replay_buffer(folder / "replay", truncate_last_traj=False)
    assert numbers(model.exploiter.replay.state()) == pytest.approx(expected["replay"])
    updates = model._n_updates
    assert model.learn(20, reset_num_timesteps=False)._n_updates == updates + 1


def test_a_wrapper(folder, expected):
    wrapper = VecIntrinsicReward.load(folder / "wrapper", env_for("wrapper"))
    assert numbers(wrapper.reward_module.state_dict()) == pytest.approx(expected["wrapper"])
    A2C("MlpPolicy", wrapper).learn(20)
    assert (wrapper.num_timesteps, wrapper.intrinsic_coef, wrapper.total_timesteps) == (STEPS + 20, "lin_0.5", 1000)


def test_a_sweep_folder(folder, expected, capsys):
    copy = shutil.copytree(folder / "sweep", Path("moved sweep"))
    (old_run,) = (copy / "runs").iterdir()
    assert main(["sweep", str(folder / "sweep.yml"), "--out", str(copy)]) == 0
    assert "1 done, 1 to do" in capsys.readouterr().out
    assert main(["report", str(copy)]) == 0
    runs = pd.read_csv(copy / "report/results.csv")
    assert list(runs.status) == ["done", "done"] and runs.final_return[0] == pytest.approx(expected["sweep"][-1])
    assert (
        main(["enjoy", "--algo", "dea2c", "--env", "DeepSea-10-v0", "-f", str(old_run), "-n", "10", "--no-render"]) == 0
    )
    assert f"Mean reward: {expected['sweep'][-1]:.2f}" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["dea2c", "ppo"])
def test_auto_keeps_the_meaning_that_it_had_when_saved(name, folder, expected):
    model, callback = MODELS[name].load(folder / name, env_for(name)), callback_for(name)
    assert facts(model)["reward"] == pytest.approx(expected[name]["reward"])
    model.learn(16, callback)
    assert type((callback or model).reward_module) is Count


def content(path):
    """A file's bytes, unzipped, with the pickles in SB3's JSON decoded and its descriptions of them left out."""
    if path.suffix != ".zip":
        return path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        entries = json.loads(archive.read("data")).values()
        others = [archive.read(name) for name in archive.namelist() if name != "data"]
    pickles = [entry[":serialized:"] for entry in entries if isinstance(entry, dict) and ":serialized:" in entry]
    return b" ".join([*map(base64.b64decode, pickles), *others])


def test_files_written_today_name_only_public_modules(tmp_path):
    samples.write(tmp_path / "today")
    everything = b" ".join(content(path) for path in (tmp_path / "today").rglob("*") if path.is_file())
    assert set(re.findall(rb"sb3_derl[a-z_.]*", everything)) == {b"sb3_derl", b"sb3_derl.rewards", b"sb3_derl_envs"}
