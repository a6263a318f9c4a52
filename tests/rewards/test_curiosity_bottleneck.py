"""Curiosity-Bottleneck's initial weights, inputs, targets and warm-up, which follow its authors' code."""

import copy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import ConvertCallback

from sb3_derl import DualValuePPO, PooledExtractor
from sb3_derl.rewards import make_reward
from sb3_derl.saving.migrations.rewards import reward_state
from tests.helpers import Clock, walk, weights

PIXEL = spaces.Box(0, 255, (1, 1, 1), np.uint8)
NUMBER = spaces.Box(-100, 100, (1,))
UNIT_STD = float(np.log(np.e - 1))  # softplus makes it 1


def build(space, name="curiosity_bottleneck", **kwargs):
    return make_reward(name, space, spaces.Discrete(2), 1, seed=0, device="cpu", normalize_bonus=False, **kwargs)


def test_with_ortho_init_every_layer_starts_orthogonal_with_a_gain_of_root_two():
    networks = build(spaces.Box(0, 255, (1, 36, 36), np.uint8), ortho_init=True).networks
    layers = [parameter.detach().flatten(1) for name, parameter in networks.named_parameters() if "weight" in name]
    assert len(layers) == 5  # three convolutions, the code and the head
    for layer in layers:
        th.testing.assert_close(th.linalg.svdvals(layer), th.full([min(layer.shape)], 2**0.5))
    assert not any(parameter.any() for name, parameter in networks.named_parameters() if "bias" in name)


def test_a_users_extractor_keeps_its_initial_weights():
    class Pretrained(PooledExtractor):
        def __init__(self, space):
            super().__init__(space)
            self.convolution.weight.data[:] = 7

    reward = build(PIXEL, features_extractor_class=Pretrained, ortho_init=True)
    assert (reward.networks["encoder"][0].convolution.weight == 7).all()


ONE_UNIT = {"features_extractor_kwargs": {"channels": [1]}, "embedding_dim": 1, "normalize_observations": False}


@pytest.mark.parametrize("in_a_sum", [False, True])
def test_convolutions_leak_a_fifth_but_those_saved_with_a_relu_keep_it(in_a_sum):
    def make():
        part = {"name": "curiosity_bottleneck", "normalize_bonus": False, **ONE_UNIT}
        return build(PIXEL, "sum", rewards=[part]) if in_a_sum else build(PIXEL, **ONE_UNIT)

    reward, steps = make(), walk(np.full((2, 1, 1, 1), 255, np.uint8))
    kernel, offset, matrix, bias = (reward.rewards[0] if in_a_sum else reward).networks["encoder"].parameters()
    kernel.data[:], offset.data[:] = -10, 0
    matrix.data[:], bias.data[:] = th.tensor([1, 0]), th.tensor([0, UNIT_STD])
    assert reward.compute(steps).item() == pytest.approx(2)  # a mean of 0.2 * -10, and half its square

    today = reward.state_dict()
    older = copy.deepcopy(today)
    del (older["0"] if in_a_sum else older)["activation"]
    for state, bonus in [(today, 2), (older, 0)]:
        for _ in range(2):  # also once it has been saved again
            loaded = make()
            loaded.load_state_dict(reward_state({"state": state})["state"])
            assert loaded.compute(steps).item() == pytest.approx(bonus, abs=1e-5)
            state = loaded.state_dict()


@pytest.mark.parametrize(("use_kl", "loss"), [(True, (3 - 10) ** 2), (False, (1 - 10) ** 2)])
def test_a_steps_return_is_predicted_from_its_next_observation_or_without_kl_from_its_own(use_kl, loss):
    reward = build(NUMBER, use_kl=use_kl, net_arch=[], embedding_dim=1, normalize_observations=False)
    matrix, bias = reward.networks["encoder"].parameters()
    matrix.data[:], bias.data[:] = th.tensor([1, 0]), th.tensor([0, -50])  # the code is the input, with no noise
    reward.networks["head"].weight.data[:], reward.networks["head"].bias.data[:] = 1, 0
    assert reward.update(walk(np.float32([[1], [3]])), np.array([[10]]))["prediction_loss"] == pytest.approx(loss)


def test_the_first_steps_only_warm_up_the_input_statistics():
    reward, steps = build(NUMBER, warmup_steps=4), walk(np.float32([[0], [10], [30]]))
    before = weights(reward.networks)
    for _ in range(2):
        assert not reward.compute(steps).any() and reward.update(steps, np.ones((2, 1))) == {}
    assert weights(reward.networks).equal(before)
    assert reward._observations(np.float32([[10], [40]])).ravel().tolist() == pytest.approx([-1, 2])

    loaded = build(NUMBER, warmup_steps=4)
    loaded.load_state_dict(reward.state_dict())
    assert loaded.compute(steps).all()
    loaded.update(steps, np.ones((2, 1)))
    assert not weights(loaded.networks).equal(before)


def test_dual_value_ppo_trains_it_on_the_lambda_returns_of_the_task(monkeypatch):
    settings = {"gamma": 0.5, "gae_lambda": 0.5, "n_steps": 4, "learning_rate": 0, "device": "cpu"}
    reward = {"intrinsic_reward": "curiosity_bottleneck", "intrinsic_reward_kwargs": {"update_every": 3}}
    model = DualValuePPO("MlpPolicy", Clock(3, reward=1.0), **reward, **settings)
    model.policy.value_net.weight.data[:], model.policy.value_net.bias.data[:] = 0, th.tensor([8, 100])
    trained = []
    monkeypatch.setattr(
        model.reward_module,
        "_learn",
        lambda steps, returns: trained.append((steps.next_observations.ravel().tolist(), returns.ravel().tolist())),
    )
    model.learn(4, ConvertCallback(lambda *_: model.num_timesteps < 2))  # the steps of a broken rollout are dropped
    model.learn(8)
    # R = 1 + 0.5 * (0.5 * 8 + 0.5 * the next R). It is 1 at an episode's end, and 1 + 0.5 * 8 at a rollout's.
    assert trained == [([1, 2, 3], [3.8125, 3.25, 1]), ([1], [5]), ([2, 3, 1], [3.25, 1, 4.25]), ([2], [5])]
