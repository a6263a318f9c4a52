"""Small parts of the updates that no comparison with a stock algorithm reaches."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_derl import DeA2C, DeDQN, DePPO, DeSAC
from sb3_derl.common.masks import split_masks
from sb3_derl.data.rollout import Sequences
from tests.algorithms.test_habits import Forbidding
from tests.helpers import ACTION_SPACES, PLAIN, Clock, NextTime, Noise, drawn_from, vec, weights


@pytest.mark.parametrize("cls", [DeA2C, DePPO, DeDQN])
def test_with_normalised_values_the_size_of_the_rewards_changes_no_update(cls):
    def trained(unit):
        own = {**PLAIN, "exploiter_share": 1, "imitation_coef": 1, "normalize_values": True, "n_steps": 6}
        own |= {"learning_starts": 0, "train_freq": 3} if cls is DeDQN else {}
        model = cls("MlpPolicy", vec(Clock, reward=unit), seed=0, device="cpu", **own).learn(48)
        for head in model._main.network.popart.heads:
            for parameter in head.parameters():
                parameter.data /= unit
        return weights(model.policy)

    for unit in (2**10, 2**-10):
        th.testing.assert_close(trained(unit), trained(1.0))


def test_sac_imitates_by_how_far_a_return_beat_the_value_without_entropy():
    learner = DeSAC("MlpPolicy", Noise(action_space=ACTION_SPACES["box1"]), device="cpu")._main
    for critic in learner.policy.critic_target.q_networks:
        critic[-1].weight.data[:], critic[-1].bias.data[:] = 0, 1
    states, actions = Sequences(np.zeros((2, 3), np.float32)), np.float32([[0.5], [-1]])
    assert learner.state_values(states).tolist() == [1, 1]
    log_probs = learner.network.log_probs(learner.network.inputs(states), th.tensor(actions))
    loss = learner.imitation_loss(states, actions, np.float32([3.5, 0]), np.float32([2.5, -1]))
    th.testing.assert_close(loss, -2.5 * log_probs[0] / 2)


def test_an_n_step_return_bootstraps_under_the_mask_of_its_last_state():
    env = vec(Forbidding, action_space=spaces.Discrete(6))
    replay = DeDQN("MlpPolicy", env, use_masking=True, learning_starts=999, train_freq=9).learn(18)._method.replay
    states, masks = split_masks(drawn_from(replay, 100, 3, 0.9).last_observations)
    assert (masks == ((np.arange(6) + states.reshape(-1, 1)) % 2 == 0)).all()


def test_the_exploiters_priorities_do_not_choose_the_explorers_steps():
    model = DeDQN("MlpPolicy", vec(Noise), prioritized_replay=True, explorer_class="dqn", learning_starts=999).learn(40)
    model._method.replay.current_notes().priorities.set(np.arange(40), np.eye(40)[7])
    assert [set(learner.sample(2000).rows) for learner in (model._main, model._method.explorer)] == [
        {7},
        set(range(40)),
    ]


@pytest.mark.parametrize(("extrinsic_coef", "share", "expected"), [(1, 0.5, 2), ("auto", 0.5, 0), ("auto", 0, 2)])
def test_the_automatic_weight_gives_nothing_for_a_constant_bonus(extrinsic_coef, share, expected):
    own = {**PLAIN, "n_steps": 4, "explorer_kwargs": {"n_steps": 4}, "extrinsic_coef": extrinsic_coef}
    model = DeA2C("MlpPolicy", Clock(1, reward=2.0), intrinsic_reward=NextTime, **own | {"exploiter_share": share})
    for learner in (model.explorer, model.exploiter):
        learner.policy.action_net.weight.data[:] = 0  # so that no step needs a correction
    model.learn(40)
    assert model._method.explorer.latest.returns == pytest.approx(expected, abs=1e-6)
