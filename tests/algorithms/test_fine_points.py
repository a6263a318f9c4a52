"""Small parts of the updates that no comparison with a stock algorithm reaches."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_derl import DeA2C, DeDQN, DeSAC
from sb3_derl.common.masks import split_masks
from sb3_derl.data.best_episodes import Examples
from sb3_derl.learning.scaling import ValueScaling
from tests.algorithms.test_habits import Forbidding
from tests.helpers import ACTION_SPACES, PLAIN, Clock, NextTime, Noise, vec, weights


def test_with_normalised_values_the_size_of_the_rewards_changes_no_update(monkeypatch):
    def trained(unit):
        monkeypatch.setattr(ValueScaling, "unit", unit)
        own = {**PLAIN, "exploiter_share": 1, "imitation_coef": 1, "normalize_values": True, "max_grad_norm": 1e9}
        sgd = {"policy_kwargs": {"optimizer_class": th.optim.SGD}, "learning_rate": 0.01}
        model = DeA2C("MlpPolicy", vec(Clock, reward=unit), n_steps=6, seed=0, device="cpu", **sgd, **own)
        model.policy.value_net.weight.data *= unit
        model.learn(48)
        for parameter in model.policy.value_net.parameters():
            parameter.data /= unit
        return weights(model.policy)

    th.testing.assert_close(trained(8.0), trained(1.0))


def test_sac_imitates_by_how_far_a_return_beat_the_value_without_entropy():
    learner = DeSAC("MlpPolicy", Noise(action_space=ACTION_SPACES["box1"]), device="cpu").exploiter
    for critic in learner.critic_target.q_networks:
        critic[-1].weight.data[:], critic[-1].bias.data[:] = 0, 1
    states, actions = np.zeros((2, 3), np.float32), np.float32([[0.5], [-1]])
    examples = Examples(states, actions, np.float32([3, 0]), np.array([0]), states[:1], np.float32([0.5]))
    log_probs = learner.network.log_probs(learner.inputs(states), th.tensor(actions))
    th.testing.assert_close(learner.imitation_loss(examples), -(3 + 0.5 - 1) * log_probs[0] / 2)


def test_an_n_step_return_bootstraps_under_the_mask_of_its_last_state():
    env = vec(Forbidding, action_space=spaces.Discrete(6))
    replay = DeDQN("MlpPolicy", env, use_masking=True, learning_starts=999, train_freq=9).learn(18).exploiter.replay
    states, masks = split_masks(replay.sample(100, 3, 0.9, np.random.default_rng(0)).last_observations)
    assert (masks == ((np.arange(6) + states.reshape(-1, 1)) % 2 == 0)).all()


def test_the_exploiters_priorities_do_not_choose_the_explorers_steps():
    model = DeDQN("MlpPolicy", vec(Noise), prioritized_replay=True, explorer_class="dqn", learning_starts=999).learn(40)
    model.exploiter.replay.priorities.set(np.arange(40), np.eye(40)[7])
    drawn = []
    for learner in (model.exploiter, model.explorer):
        learner._step = lambda sample, _: drawn.append(set(sample.rows))
        learner.train(1, 2000)
    assert drawn == [{7}, set(range(40))]


def test_the_automatic_weight_gives_nothing_for_a_constant_bonus():
    steps = {"n_steps": 4, "explorer_kwargs": {"n_steps": 4}}
    model = DeA2C("MlpPolicy", Clock(1, reward=2.0), intrinsic_reward=NextTime, **steps, **PLAIN).learn(4)
    assert model.explorer.latest.returns == pytest.approx(2)
