"""Goals are relabelled by default, with the rewards and the endings that the new goals would have had."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecNormalize

from sb3_derl import DeDQN, DeSAC
from sb3_derl_envs import RescaleRewards
from tests.helpers import drawn_from


class Line(gym.Env):
    """Walks from 100 * episode, one a step. Its goals, by turns: 4 ahead; out of reach; out of reach with a fall."""

    observation_space = spaces.Dict({key: spaces.Box(0, 1e6, (1,)) for key in ("achieved_goal", "desired_goal")})
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, ends_at_the_goal=True):
        self.ends_at_the_goal, self.episode = ends_at_the_goal, -1

    def show(self):
        return {"achieved_goal": np.float32([self.place]), "desired_goal": np.float32([self.goal])}

    def reset(self, seed=None, options=None):
        self.episode += 1
        self.place = 100 * self.episode
        self.goal = self.place + (50 if self.episode % 3 else 4)
        return self.show(), {}

    def step(self, action):
        self.place += 1
        is_over, has_fallen = self.place % 100 == 6, self.place % 300 == 206
        reward = float(self.place == self.goal)
        return self.show(), reward, has_fallen or bool(reward and self.ends_at_the_goal), is_over, {}

    def compute_reward(self, achieved, desired, infos):
        return (achieved == desired).all(axis=-1).astype(float)


def collected(env, steps=96, **kwargs):
    return DeSAC("MultiInputPolicy", env, learning_starts=999, intrinsic_reward=None, seed=0, **kwargs).learn(steps)


def drawn(model):
    sample = drawn_from(model._main.replay, 3000, n_steps=1, gamma=0.5)
    places, goals = (sample.last_observations[key].ravel() for key in ("achieved_goal", "desired_goal"))
    return sample, places, goals


@pytest.mark.parametrize("ends_at_the_goal", [True, False])
@pytest.mark.parametrize("buffer_size", [1000, 30])
def test_a_new_goal_is_a_later_place_of_the_episode_and_is_paid_as_the_task_would(ends_at_the_goal, buffer_size):
    model = collected(make_vec_env(lambda: Line(ends_at_the_goal), 2), buffer_size=buffer_size)
    sample, places, goals = drawn(model)
    assert (goals == sample.observations["desired_goal"].ravel()).all() and (goals // 100 == places // 100).all()
    is_unreachable = places % 300 > 100
    is_new = goals[is_unreachable] % 100 != 50
    assert 0.75 < is_new.mean() < 0.85 and set((goals - places)[is_unreachable][is_new]) == {0, 1, 2, 3, 4, 5}
    assert (sample.returns == (places == goals)).all()
    has_ended = (places % 300 == 206) | ((places == goals) & ends_at_the_goal)
    assert (sample.last_discounts == np.where(has_ended, 0, 0.5)).all()
    assert set(model.replay_buffer.observations["desired_goal"][:10].ravel() % 100) == {4, 50}  # as they were


def test_a_relabelled_return_has_one_step_and_the_explorer_draws_true_goals():
    model = collected(Line())
    sample = model._main.sample(500)
    lengths = (sample.last_observations["achieved_goal"] - sample.observations["achieved_goal"]).ravel()
    is_true = np.isin(sample.observations["desired_goal"].ravel() % 100, [4, 50])
    assert set(lengths[~is_true]) == {1} and lengths[is_true].max() == 5
    assert set(model._method.explorer.sample(500).observations["desired_goal"].ravel() % 100) == {4, 50}


def test_rewards_are_computed_from_raw_goals_and_a_loaded_replay_is_relabelled_too(tmp_path):
    env = VecNormalize(make_vec_env(Line), norm_reward=False)
    collected(env).save_replay_buffer(tmp_path / "replay")
    model = DeSAC("MultiInputPolicy", env)
    model.load_replay_buffer(tmp_path / "replay")
    sample = drawn_from(model._main.replay, 500, n_steps=1, gamma=0.5)
    raw = env.unnormalize_obs(sample.last_observations)
    is_reached = (np.abs(raw["achieved_goal"] - raw["desired_goal"]) < 0.5).ravel()
    assert (sample.returns == is_reached).all() and is_reached.mean() > 0.25
    assert not sample.last_discounts[is_reached].any()


class NeedsInfos(Line):
    def compute_reward(self, achieved, desired, infos):
        return [info["cost"] for info in infos]


@pytest.mark.parametrize(
    ("env", "cause"), [(RescaleRewards(Line(), 10), "gives 1 for a step that paid 10"), (NeedsInfos(), "KeyError")]
)
def test_nothing_is_relabelled_if_compute_reward_does_not_give_the_rewards(env, cause):
    with pytest.warns(UserWarning, match=f"not relabelled.*{cause}"):
        model = collected(env, 200)
    assert set(drawn(model)[2] % 100) == {4, 50}


def test_a_class_of_buffer_switches_it_off():
    assert set(drawn(collected(Line(), replay_buffer_class=DictReplayBuffer))[2] % 100) == {4, 50}


def test_relabelled_goals_are_not_clipped_where_the_tasks_own_never_vary():
    class Fixed(Line):
        def reset(self, seed=None, options=None):
            self.place, self.goal = 0, 50 + self.np_random.random() / 100
            return self.show(), {}

    scaling = collected(Fixed(), 400)._main.network.input_scaling
    assert scaling.clipped({"achieved_goal": np.ones((1, 1)), "desired_goal": np.ones((1, 1))})["desired_goal"] == 1


def test_dedqn_flips_bits_with_no_arguments():
    model = DeDQN("MultiInputPolicy", make_vec_env(lambda: BitFlippingEnv(10), 1, seed=0), seed=100).learn(6000)
    assert evaluate_policy(model, Monitor(BitFlippingEnv(10)), 30)[0] > -5  # the best is -4, and a failure costs 10
