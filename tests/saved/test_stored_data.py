"""Files from every released format open whole and train on. So do files written today."""

import base64
import json
import pickle
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from stable_baselines3 import A2C, SAC
from stable_baselines3.common.save_util import load_from_zip_file

from sb3_derl import ExplorationCallback, VecIntrinsicReward, diagnose
from sb3_derl.cli import main
from sb3_derl.common.arrays import join
from sb3_derl.diagnostics.episode_table import rows_in
from sb3_derl.diagnostics.record import current
from sb3_derl.rewards import AdaptiveCount, Count
from tests.helpers import weights
from tests.saved import samples
from tests.saved.samples import MODELS, REPLAYS, STEPS, callback_for, env_for, facts, numbers, replay_facts

pytestmark = pytest.mark.usefixtures("in_tmp_path")
VERSIONS = sorted(int(path.parent.name) for path in Path(__file__).parent.glob("*/expected.json"))
#: What a format held in another shape than today's. Each has a test of its own below.
CONVERTED = dict.fromkeys([1, 2, 3], ("scales", "watched", "memories"))


def expected_of(version):
    return json.loads((Path(__file__).with_name(str(version)) / "expected.json").read_text())


def every(names, versions=VERSIONS):
    """Each of these files, in each format that has it."""
    cases = [(version, name) for version in versions for name in names if name in expected_of(version)]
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
    converted = CONVERTED.get(version, ()) + ("reward",) * ((version, name) == (3, "pictures"))
    found = {key: value for key, value in facts(model, version, name).items() if key not in converted}
    assert found == {key: pytest.approx(value) for key, value in expected[name].items() if key not in converted}
    if f"{name}_verdict" in expected and version > 2:
        assert diagnose(model).verdict == expected[f"{name}_verdict"]
    before = weights(model.policy)
    model.learn(160, callback_for(name), reset_num_timesteps=False)
    assert model.num_timesteps == STEPS + 160 and not weights(model.policy).equal(before)
    assert facts(model, version, name)["reward"] != pytest.approx(expected[name]["reward"])


def as_written(path):
    """A file's state, and its tensors."""
    data, parameters, _ = load_from_zip_file(path, device="cpu")
    return pickle.loads(data["state"]) if "state" in data else {"memories": data}, parameters


@every(["dea2c", "deppo", "dedqn", "desac", "desac_her", "masked", "recurrent", "pictures"])
def test_each_learner_acts_as_a_stock_policy_with_the_files_weights_does(version, name, folder):
    model = MODELS[name].load(folder / name, env_for(name), device="cpu")
    parameters = as_written(folder / name)[1]
    env = model.get_env()
    seen = join([env.reset(), *(env.step(np.array([env.action_space.sample()] * 2))[0] for _ in range(20))])
    for role in ("explorer", "exploiter"):
        held = getattr(model, role)
        stock = held.policy_class(model.observation_space, model.action_space, held.lr_schedule, **held.policy_kwargs)
        stock.load_state_dict(parameters[f"{role}.policy"])
        ours, theirs = (policy.predict(seen, deterministic=True)[0] for policy in (held.policy, stock))
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@every(["dea2c", "deppo", "dedqn", "masked", "recurrent", "pictures"], [1, 2, 3])
def test_the_best_episodes_are_the_files(version, name, folder):
    saved = as_written(folder / name)[0]["memories"]["best_episodes"]["kept"]
    kept = MODELS[name].load(folder / name)._method.successes.episodes[::-1]
    assert len(kept) == len(saved)
    for own, theirs in zip(kept, saved, strict=True):
        for field in ("task_return", "observations", "actions", "rewards", "cut_off_at"):
            np.testing.assert_equal(getattr(own, field), theirs[field])


@pytest.mark.parametrize("version", [3])
@pytest.mark.parametrize("name", ["dea2c", "deppo", "dedqn", "desac", "masked", "recurrent", "pictures"])
def test_the_scales_memories_and_record_of_format_3_are_the_files(name, folder):
    model, saved = MODELS[name].load(folder / name, env_for(name)), as_written(folder / name)[0]
    for role, learner in model._parts.learners.items():
        ours, theirs = learner.network.state_dict(), saved["learners"][role]["network"]
        assert ours["values"] == {key: theirs["values"][key] for key in ("scale", "moments")}
        if theirs["inputs"]:
            np.testing.assert_equal(ours["inputs"]["terms"], theirs["inputs"]["terms"][:2])
            for key, value in theirs["inputs"]["statistics"].items():
                np.testing.assert_equal(ours["inputs"]["statistics"][key], value)
    ours, theirs = {key: own.state_dict() for key, own in model._memories().items()}, saved["memories"]
    assert ours["bonus_scale"]["centre"] == theirs["scheduler"]["scale"]["centre"]
    assert [own[:2] for own in ours["scheduler"]["checkpoints"]] == [own[:2] for own in theirs["scheduler"]["totals"]]
    assert ours["coverage"]["count"] == theirs["exploration_state"]["coverage"]["count"]
    for part in ("history", "episodes", "maps"):
        assert numbers(ours["exploration_state"][part]) == pytest.approx(numbers(theirs["exploration_state"][part]))


