"""Acting, replay, and episodes."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from torch import nn

from sb3_derl import DeA2C, DeDQN
from sb3_derl.data.episodes import EpisodeLog
from sb3_derl.data.priorities import SumTree
from sb3_derl.data.transitions import take_steps
from sb3_derl.saving.replay_file import replay_state
from tests.helpers import (
    ACTION_SPACES,
    OBSERVATION_SPACES,
    PLAIN,
    Clock,
    Noise,
    drawn_from,
    random_transitions,
    samples,
    vec,
    walk,
)

STATES, ACTIONS = spaces.Discrete(2000), spaces.Discrete(2)


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh])
@pytest.mark.parametrize("observations", ["discrete", "float64", "multi_binary"])
@pytest.mark.parametrize("actions", ["discrete", "box2x3"])
def test_the_numpy_shortcut_equals_the_policy_also_after_training(activation, observations, actions):
    env = vec(Noise, observation_space=OBSERVATION_SPACES[observations], action_space=ACTION_SPACES[actions])
    model = DeA2C("MlpPolicy", env, 0.01, policy_kwargs={"activation_fn": activation}, seed=0, device="cpu").learn(200)
    actor, states = model._main.network, samples(env.observation_space, (1,), 0).repeat(4000, axis=0)
    assert actor.takes_the_shortcut
    actor.prepare()
    drawn, log_probs, _ = actor.act(states, model._random)
    distribution = model.policy.get_distribution(th.tensor(states))
    np.testing.assert_allclose(log_probs, distribution.log_prob(th.tensor(drawn)).detach(), atol=1e-4)
    if actions == "discrete":
        np.testing.assert_allclose(
            np.bincount(drawn, minlength=3) / 4000, distribution.distribution.probs[0].detach(), atol=0.03
        )
    else:
        np.testing.assert_allclose(drawn.std(axis=0), distribution.distribution.stddev[0].detach(), rtol=0.05)


def test_the_shortcut_is_greedy_for_a_q_network():
    model = DeDQN("MlpPolicy", vec(Noise), seed=0, device="cpu").learn(300)
    states = samples(model.observation_space, (50,), 0)
    model._main.network.prepare()
    model._main.network.epsilon = 0
    assert (model._main.network.act(states, model._random)[0] == model.predict(states)[0]).all()


@pytest.mark.parametrize("options", [{"exploiter_share": 0.25}, {"repeat_prob": 0.2}])
def test_behaviour_probabilities_are_those_of_whoever_acted(options):
    model = DeA2C(
        "MlpPolicy",
        vec(Clock, 1, length=10),
        0.0,
        4000,
        explorer_kwargs={"learning_rate": 0.0, "n_steps": 4000},
        seed=0,
        **{**PLAIN, **options},
    )
    for learner, logits in [(model.explorer, [0.0, 0, 0]), (model.exploiter, [np.log(8), 0, 0])]:
        learner.policy.action_net.weight.data[:], learner.policy.action_net.bias.data[:] = 0, th.tensor(logits)
    rollout = model.learn(4000)._method.latest
    probabilities, actions = np.exp(rollout.log_probs).reshape(400, 10), rollout.steps.actions.reshape(400, 10)
    others = ~np.isclose(probabilities, 1 / 3)
    if "exploiter_share" in options:
        assert set(others.sum(axis=1)) == {0, 10} and others.mean() == pytest.approx(0.25, abs=0.06)
        assert probabilities[others] == pytest.approx(np.where(actions[others] == 0, 0.8, 0.1), rel=1e-4)
    else:
        both = others[:, 1:] & others[:, :-1]
        assert (probabilities[others] == 1).all() and (actions[:, 1:] == actions[:, :-1])[both].mean() > 0.95
        assert others[:, 0].mean() == pytest.approx(0.1, abs=0.04)  # a repeat ends with its episode


def test_n_step_samples_equal_a_naive_loop_also_after_wrapping_round():
    steps = random_transitions(STATES, ACTIONS, (50, 3))
    steps.observations[:] = np.arange(150).reshape(50, 3)
    replay = DeDQN(
        "MlpPolicy", vec(Noise, 3, observation_space=STATES, action_space=ACTIONS), buffer_size=60
    )._method.replay
    for start in range(0, 50, 7):
        replay.add(take_steps(steps, slice(start, start + 7)), [])
    sample = drawn_from(replay, 600, 4, 0.5)
    assert set(sample.observations.ravel()) == set(range(90, 150))
    for row, state in enumerate(sample.observations.ravel()):
        (first, env), total = divmod(state, 3), 0
        for step in range(first, min(first + 4, 50)):
            total += 0.5 ** (step - first) * steps.rewards[step, env]
            if steps.dones[step, env]:
                break
        assert sample.returns[row] == pytest.approx(total, abs=1e-5)
        assert sample.last_observations[row] == steps.next_observations[step, env]
        assert sample.last_discounts[row] == 0.5 ** (step - first + 1) * ~steps.terminated[step, env]
        assert sample.actions[row] == steps.actions[first, env]


def test_the_sum_tree_draws_in_proportion():
    tree = SumTree(5)
    tree.set(np.arange(5), [1, 0, 3, 4, 2])
    assert np.bincount(tree.draw(1000, np.random.default_rng(0))).tolist() == [100, 0, 300, 400, 200]


def test_no_return_runs_across_a_reset():
    model = DeDQN("MlpPolicy", Clock(50), train_freq=4, **PLAIN).learn(4).learn(4)
    assert replay_state(model._method.replay)["truncated"][:, 0].tolist() == [False] * 3 + [True] + [False] * 4


def test_replay_is_raw_under_vec_normalize_unless_frames_are_stacked_after_it():
    model = DeDQN("MlpPolicy", VecNormalize(vec(Clock, reward=2.0), clip_obs=0.5), learning_starts=0).learn(20)
    assert model.replay_buffer.next_observations[:3, 0, 0].tolist() == [1, 2, 3]
    assert (model.replay_buffer.rewards[:10] == 2).all()
    assert model._method.storage.normalize_obs(np.float32([[99]])) == 0.5
    stacked = DeDQN("MlpPolicy", VecFrameStack(VecNormalize(vec(Clock), clip_obs=0.5), 2), learning_starts=0).learn(20)
    assert stacked.replay_buffer.next_observations[2, 0].tolist() == [0.5, 0.5]


def episodes(steps, piece=2):
    log = EpisodeLog(1)
    pieces = [take_steps(steps, slice(start, start + piece)) for start in range(0, len(steps.rewards), piece)]
    return [episode for part in pieces for episode in log.add(part, part)]


def test_episodes_are_put_together_and_long_ones_keep_their_end():
    short, long = episodes(walk(range(1505), dones=[2, 1503]), piece=7)
    assert short.observations.tolist() == [0, 1, 2] and short.is_whole
    assert long.observations.tolist() == list(range(504, 1504)) and not long.is_whole
