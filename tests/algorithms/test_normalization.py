"""The running scales of inputs and values: what they compute, and that any policy learns by them."""

import copy
import io
import threading
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_derl import DeA2C, DeDQN, DePPO, DeSAC
from sb3_derl.common.fast.adam import GradientStep
from sb3_derl.learning.scaling.inputs import InputLayer
from sb3_derl.learning.scaling.popart import PopArt
from sb3_derl.learning.scaling.statistics import InputStatistics
from sb3_derl_envs import RescaleInputs
from tests.algorithms.test_habits import STOCK, Hooks
from tests.algorithms.test_interface import IMAGE, fitted, quick
from tests.helpers import VECTOR, Noise, samples, vec, weights

decoupled = pytest.mark.parametrize("cls", [DeA2C, DePPO, DeDQN, DeSAC])
FAR = spaces.Box(1e4, 3e4, (3,), np.float32)


def outputs(policy, states):
    """Everything that a policy computes, whatever its kind."""
    tensors = policy.obs_to_tensor(states)[0]
    if hasattr(policy, "q_net"):
        return [policy.q_net(tensors), policy.q_net_target(tensors)]
    if hasattr(policy, "critic"):
        actions = policy.actor(tensors, deterministic=True)
        return [actions, *policy.critic(tensors, actions), *policy.critic_target(tensors, actions)]
    return [policy.get_distribution(tensors).distribution.probs, policy.predict_values(tensors)]


def test_statistics_equal_those_of_all_rows_at_once_and_the_scale_has_a_floor():
    rng = np.random.default_rng(0)
    rows = np.float32([rng.normal(50, 10, 1000), np.arange(1000) == 7, np.full(1000, -300), np.zeros(1000)]).T
    statistics = InputStatistics(4)
    for part in np.split(rows, [30, 400]):
        statistics.add(part)
    assert statistics.mean == pytest.approx(rows.mean(axis=0), abs=1e-4)
    assert statistics.scale() == pytest.approx([rows[:, 0].std(), 0.999 / 5, 300, 1], rel=1e-4)


def test_popart_follows_its_targets():
    popart = PopArt([nn.Linear(2, 1)])
    popart.update(np.float32([10, 30]), 0.5)  # moments of 10 and 250
    assert (popart.mean, popart.scale) == pytest.approx((10, 150**0.5))


@pytest.mark.parametrize("gap_share", [1, 0.25])
@pytest.mark.parametrize(
    "optimizer", [th.optim.Adam, th.optim.RMSprop, partial(th.optim.SGD, momentum=0.9, weight_decay=0.1)]
)
def test_a_stock_network_learns_as_one_between_normalisers_does(optimizer, gap_share):
    th.manual_seed(0)
    centre, gain = th.tensor([50.0, -3]), th.tensor([0.1, 4])
    inputs, targets = centre + th.randn(32, 2) / gain, 20 + 5 * th.randn(32, 3)
    normalised = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 3))
    mixing = gap_share * th.eye(3) + (1 - gap_share) / 3

    raw = copy.deepcopy(normalised)
    first, popart = InputLayer(raw[0], np.arange(2), np.arange(2)), PopArt([raw[2]])
    first.terms, popart.mean, popart.scale, popart.gap_share = th.stack([centre, gain]), 20, 5, gap_share
    with th.no_grad():
        raw[0].bias -= raw[0].weight.mul_(gain) @ centre
        raw[2].weight.copy_(5 * mixing @ raw[2].weight)
        raw[2].bias.copy_(20 + 5 * mixing @ raw[2].bias)

    def reference():
        return 20 + 5 * normalised((inputs - centre) * gain) @ mixing

    optimizers = [optimizer(network.parameters(), lr=0.01) for network in (normalised, raw)]
    steps, before = [GradientStep(), GradientStep([first, *popart.heads])], reference()
    for _ in range(10):
        for step, own, values in zip(steps, optimizers, [reference(), raw(inputs)], strict=True):
            step(own, ((values - targets) / 5).square().mean(), 0.3)
    th.testing.assert_close(raw(inputs), reference(), atol=2e-3, rtol=0)
    assert (reference() - before).abs().max() > 0.1


