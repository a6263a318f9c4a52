"""The replay that two learners share: other buffers, demonstrations, and the explorer's bonus."""

import numpy as np
import pytest
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_derl import DeDQN, DeSAC
from sb3_derl.data import sampling
from sb3_derl.rewards import IntrinsicReward
from tests.helpers import ACTION_SPACES, PLAIN, Clock, NextTime, drawn_from, vec

KINDS = {DeDQN: {"explorer_class": "dqn"}, DeSAC: {}}
both = pytest.mark.parametrize("cls", KINDS)


def on_a_clock(cls, wrap=lambda env: env, n_envs=2, length=3, **kwargs):
    env = vec(
        Clock, n_envs, length=length, reward=1.0, action_space=ACTION_SPACES["box1" if cls is DeSAC else "discrete"]
    )
    settings = {"learning_starts": 999, "train_freq": 6, "gamma": 0.5, "buffer_size": 600, "seed": 0}
    return cls("MlpPolicy", wrap(env), **{**settings, **KINDS[cls], **PLAIN, **kwargs})


def learned_returns(model, learner):
    """For each time on the clock, the return that the learner is handed."""
    learner = model._main if learner is model.exploiter else model._method.explorer
    sample = learner.sample(200)
    times = model.replay_buffer.observations.reshape(-1, *model.replay_buffer.obs_shape)[sample.rows, -1]
    return dict(zip(times.tolist(), sample.returns.tolist(), strict=True))


@both
@pytest.mark.parametrize(
    "buffer", [{}, {"replay_buffer_class": NStepReplayBuffer, "replay_buffer_kwargs": {"n_steps": 2, "gamma": 0.5}}]
)
def test_only_the_explorer_gets_the_bonus_at_its_present_weight(cls, buffer):
    model = on_a_clock(cls, intrinsic_reward=NextTime, n_steps=2, explorer_kwargs={"n_steps": 2}, **buffer).learn(24)
    model.intrinsic_coef, model.extrinsic_coef = 10, 2
    assert set(model.replay_buffer.rewards[:12].ravel()) == {1}
    assert learned_returns(model, model.exploiter) == {0: 1.5, 1: 1.5, 2: 1}
    assert learned_returns(model, model.explorer) == {0: 3 + 20, 1: 3 + 35, 2: 2 + 30}


@both
def test_a_lasting_bonus_is_current_and_an_episodic_one_is_kept(cls):
    class Stuck(Clock):
        def step(self, action):
            observation, *rest = super().step(action)
            return observation.clip(max=1), *rest

    reward = {"intrinsic_reward": "product", "intrinsic_reward_kwargs": {"rewards": ["count", "episodic_count"]}}
    model = on_a_clock(
        cls,
        lambda env: vec(Stuck, action_space=env.action_space),
        explorer_kwargs={"n_steps": 1},
        intrinsic_coef=1,
        **reward,
    )
    for visits in (4, 8):
        model.learn(12 * 2, reset_num_timesteps=False)
        assert learned_returns(model, model.explorer) == {0: pytest.approx((2 * visits) ** -0.5), 1: 0}


@both
@pytest.mark.parametrize("wrap", [VecNormalize, lambda env: VecFrameStack(VecNormalize(env, clip_obs=1e9), 2)])
def test_under_vec_normalize_the_bonus_is_that_of_raw_observations(cls, wrap):
    coefs = {"intrinsic_coef": 1, "extrinsic_coef": 0}
    model = on_a_clock(cls, wrap, intrinsic_reward=NextTime, explorer_kwargs={"n_steps": 1}, **coefs).learn(24)
    assert set(learned_returns(model, model.explorer).values()) == {1, 2, 3}


def test_a_reward_that_cannot_recompute_keeps_its_bonus_with_one_warning():
    class Calls(IntrinsicReward):
        def compute(self, transitions):
            return transitions.next_observations[..., 0] + 10

    with pytest.warns(UserWarning, match="Calls has no recompute") as caught:
        model = on_a_clock(DeSAC, intrinsic_reward=Calls, intrinsic_coef=1, explorer_kwargs={"n_steps": 1})
        model.learn(12).learn(12)
    assert len(caught) == 1 and learned_returns(model, model.explorer) == {0: 12, 1: 13, 2: 14}


