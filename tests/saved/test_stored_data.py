"""Files from every released format open whole and train on. So do files written today."""

import base64
import json
import re
import shutil
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from stable_baselines3 import A2C, SAC

from sb3_derl import ExplorationCallback, VecIntrinsicReward, diagnose
from sb3_derl.cli import main
from sb3_derl.common.storage import FORMAT_VERSION
from sb3_derl.rewards import AdaptiveCount, Count
from tests.helpers import weights
from tests.saved import samples
from tests.saved.samples import MODELS, REPLAYS, STEPS, callback_for, env_for, facts, numbers, replay_facts

pytestmark = pytest.mark.usefixtures("in_tmp_path")
VERSIONS = range(1, FORMAT_VERSION + 1)


def expected_of(version):
    return json.loads((Path(__file__).with_name(str(version)) / "expected.json").read_text())


def every(names):
    """Each of these files, in each format that has it."""
    cases = [(version, name) for version in VERSIONS for name in names if name in expected_of(version)]
    return pytest.mark.parametrize(("version", "name"), cases)


@pytest.fixture(params=VERSIONS)
def version(request):
    return request.param


@pytest.fixture
def folder(version):
    return Path(__file__).with_name(str(version))


@pytest.fixture
def expected(version):
    return expected_of(version)


@every(MODELS)
def test_a_model(version, name, folder, expected, device):
    model = MODELS[name].load(folder / name, env_for(name), device=device)
    assert facts(model, version) == {key: pytest.approx(value) for key, value in expected[name].items()}
    if f"{name}_verdict" in expected:
        assert diagnose(model).verdict == expected[f"{name}_verdict"]
    before = weights(model.policy)
    model.learn(160, callback_for(name), reset_num_timesteps=False)
    assert model.num_timesteps == STEPS + 160 and not weights(model.policy).equal(before)
    assert facts(model, version)["reward"] != pytest.approx(expected[name]["reward"])


@every(REPLAYS)
def test_a_replay_buffer(version, name, folder, expected):
    owner = REPLAYS[name]
    model = MODELS[owner].load(folder / owner, env_for(owner))
    model.load_replay_buffer(folder / name, truncate_last_traj=False)
    assert replay_facts(model) == pytest.approx(expected[name])
    updates = model._n_updates
    model.learn(2 * model.train_freq.frequency, callback_for(owner), reset_num_timesteps=False)
    assert model._n_updates == updates + model.gradient_steps


def test_a_record_of_exploration_from_a_later_release_is_refused():
    model = SAC.load(Path(__file__).with_name("2") / "watched_sac", env_for("watched_sac"))
    model.exploration_state["format_version"] = 99
    for use in (diagnose, lambda model: model.learn(8, ExplorationCallback())):
        with pytest.raises(ValueError, match="exploration_state has format version 99"):
            use(model)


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
def test_auto_keeps_the_meaning_that_it_had_when_saved(version, name, folder, expected):
    model, callback = MODELS[name].load(folder / name, env_for(name)), callback_for(name)
    assert facts(model, version)["reward"] == pytest.approx(expected[name]["reward"])
    model.learn(16, callback)
    assert type((callback or model).reward_module) is (Count if version == 1 else AdaptiveCount)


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