@decoupled
@pytest.mark.parametrize("net_arch", [[8], []])
def test_a_state_dict_fits_the_stock_policy_in_both_directions(cls, net_arch):
    env = fitted(cls, vec(Noise, observation_space=FAR))
    model = quick(cls, env, policy_kwargs={"net_arch": net_arch}, device="cpu").learn(300)
    small = {"buffer_size": 9} if cls in (DeDQN, DeSAC) else {}
    stock = STOCK[cls]("MlpPolicy", env, policy_kwargs=dict(model.policy_kwargs), device="cpu", **small)
    stock.policy.load_state_dict(model.policy.state_dict())
    other = quick(cls, env, policy_kwargs={"net_arch": net_arch}, device="cpu", seed=1).learn(100)
    other.policy.load_state_dict(stock.policy.state_dict())
    states = samples(FAR, (50,), 0)
    assert model._main.network.popart.scale != 1 and weights(stock.policy).equal(weights(model.policy))
    for policy in (stock.policy, other.policy, copy.deepcopy(model).policy):
        th.testing.assert_close(outputs(policy, states), outputs(model.policy, states), atol=0, rtol=0)


class Mixed(BaseFeaturesExtractor):
    """A linear layer on the whole observation, beside an embedding of its first input."""

    def __init__(self, space):
        super().__init__(space, 6)
        self.linear, self.embedding = nn.Linear(3, 4), nn.Embedding(30_001, 2)

    def forward(self, observations):
        return th.cat([self.linear(observations).tanh(), self.embedding(observations[:, 0].long())], dim=1)


@pytest.mark.parametrize(
    ("policy", "space", "kwargs", "layers"),
    [
        ("MlpPolicy", FAR, {"features_extractor_class": Mixed}, {"features_extractor.linear"}),
        ("MlpLstmPolicy", FAR, {"enable_critic_lstm": False}, {"lstm_actor", "critic"}),
        ("CnnPolicy", IMAGE, {}, set()),
        (
            "MultiInputPolicy",
            spaces.Dict(image=IMAGE, vector=FAR),
            {"net_arch": [4]},
            {"mlp_extractor.policy_net.0", "mlp_extractor.value_net.0"},
        ),
    ],
)
def test_the_layers_that_take_observations_as_they_are_learn_in_their_units(policy, space, kwargs, layers):
    model = quick(DePPO, vec(Noise, observation_space=space), policy, policy_kwargs=kwargs).learn(200)
    scaled = [own.layer for own in model._main.network.scaled_layers() if isinstance(own, InputLayer)]
    assert {name for name, layer in model.policy.named_modules() if layer in scaled} == layers


@decoupled
def test_a_subclass_that_changes_nothing_learns_as_the_stock_class_does(cls):
    def trained(policy):
        return weights(quick(cls, vec(Noise, observation_space=FAR), policy, device="cpu").learn(200).policy)

    assert trained(type("Same", (cls.policy_aliases["MlpPolicy"],), {})).equal(trained("MlpPolicy"))


def large_cart_pole():
    return make_vec_env(lambda: RescaleInputs(gym.make("CartPole-v1"), 1e4, 1e4), 4, seed=0)


def test_a_model_that_is_saved_before_it_learns_still_scales_its_inputs():
    file = io.BytesIO()
    DePPO("MlpPolicy", large_cart_pole(), seed=0).save(file)
    assert evaluate_policy(DePPO.load(file, large_cart_pole()).learn(20_000), large_cart_pole(), 4)[0] > 300