@both
@pytest.mark.parametrize("assigned", [False, True])
def test_demonstrations_count_and_no_return_runs_on_from_one_to_an_unrelated_step(cls, assigned):
    model = on_a_clock(cls, n_envs=1, length=50, n_steps=2, **({"prioritized_replay": True} if cls is DeDQN else {}))
    if assigned:
        model.replay_buffer = ReplayBuffer(100, model.observation_space, model.action_space)
    for first in (70, 80):
        for time in (first, first + 1, first + 5):
            model.replay_buffer.add(
                np.float32([[time]]), np.float32([[time + 1]]), np.zeros(1), np.float32([8]), np.zeros(1), [{}]
            )
        model.learn(6, reset_num_timesteps=False)
    steps = dict.fromkeys(range(12), 1.5) | {5: 1, 11: 1}
    assert learned_returns(model, model.exploiter) == {**steps, 70: 12, 71: 8, 75: 8, 80: 12, 81: 8, 85: 8}
    assert learned_returns(model, model.explorer).keys() == learned_returns(model, model.exploiter).keys()


def test_box_actions_are_stored_from_minus_1_to_1_as_the_environment_took_them():
    taken = []

    class Noting(Clock):
        def step(self, action):
            taken.append(action[0])
            return super().step(action)

    model = DeSAC("MlpPolicy", Noting(action_space=ACTION_SPACES["box1"]), train_freq=8).learn(16)
    np.testing.assert_allclose(2 * model.replay_buffer.actions[:16].ravel(), taken, atol=1e-6)


@both
def test_her_relabels_goals_and_its_buffer_saves(cls, tmp_path):
    def env():
        return BitFlippingEnv(8, continuous=cls is DeSAC, max_steps=8)

    her = {"replay_buffer_class": HerReplayBuffer, "replay_buffer_kwargs": {"goal_selection_strategy": "final"}}
    model = cls(
        "MultiInputPolicy", env(), buffer_size=500, learning_starts=0, train_freq=4, seed=0, **KINDS[cls], **her
    )
    sample = drawn_from(model.learn(100)._method.replay, 500, 5, 0.9, 0)
    reached = (sample.last_observations["achieved_goal"] == sample.last_observations["desired_goal"]).all(axis=1)
    assert isinstance(model.replay_buffer, HerReplayBuffer) and 0.08 < reached.mean() < 0.5
    assert sample.returns.tolist() == (reached - 1).tolist() and sample.last_discounts.max() == pytest.approx(0.9)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "replay")
    assert cls.load(tmp_path / "model").predict(model.observation_space.sample())
    loaded = cls.load(tmp_path / "model", env())
    loaded.load_replay_buffer(tmp_path / "replay")
    assert loaded.learn(20, reset_num_timesteps=False).replay_buffer.pos == 120


@both
def test_training_on_the_replay_alone(cls):
    model = on_a_clock(cls, n_envs=1)
    with pytest.raises(ValueError, match="empty"):
        model.train(1)
    model.replay_buffer.add(np.float32([[0]]), np.float32([[1]]), np.zeros(1), np.float32([1]), np.ones(1), [{}])
    model.train(gradient_steps=3, batch_size=4)
    assert model._n_updates == 3


@pytest.mark.parametrize("buffer_size", [600, 24])
def test_an_old_step_has_a_short_return(buffer_size, monkeypatch):
    """Two environments take 30 steps each, all greedy, and each pays 1. The smaller buffer has wrapped round."""
    monkeypatch.setattr(sampling, "RECENT_STEPS", 15)
    settings = {"exploiter_share": 1, "repeat_prob": 0, "exploiter_eps": 0, "gamma": 1, "buffer_size": buffer_size}
    model = on_a_clock(DeDQN, length=99, **settings).learn(60)
    returns = learned_returns(model, model.exploiter)
    assert [returns[time] for time in (20, 21, 22, 23)] == [3, 3, 8, 7]
