"""What users do to an off-policy algorithm and its buffer."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN, SAC, HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper, VecNormalize

from sb3_derl import DeDQN, DeSAC, IntrinsicRewardCallback
from sb3_derl.common.masks import split_masks
from sb3_derl.rewards import make_reward
from tests.algorithms.test_habits import Forbidding, Hooks
from tests.algorithms.test_replay import KINDS, both, learned_returns, on_a_clock
from tests.helpers import ACTION_SPACES, PLAIN, REWARDS, Clock, NextTime, Noise, walk, weights


class WithDemonstrations(ReplayBuffer):
    """Half of each batch is an expert's step from 70 to 71, which pays 8."""

    def sample(self, batch_size, env=None):
        expert = ReplayBuffer(1, self.observation_space, self.action_space, self.device)
        action = np.array([2 if isinstance(self.action_space, spaces.Discrete) else 0.5])
        expert.add(np.float32([[70]]), np.float32([[71]]), action, np.float32([8]), np.ones(1), [{}])
        halves = super().sample(batch_size // 2, env), expert.sample(batch_size // 2, env)
        return type(halves[0])(*(a if a is None else th.cat([a, b]) for a, b in zip(*halves, strict=True)))


@both
def test_a_learner_learns_from_whatever_sample_returns(cls):
    coefs = {"intrinsic_reward": NextTime, "intrinsic_coef": 10, "learning_starts": 0}
    model = on_a_clock(cls, replay_buffer_class=WithDemonstrations, **coefs).learn(24)
    for learner, paid in [(model._main, 8), (model._method.explorer, 8 + 710)]:
        sample = learner.sample(10)
        assert (sample.observations[5:] == 70).all() and (sample.actions[5:] == (2 if cls is DeDQN else 0.5)).all()
        assert (sample.returns[5:] == paid).all() and not sample.last_discounts[5:].any()
    assert model._n_updates


def test_a_fresh_bonus_is_that_of_whatever_sample_returns():
    model = DQN("MlpPolicy", Clock(), replay_buffer_class=WithDemonstrations, buffer_size=50, learning_starts=99)
    batch = model.learn(8, IntrinsicRewardCallback(NextTime, None, 1, fresh_bonus=True)).replay_buffer.sample(10)
    assert (
        batch.rewards.equal(batch.next_observations + 8 * (batch.observations == 70)) and (batch.actions[5:] == 2).all()
    )


def test_a_fresh_bonus_is_refused_where_it_would_be_paid_twice_or_not_at_all():
    from rl_zoo3.callbacks import ParallelTrainCallback

    def fresh():
        return IntrinsicRewardCallback(NextTime, None, 1, fresh_bonus=True)

    model = DQN("MlpPolicy", Clock(), buffer_size=50).learn(8, IntrinsicRewardCallback(NextTime, None, 1))
    with pytest.raises(ValueError, match="holds bonuses already"):
        model.learn(8, fresh())
    model.replay_buffer.reset()
    assert model.learn(8, fresh()).replay_buffer.rewards[:8].sum() == 0
    with pytest.raises(ValueError, match="ParallelTrainCallback"):
        SAC("MlpPolicy", "Pendulum-v1", buffer_size=50).learn(8, [fresh(), ParallelTrainCallback()])


class Passing(VecEnvWrapper):
    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        return self.venv.step_wait()


def test_her_judges_raw_goals_under_any_wrapper_and_novelty_ignores_the_goal_that_was_set():
    goals = set()

    class Noting(BitFlippingEnv):
        def compute_reward(self, achieved_goal, desired_goal, info):
            goals.update(np.ravel([achieved_goal, desired_goal]).tolist())
            return super().compute_reward(achieved_goal, desired_goal, info)

    def env():
        bits = Noting(4, continuous=True)
        bits.observation_space = spaces.Dict(dict.fromkeys(bits.observation_space.spaces, spaces.Box(0, 1, (4,))))
        return bits

    wrapped = Passing(VecNormalize(DummyVecEnv([env])))
    model = DeSAC("MultiInputPolicy", wrapped, replay_buffer_class=HerReplayBuffer, learning_starts=9).learn(40)
    assert model._n_updates and goals == {0, 1}
    assert set(model.reward_module.observation_space) == {"achieved_goal", "observation"}


def test_her_says_why_it_does_not_learn_before_an_episode_ends():
    env = BitFlippingEnv(30, continuous=True, max_steps=999)
    with pytest.warns(UserWarning, match="none has ended") as caught:
        DeSAC("MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, learning_starts=0).learn(40)
    assert len(caught) == 1


@both
@pytest.mark.parametrize("count", [6, 9])
def test_a_buffer_that_is_reset_and_filled_further_has_its_own_ends(cls, count):
    model = on_a_clock(cls, n_envs=1, length=50, n_steps=2).learn(6)
    model.replay_buffer.reset()
    for time in range(60, 60 + count):  # the odd ones end an episode, and the last has no successor yet
        step = np.float32([[time]]), np.float32([[time + 1 + 20 * (time == 62)]]), np.zeros(1), np.float32([8])
        model.replay_buffer.add(*step, np.array([time % 2]), [{}])
    expected = {time: 8 if time % 2 or time in (62, 68) else 12 for time in range(60, 60 + count)}
    assert learned_returns(model, model.exploiter) == expected


@both
def test_a_buffer_follows_the_models_device(cls, device):
    model = on_a_clock(cls, n_envs=1, device=device).learn(6)
    assert model.replay_buffer.sample(2).rewards.device.type == device
    moved = model.replay_buffer
    moved.device = th.device("cuda:7")  # as a file from another machine has it
    model.replay_buffer = moved
    assert model.replay_buffer.sample(2).rewards.device.type == device


@pytest.mark.parametrize(("cls", "kind"), [(DeSAC, "sac"), (DeSAC, "ppo"), (DeDQN, "dqn"), (DeDQN, "a2c")])
def test_with_training_by_episodes_nothing_trains_in_the_middle_of_one(cls, kind):
    own = {"n_steps": 2} if kind in ("ppo", "a2c") else {"train_freq": 2}
    settings = {"train_freq": (1, "episode"), "learning_starts": 0, "explorer_class": kind, "explorer_kwargs": own}
    model, seen = on_a_clock(cls, n_envs=1, length=9, **settings), []
    model.learn(27, Hooks(lambda _: seen.append((model._n_updates, model.explorer._n_updates))))
    assert [len(set(seen[first : first + 9])) for first in (0, 9, 18)] == [1, 1, 1] and all(seen[-1])


class Noting(Clock):
    """Keeps each action, beside a number from NumPy's global generator."""

    def __init__(self):
        super().__init__(action_space=spaces.Box(-1, 1, (1,), np.float32))
        self.seen = []

    def step(self, action):
        self.seen.append((action[0], np.random.normal()))
        return super().step(action)


def with_noise(env):
    noise = NormalActionNoise(np.zeros(1), np.full(1, 0.2))
    model = DeSAC("MlpPolicy", env, action_noise=noise, learning_starts=999, seed=0, **PLAIN)
    actor = model.explorer.actor
    actor.mu.weight.data[:] = actor.mu.bias.data[:] = actor.log_std.weight.data[:] = 0
    actor.log_std.bias.data[:] = -20
    return model


def test_action_noise_is_independent_of_the_environments_global_random_numbers():
    with_noise(env := Noting()).learn(400)
    actions, numbers = np.array(env.seen).T
    assert actions.std() == pytest.approx(0.2, abs=0.03)
    assert all(abs(np.corrcoef(actions, np.roll(numbers, lag))[0, 1]) < 0.2 for lag in range(-3, 4))


def test_a_callback_may_anneal_the_action_noise():
    def anneal(own):
        own.model.action_noise._sigma = np.zeros(1)

    with_noise(env := Noting()).learn(16, Hooks(anneal))
    assert np.abs(env.seen[0][0]) > 1e-3 > np.abs(np.array(env.seen)[1:, 0]).max()


def test_an_interval_alone_copies_the_target_network_as_dqn_does():
    model = DeDQN("MlpPolicy", Noise(), target_update_interval=600)
    model.q_net_target.q_net[0].weight.data += 1
    model.learning_starts = 999
    assert weights(model.learn(600).q_net_target).equal(weights(model.q_net))
    assert DeDQN("MlpPolicy", Noise(), target_update_interval=600, tau=0.5).tau == 0.5


def test_desac_names_bounds_that_stand_for_infinity():
    largest = np.finfo(np.float32).max
    with pytest.raises(ValueError, match=r"bounds.*3\.4"):
        DeSAC("MlpPolicy", Noise(action_space=spaces.Box(-largest, largest, (1,))))


def test_a_replay_of_other_actions_is_refused(tmp_path):
    soft, hard = (on_a_clock(cls).learn(12) for cls in (DeSAC, DeDQN))
    for source, target in [(soft, hard), (hard, soft)]:
        source.save_replay_buffer(tmp_path / "replay")
        with pytest.raises(ValueError, match="actions of another space"):
            target.load_replay_buffer(tmp_path / "replay")
        with pytest.raises(ValueError, match="actions of another space"):
            target.replay_buffer = source.replay_buffer
        assert target.replay_buffer.size() == 6


class Own(ReplayBuffer):
    def sample(self, batch_size, env=None):
        return super().sample(batch_size, env)


@pytest.mark.parametrize("buffer", [None, Own, type("Same", (ReplayBuffer,), {})])
def test_no_illegal_actions_value_enters_a_target_at_a_time_limit(buffer):
    env = gym.wrappers.TimeLimit(Forbidding(spaces.Discrete(6)), 3)
    model = DeDQN("MlpPolicy", env, use_masking=True, learning_starts=999, replay_buffer_class=buffer, **KINDS[DeDQN])
    sample = model.learn(60)._main.sample(500)
    states, masks = split_masks(sample.last_observations)
    legal = (np.arange(6) + states.reshape(-1, 1)) % 2 == 0
    counts = sample.last_discounts > 0
    assert counts.mean() > 0.5 and (masks == legal)[counts].all() and not sample.weights[~counts].any()


@pytest.mark.parametrize("name", sorted({*REWARDS} - {"hash_count", "episodic_count", "ride", "curiosity_bottleneck"}))
def test_after_a_walk_along_a_line_the_states_beyond_it_score_most(name):
    reward = make_reward(name, spaces.Box(-1e3, 1e3, (1,), np.float32), ACTION_SPACES["discrete"], 1, seed=0)

    def steps(states, dones=()):
        return walk(np.float32(states)[:, None], dones)

    for first in [*range(0, 200, 10)] * 10:
        part = steps(np.arange(first, first + 11), [9] * (first == 190))
        reward.compute(part)
        reward.update(part)
    reward.compute(steps(np.arange(201)))
    visited, near, far = (reward.compute(steps([state - 1, state])).item() for state in (100, 300, 500))
    assert min(near, far) > visited