def test_weights_that_a_script_has_trained_keep_their_function_while_the_statistics_settle():
    model, states = quick(DePPO, vec(Noise), learning_rate=1e-6, device="cpu"), samples(VECTOR, (50,), 0)
    nn.init.normal_(model.policy.mlp_extractor.policy_net[0].weight)
    nn.init.normal_(model.policy.action_net.weight, std=0.1)
    before = outputs(model.policy, states)[0]
    th.testing.assert_close(outputs(model.learn(200).policy, states)[0], before, atol=2e-3, rtol=0)
    assert model._main.network.input_scaling.layers[0].terms[1].min() > 1.5


class Resting(gym.ObservationWrapper):
    """One more input, which jitters by ``size``."""

    size = 1e-5

    def __init__(self, env):
        super().__init__(env)
        self.observation_space = spaces.Box(-np.inf, np.inf, (5,), np.float32)

    def observation(self, observation):
        return np.append(observation, np.float32(Resting.size * self.np_random.normal()))


@pytest.mark.parametrize(("cls", "steps"), [(DePPO, 25_000), (DeDQN, 32_000)])
def test_an_input_that_rests_and_then_moves_does_no_lasting_harm(cls, steps, monkeypatch):
    def env():
        return make_vec_env("CartPole-v1", 4, seed=0, wrapper_class=Resting)

    # One run's return can fall by a third while the input still rests, so the median of three is judged.
    models = [cls("MlpPolicy", env(), seed=seed).learn(steps) for seed in range(3)]
    before = np.array([evaluate_policy(model, env(), 8)[0] for model in models])
    monkeypatch.setattr(Resting, "size", 0.1)
    after = np.array([evaluate_policy(model.learn(5_000, reset_num_timesteps=False), env(), 8)[0] for model in models])
    assert np.median(before) > 150
    assert np.median(after / before) > 0.6


@decoupled
def test_an_interrupt_anywhere_in_an_update_leaves_the_policy_whole(cls):
    model = quick(cls, vec(Noise, observation_space=FAR), device="cpu").learn(200)
    model.learning_rate = 1e-12
    states = samples(FAR, (50,), 0)
    before = outputs(model.policy, states)[0]
    for first_call in range(0, 400, 37):
        with pytest.raises(KeyboardInterrupt), Interrupting(first_call):
            model.learn(200, reset_num_timesteps=False)
        th.testing.assert_close(outputs(model.policy, states)[0], before)


class Interrupting(th.overrides.TorchFunctionMode):
    """Presses Ctrl-C at one call of a torch function."""

    def __init__(self, calls_left):
        super().__init__()
        self.calls_left = calls_left

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        is_switch = "grad_enabled" in getattr(function, "__name__", "")
        self.calls_left -= not is_switch
        if self.calls_left == -1 and not is_switch:
            raise KeyboardInterrupt
        return function(*arguments, **keywords or {})


def test_another_thread_sees_the_policy_before_an_update_or_after_it():
    model = quick(DeSAC, vec(Noise, observation_space=FAR), device="cpu").learn(100)
    states, answers, stop = samples(FAR, (3,), 0), set(), threading.Event()

    def answer():
        return model.predict(states, deterministic=True)[0].tobytes()

    def ask():
        while not stop.is_set():
            answers.add(answer())

    def train(*args, **kwargs):
        whole.add(answer())  # the scales have moved, and no gradient step is taken yet
        DeSAC.train(model, *args, **kwargs)

    whole, thread = {answer()}, threading.Thread(target=ask)
    model.train = train
    thread.start()
    model.learn(300, Hooks(start=lambda _: whole.add(answer())))
    stop.set()
    thread.join()
    assert len(answers) > 2 and answers <= whole | {answer()}


def test_two_seeded_models_train_in_two_threads_as_they_do_alone():
    def models():
        return [quick(cls, vec(Noise), device="cpu") for cls in (DePPO, DeSAC)]

    together = models()
    threads = [threading.Thread(target=model.learn, args=(400,)) for model in together]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert all(weights(a.policy).equal(weights(b.learn(400).policy)) for a, b in zip(together, models(), strict=True))
