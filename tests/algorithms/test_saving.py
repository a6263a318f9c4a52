import io
import json
import pickle
import zipfile

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback

from sb3_derl import DeA2C, DeDQN, DePPO, DeSAC, DualValuePPO, VecIntrinsicReward
from sb3_derl.saving import files as storage
from sb3_derl.saving.replay_file import replay_state
from tests.algorithms.test_interface import QUICK, every_algorithm, fitted, quick
from tests.helpers import OBSERVATION_SPACES, VECTOR, Clock, Noise, python, vec, weights

BONUS = {"intrinsic_reward": "sum", "intrinsic_reward_kwargs": {"rewards": ["rnd", "count"], "update_every": 5}}


def everything(model):
    learners = {name: learner.state_dict() for name, learner in model._parts.learners.items()}
    memories = {name: memory.state_dict() for name, memory in model._memories().items()}
    state = [model.get_parameters(), model.reward_module.state_dict(), memories, learners, model.num_timesteps]
    return storage.without_tensors(state)


def test_a_new_process_trains_on_with_all_the_state(tmp_path):
    expected = {}
    for cls in QUICK:
        model = quick(cls, vec(Clock, reward=1.0), device="cpu", **BONUS).learn(200)
        model.save(tmp_path / cls.__name__)
        expected[cls.__name__] = everything(model)
    code = """
import pickle, sys
from pathlib import Path
from tests.algorithms.test_saving import *
folder, found = Path(sys.argv[1]), {}
for cls in QUICK:
    model = cls.load(folder / cls.__name__, fitted(cls, vec(Clock, reward=1.0)), device="cpu")
    found[cls.__name__], updates, before = everything(model), model._n_updates, weights(model.policy)
    model.learn(80, reset_num_timesteps=False)
    assert model.num_timesteps == 280 and model._n_updates > updates and not weights(model.policy).equal(before)
(folder / "found").write_bytes(pickle.dumps(found))
"""
    python(code, tmp_path)
    np.testing.assert_equal(pickle.loads((tmp_path / "found").read_bytes()), expected)


@every_algorithm
def test_loads_without_an_environment_with_more_of_them_and_on_any_device(cls, device):
    model, file = quick(cls, vec(Noise), device="cpu", intrinsic_reward="ride").learn(80), io.BytesIO()
    model.note = "kept"
    model.save(file)
    bare = cls.load(file, device=device, custom_objects={"learning_rate": 0.0, "clip_range": lambda _: 0.0})
    assert weights(bare.policy).equal(weights(model.policy)) and bare.note == "kept"
    assert getattr(bare, "_replay", None) is None or bare._method.replay._buffer is None
    with pytest.raises(ValueError, match="no environment"):
        bare.learn(1)
    bare.set_env(fitted(cls, vec(Noise)))
    assert bare.learn(40).num_timesteps == 40
    assert (
        cls.load(file, fitted(cls, vec(Noise, 3)), device=device).learn(120, reset_num_timesteps=False).num_timesteps
        == 200
    )


def test_load_merges_settings_and_refuses_another_reward_or_architecture(tmp_path):
    path = tmp_path / "model"
    DeA2C("MlpPolicy", Noise(), intrinsic_reward="rnd", explorer_kwargs={"n_steps": 3}).save(path)
    model = DeA2C.load(path, gamma=0.5, intrinsic_coef=2, intrinsic_reward="RND", explorer_kwargs={"ent_coef": 0.7})
    assert (model.gamma, model.intrinsic_coef, model.explorer.n_steps, model.explorer.ent_coef) == (0.5, 2, 3, 0.7)
    assert model.explorer.gamma == 0.5
    for changes, message in [
        ({"intrinsic_reward": "icm"}, "'rnd'"),
        ({"intrinsic_reward": None}, "'rnd'"),
        ({"intrinsic_reward_kwargs": {"embedding_dim": 3}}, "embedding_dim"),
        ({"policy_kwargs": {"net_arch": [3]}}, "policy_kwargs"),
        ({"explorer_kwargs": {"policy_kwargs": {"activation_fn": th.nn.ELU}}}, "explorer_kwargs.policy_kwargs"),
        ({"explorer_class": "a2c"}, "explorer_class"),
        ({"gama": 0.5}, "Did you mean 'gamma'"),
    ]:
        with pytest.raises(ValueError, match=message):
            DeA2C.load(path, **changes)
    with pytest.raises(ValueError, match="holds a DeA2C model, not a DePPO model"):
        DePPO.load(path)


