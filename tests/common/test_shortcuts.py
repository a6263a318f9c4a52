"""The lean MLP against SB3's own modules."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from threadpoolctl import threadpool_info, threadpool_limits
from torch import nn

from sb3_derl import DeA2C, DeDQN, DePPO
from sb3_derl.data.rollout import Sequences
from tests.helpers import ACTION_SPACES, OBSERVATION_SPACES, VECTOR, Noise, samples, weights

SPACES = {
    **{name: OBSERVATION_SPACES[name] for name in ("discrete", "multi_binary", "float64", "int32")},
    "dict": spaces.Dict([("z", VECTOR), ("index", spaces.Discrete(3)), ("a", spaces.MultiDiscrete([2, 3]))]),
}


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize("actions", ["discrete", "box2x3"])
@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh])
def test_outputs_and_gradients(space, actions, activation, monkeypatch):
    env, policy = Noise(SPACES[space], ACTION_SPACES[actions]), "MultiInputPolicy" if space == "dict" else "MlpPolicy"
    model = DeA2C(policy, env, policy_kwargs={"activation_fn": activation, "ortho_init": False}, device="cpu", seed=0)
    network = model.learn(64)._main.network
    states = samples(env.observation_space, (9,), 0)
    network.prepare()
    drawn, log_probs, _ = network.act(states, model._random)
    results = []
    for plain in "01":
        monkeypatch.setenv("SB3_DERL_PLAIN", plain)
        network.inspect()
        assert network.takes_the_shortcut == (plain == "0")
        outputs = network.evaluate(network.inputs(Sequences(states)), network.action_tensor(drawn))
        results.append([*outputs, *th.autograd.grad(sum(x.square().sum() for x in outputs), model.policy.parameters())])
    th.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
    np.testing.assert_allclose(log_probs, results[1][1].detach(), atol=1e-4)


@pytest.mark.parametrize("cls", [DeA2C, DeDQN])
def test_the_plain_way_stays_usable(cls, monkeypatch):
    monkeypatch.setenv("SB3_DERL_PLAIN", "1")
    model = cls("MlpPolicy", Noise(), device="cpu").learn(200)
    storages = {parameter.untyped_storage().data_ptr() for parameter in model.policy.parameters()}
    assert model._n_updates and not model._main.network.takes_the_shortcut and len(storages) == 12


@pytest.mark.parametrize("cls", [DeA2C, DeDQN])
def test_a_torch_without_its_private_functions_gives_the_same_policy(cls, monkeypatch):
    def trained():
        model = cls("MlpPolicy", Noise(), seed=0, device="cpu").learn(120)  # each update amplifies the rounding
        assert model._n_updates
        return weights(model.policy)

    usual = trained()
    for name in ("_fused_adam_", "_foreach_add_", "_foreach_copy_", "_foreach_lerp_"):
        monkeypatch.delattr(th, name)
    th.testing.assert_close(trained(), usual, atol=1e-4, rtol=0)


def test_a_hook_on_the_policy_is_not_bypassed():
    model, calls = DeA2C("MlpPolicy", Noise(), device="cpu"), []
    model.policy.action_net.register_forward_hook(lambda *_: calls.append(1))
    assert model.learn(40) and calls


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((3, 39, 39), np.uint8), ((7, 7, 3), np.uint8), ((4, 84, 84), np.uint8), ((100, 37, 1), np.float32)],
)
def test_acting_on_pictures_gives_the_policys_own_probabilities(shape, dtype):
    env = Noise(spaces.Box(0, 255, shape, dtype))
    model = DePPO("CnnPolicy", env, n_steps=16, learning_rate=0.01, correction="selective", device="cpu", seed=0).learn(
        32
    )
    network, states = model._main.network, samples(model.observation_space, (9,), 0)
    network.prepare()
    drawn, log_probs, _ = network.act(states, model._random)
    expected = model.policy.evaluate_actions(th.from_numpy(states), th.from_numpy(drawn))[1]
    assert network._picture_actor and np.ptp(log_probs) > 1e-3
    np.testing.assert_allclose(log_probs, expected.detach(), atol=1e-4)


def test_an_update_uses_one_of_numpys_threads_and_gives_the_others_back():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if "numpy" in pool["filepath"]}

    model, seen = DeA2C("MlpPolicy", Noise(), device="cpu"), []
    model._main.update = lambda: seen.append(threads()) or model._main.take_rollout()
    with threadpool_limits(2, "blas"):
        model.learn(32)
        assert seen == [{1}] and threads() == {2}