@pytest.mark.parametrize("version", [3])
def test_the_picture_cells_of_format_3_keep_their_numbers_and_counts(folder):
    reward = MODELS["pictures"].load(folder / "pictures", env_for("pictures")).reward_module
    saved = as_written(folder / "pictures")[0]["reward"]["state"]
    thumbnails, cells = saved["picture "]["thumbnails"], reward.encoder.pictures[""]
    numbers, is_known = cells._nearest(
        np.pad(thumbnails, ((0, 0), (cells._thumbnails.shape[1] - len(thumbnails.T), 0)))
    )
    assert len(numbers) > 1 and is_known.all() and numbers.tolist() == list(range(len(numbers)))
    np.testing.assert_equal(reward.state_dict()["counts"], saved["counts"])


@every(["cloned", "desac_goals"])
def test_demonstrations_and_the_guide_are_kept(version, name, folder):
    head_start = MODELS[name].load(folder / name, env_for(name))._method.head_start
    assert len(head_start.demonstrations) == 2 and head_start.guide.network and head_start.guide.weight == 1


@pytest.mark.parametrize("first_version", [1, 2])
def test_a_model_that_went_from_an_older_format_to_format_3(first_version):
    path = Path(__file__).with_name("3") / f"dedqn_from_{first_version}"
    model, (state, parameters) = MODELS["dedqn"].load(path, env_for("dedqn"), device="cpu"), as_written(path)
    assert state["has_legacy_rules"] and numbers(model.get_parameters()) == numbers(parameters)
    returns = [episode["task_return"] for episode in state["memories"]["best_episodes"]["kept"]]
    assert returns and [kept.task_return for kept in model._method.successes.episodes[::-1]] == returns
    before = weights(model.policy)
    assert not weights(model.learn(160, reset_num_timesteps=False).policy).equal(before)


@pytest.mark.parametrize("version", [2])
@pytest.mark.parametrize("name", ["dea2c", "deppo", "dedqn", "desac", "masked"])
def test_the_scales_of_format_2_become_normalisations(name, folder):
    model = MODELS[name].load(folder / name, env_for(name))
    for role, saved in as_written(folder / name)[0]["learners"].items():
        network = model._parts.learners[role].network
        statistics, (moments,) = network.input_scaling.statistics, saved["inputs"]["moments"]
        assert statistics.count == saved["inputs"]["steps"] > 0
        is_measured = ~moments["is_binary"]
        assert statistics.mean[is_measured] == pytest.approx(moments["mean"][is_measured])
        assert statistics.variance[is_measured] == pytest.approx(moments["square"][is_measured])
        assert network.popart.scale == pytest.approx(max(saved["values"]["square"], 1) ** 0.5)


@pytest.mark.parametrize("version", [2])
@pytest.mark.parametrize("name", ["dea2c", "dedqn", "desac", "watched_sac"])
def test_the_record_of_format_2_keeps_its_curves_and_maps(name, folder):
    saved = as_written(folder / name)[0]["memories"]["exploration_state"]
    model = MODELS[name].load(folder / name, env_for(name))
    state = current(saved) if name == "watched_sac" else model.exploration_state.state_dict()
    assert (state["steps"], state["coverage"]["count"]) == (STEPS, saved["coverage"]["count"])
    for column in ("steps", "bonus", "weighted", "coverage"):
        assert state["history"][column] == pytest.approx(saved["history"][column])
    assert numbers(state["maps"]) == pytest.approx(numbers(saved["maps"]))
    returns = rows_in(state["episodes"])["return"]
    assert (len(returns), returns.sum()) == pytest.approx(
        [saved["history"][key].sum() for key in ("episodes", "return")]
    )
    assert diagnose(model).verdict == "unknown"  # 240 steps are too few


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
    assert facts(model, version, name)["reward"] == pytest.approx(expected[name]["reward"])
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


@pytest.mark.usefixtures("brief_cloning")
def test_files_written_today_name_only_public_modules(tmp_path):
    samples.write(tmp_path / "today")
    everything = b" ".join(content(path) for path in (tmp_path / "today").rglob("*") if path.is_file())
    assert set(re.findall(rb"sb3_derl[a-z_.]*", everything)) == {b"sb3_derl", b"sb3_derl.rewards", b"sb3_derl_envs"}