def test_the_exploiter_opens_in_stock_sb3_without_this_package(tmp_path):
    space = spaces.Dict(vector=VECTOR)
    states, expected = {"vector": np.linspace(-1, 1, 60, dtype=np.float32).reshape(20, 3)}, []
    for cls in (DeA2C, DePPO, DeDQN, DeSAC):
        model = quick(cls, vec(Noise, observation_space=space), "MultiInputPolicy", exploiter_divergence_coef=0.1)
        model.learn(80).save_exploiter(tmp_path / cls.__name__[2:])
        expected.append(model.predict(states, deterministic=True)[0].ravel().tolist())
    code = """
import sys
sys.modules["sb3_derl"] = sys.modules["sb3_derl_envs"] = None
import numpy as np, stable_baselines3 as sb3
states = {"vector": np.linspace(-1, 1, 60, dtype=np.float32).reshape(20, 3)}
models = [getattr(sb3, name).load(f"{sys.argv[1]}/{name}") for name in ("A2C", "PPO", "DQN", "SAC")]
print([model.predict(states, deterministic=True)[0].ravel().tolist() for model in models])
"""
    np.testing.assert_allclose(json.loads(python(code, tmp_path)), expected, atol=1e-5)


@pytest.mark.parametrize("n_envs", [2, 3])
def test_a_replay_buffer_loads_whole(n_envs, tmp_path):
    model = quick(DeDQN, vec(Noise), prioritized_replay=True, buffer_size=62).learn(100)
    model.save_replay_buffer(tmp_path / "replay")
    other = quick(DeDQN, vec(Noise, n_envs), prioritized_replay=True)
    other.load_replay_buffer(tmp_path / "replay")
    saved, loaded = replay_state(model._method.replay), replay_state(other._method.replay)
    for name in ("observations", "rewards", "priorities", "terminated"):
        in_order = [np.concatenate(state[name].swapaxes(0, 1)) for state in (saved, loaded)]
        np.testing.assert_array_equal(in_order[1][:62], in_order[0])
    ends = (loaded["truncated"] | loaded["terminated"]).T.ravel()
    assert ends[30] and ends[61]
    assert other.learn(20)._n_updates == 1


def savers(tmp_path):
    model, wrapper = quick(DeDQN, vec(Noise)).learn(20), VecIntrinsicReward(Clock())
    return [
        (tmp_path / "model.zip", model.save, DeDQN.load),
        (tmp_path / "replay.pkl", model.save_replay_buffer, model.load_replay_buffer),
        (tmp_path / "wrapper.pkl", wrapper.save, lambda path: VecIntrinsicReward.load(path, Clock())),
    ]


def test_a_crash_during_a_save_leaves_the_last_file_intact(tmp_path, monkeypatch):
    def crash(descriptor):
        raise KeyboardInterrupt

    for path, save, _ in savers(tmp_path):
        path.write_bytes(b"the last good one")
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(storage.os, "fsync", crash)
            save(path)
        assert path.read_bytes() == b"the last good one"
    assert len(list(tmp_path.iterdir())) == 3


def test_damaged_and_newer_files_are_refused_by_name(tmp_path, monkeypatch):
    for path, save, load in savers(tmp_path):
        save(path)
        whole = path.read_bytes()
        middle = len(whole) // 2
        for damaged in (b"", whole[:middle], whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match=f"{path.name} is damaged"):
                load(path)
        with monkeypatch.context() as patch:
            patch.setattr(storage, "FORMAT_VERSION", 99)
            save(path)
        with pytest.raises(ValueError, match=f"{path.name} has format version 99"):
            load(path)


def test_a_model_interrupted_by_ctrl_c_saves_and_goes_on(tmp_path):
    class Interrupt(BaseCallback):
        def _on_step(self):
            if self.n_calls == 13:
                raise KeyboardInterrupt
            return True

    model = quick(DualValuePPO, vec(Noise))
    with pytest.raises(KeyboardInterrupt):
        model.learn(100, Interrupt())
    model.save(tmp_path / "model")
    assert zipfile.is_zipfile(tmp_path / "model.zip")
    for resumed in (model, DualValuePPO.load(tmp_path / "model", vec(Noise))):
        assert resumed.learn(20, reset_num_timesteps=False).num_timesteps == 46


def test_loading_into_another_task_names_the_spaces(tmp_path):
    DePPO("MlpPolicy", Noise()).save(tmp_path / "model")
    with pytest.raises(ValueError, match="Observation spaces do not match"):
        DePPO.load(tmp_path / "model", Noise(OBSERVATION_SPACES["dict"]))
