"""``model.policy`` is a stock policy like any other, and the exported file is that policy."""

import copy
import io
import json
import pickletools
import zipfile
from base64 import b64decode

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn
from torch.nn.utils import prune

from sb3_derl import DeA2C, DeDQN, DePPO, DeSAC, DualValuePPO
from tests.algorithms.test_habits import STOCK
from tests.algorithms.test_interface import quick
from tests.helpers import Borrowing, Noise, python, samples, vec, weights

FAR = spaces.Box(1e2, 3e2, (3,), np.float32)
PICTURE = spaces.Box(0, 255, (3, 36, 36), np.uint8)
KINDS = {"MlpPolicy": FAR, "CnnPolicy": PICTURE, "MultiInputPolicy": spaces.Dict(image=PICTURE, vector=FAR)}
CASES = [(cls, policy) for cls in (DeA2C, DePPO, DeDQN, DeSAC, DualValuePPO) for policy in KINDS]
CASES += [(DeA2C, "MlpLstmPolicy"), (DePPO, "MlpLstmPolicy"), (DePPO, "CnnLstmPolicy")]
pytestmark = pytest.mark.filterwarnings("ignore:You have specified a mini-batch")


@pytest.fixture(scope="module", params=CASES, ids=lambda case: f"{case[0].__name__}-{case[1]}")
def model(request):
    cls, policy = request.param
    return quick(cls, vec(Noise, observation_space=KINDS[policy.replace("Lstm", "")]), policy, device="cpu").learn(80)


def unseen(space):
    """Vectors lie far outside all that training saw."""
    states = samples(space, (20,), 0)
    wild = np.random.default_rng(0).normal(0, 1e4, (20, 3)).astype(np.float32)
    return {**states, "vector": wild} if isinstance(states, dict) else wild if space == FAR else states


def test_it_has_no_hooks_and_no_layers_of_ours_but_the_extractor(model):
    for module in model.policy.modules():
        assert not [name for name, hooks in vars(module).items() if name.endswith("_hooks") and hooks]
        assert not type(module).__module__.startswith("sb3_derl") or "Patch" in type(module).__name__


def test_calling_it_changes_nothing(model):
    policy = model.policy
    before = copy.deepcopy(policy.state_dict())
    for is_training in (True, False):
        policy.set_training_mode(is_training)
        # Only the policy's own extractors take a whole observation. Those inside them take one key of it.
        owners = (module for module in policy.modules() if isinstance(module, BaseModel))
        extractors = [part for owner in owners for part in owner.children() if isinstance(part, BaseFeaturesExtractor)]
        assert extractors
        for extractor in extractors:
            tensors = policy.obs_to_tensor(unseen(policy.observation_space))[0]
            extractor({k: v.float() for k, v in tensors.items()} if isinstance(tensors, dict) else tensors.float())
    th.testing.assert_close(policy.state_dict(), before, atol=0, rtol=0)


def test_predict_the_policy_and_its_files_give_the_same_actions_on_any_input(model):
    states = unseen(model.observation_space)
    file = io.BytesIO()
    model.policy.save(file)
    file.seek(0)
    others = [model.policy, *([] if isinstance(model, DualValuePPO) else [type(model.policy).load(file, "cpu")])]
    if hasattr(model, "save_exploiter"):
        model.save_exploiter(file := io.BytesIO())
        others.append((RecurrentPPO if isinstance(model, RecurrentPPO) else STOCK[type(model)]).load(file, None, "cpu"))
    for other in others:
        np.testing.assert_equal(*(own.predict(states, deterministic=True)[0] for own in (model, other)))


def test_a_script_can_multiply_out_the_weights():
    model = quick(DePPO, vec(Noise, observation_space=FAR), device="cpu").learn(400)
    hidden = states = samples(FAR, (200,), 0)
    for layer in model.policy.mlp_extractor.policy_net[::2]:
        hidden = np.maximum(hidden @ layer.weight.detach().numpy().T + layer.bias.detach().numpy(), 0)
    logits = hidden @ model.policy.action_net.weight.detach().numpy().T + model.policy.action_net.bias.detach().numpy()
    assert (logits.argmax(axis=1) == model.predict(states, deterministic=True)[0]).all()


@pytest.mark.filterwarnings("ignore")
def test_torch_can_trace_script_and_prune_it():
    model = quick(DeDQN, vec(Noise, observation_space=FAR), device="cpu").learn(100)
    states, network = th.from_numpy(samples(FAR, (5,), 0)), model.policy.q_net
    th.testing.assert_close(th.jit.trace(network, states)(states), network(states))
    th.testing.assert_close(th.jit.script(network.q_net)(states), network(states))
    layer = prune.l1_unstructured(network.q_net[0], "weight", 0.5)
    prune.remove(layer, "weight")
    assert (layer.weight == 0).float().mean() == 0.5


@pytest.mark.parametrize("plain", ["0", "1"])
def test_its_optimizer_trains_every_layer_for_a_script(plain, monkeypatch):
    monkeypatch.setenv("SB3_DERL_PLAIN", plain)
    policy = quick(DePPO, vec(Noise), device="cpu").learn(100).policy
    before = [parameter.clone() for parameter in policy.parameters()]
    policy.optimizer.zero_grad()
    values, log_probs, _ = policy.evaluate_actions(th.randn(8, 3), th.zeros(8))
    (values.sum() + log_probs.sum()).backward()
    policy.optimizer.step()
    assert not any(map(th.equal, policy.parameters(), before))


def test_an_exported_picture_model_carries_no_bytecode_and_opens_without_this_package(tmp_path):
    model = quick(DePPO, vec(Noise, observation_space=PICTURE), "CnnPolicy", device="cpu").learn(80)
    model.save_exploiter(tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model.zip") as archive:
        entries = [entry for entry in json.loads(archive.read("data")).values() if isinstance(entry, dict)]
    pickles = [b64decode(entry[":serialized:"]) for entry in entries if ":serialized:" in entry]
    assert not {"CodeType", "_make_function"} & {str(word) for own in pickles for _, word, _ in pickletools.genops(own)}
    code = """if True:
        import sys
        sys.modules["sb3_derl"] = None
        import torch as th
        from stable_baselines3 import PPO
        print(PPO.load(sys.argv[1]).policy.predict_values(th.ones(1, 3, 36, 36)).item())"""
    value = model.policy.predict_values(th.ones(1, 3, 36, 36)).item()
    assert float(python(code, tmp_path / "model")) == pytest.approx(value, abs=1e-5)


@pytest.mark.parametrize("cls", [DeA2C, DePPO, DeDQN, DeSAC])
def test_the_bonus_never_trains_a_module_that_was_given_to_the_exploiter(cls):
    encoder = nn.Linear(3, 4)
    kwargs = {"features_extractor_class": Borrowing, "features_extractor_kwargs": {"network": encoder}}
    model = quick(cls, vec(Noise), learning_rate=0.0, policy_kwargs=kwargs, exploiter_share=0, device="cpu")
    before = weights(model.policy), weights(model.explorer.policy)
    model.learn(200)
    assert weights(model.policy).equal(before[0]) and not weights(model.explorer.policy).equal(before[1])


def test_a_module_that_both_agents_would_train_is_refused():
    encoder = nn.Linear(3, 4)
    with pytest.raises(ValueError, match="Both agents would train one module"):
        DePPO("MlpPolicy", Noise(), policy_kwargs={"features_extractor_class": lambda space: Borrowing(space, encoder)})
