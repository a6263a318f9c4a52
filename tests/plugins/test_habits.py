"""What a script with a plugin sees, however it cuts up its run and wraps its environments."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper, VecNormalize

from sb3_derl import DeDQN, DePPO, ExplorationCallback, IntrinsicRewardCallback, VecIntrinsicReward
from sb3_derl.diagnostics.episode_table import rows_in
from tests.helpers import Clock, NextTime, Noise, vec, weights
from tests.plugins.test_plugins import host


class Sign(gym.Env):
    """The right action is the sign of the first input. One step may pay an odd reward."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (2,)), gym.spaces.Discrete(2)

    def __init__(self, odd=None):
        self.odd, self.steps = odd, 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.state, {}

    def step(self, action):
        self.steps += 1
        reward = self.odd if self.odd and self.steps == 5 else float(action == (self.state[0] > 0))
        return self.reset()[0], reward, self.steps % 10 == 0, False, {}


@pytest.mark.parametrize("odd", [-1e6, 1e9])
def test_stock_ppo_learns_through_one_odd_reward(odd):
    model = PPO("MlpPolicy", DummyVecEnv([lambda: Sign(odd), *[Sign] * 7]), 3e-3, 32, 256, 4, gamma=0.5, seed=100)
    model.learn(4_000, IntrinsicRewardCallback())
    states = np.random.default_rng(0).uniform(-1, 1, (500, 2))
    assert np.mean(model.predict(states, deterministic=True)[0] == (states[:, 0] > 0)) > 0.9


@pytest.mark.parametrize("cls", [A2C, DQN])
@pytest.mark.parametrize("reward", ["auto", "rnd"])
def test_short_calls_give_the_weights_of_a_long_one(cls, reward):
    def run(calls):
        model = host(cls, vec(Noise), **{"exploration_initial_eps": 0.05} if cls is DQN else {})
        for _ in range(calls):
            callback = IntrinsicRewardCallback(reward, {"update_every": 50}, 0.5)
            model.learn(240 // calls, callback, reset_num_timesteps=False)
        return weights(model.policy)

    assert run(10).equal(run(1))


@pytest.mark.parametrize("widths", [[2] * 8, [2, 3] * 4])
@pytest.mark.parametrize("reset", [True, False])
def test_the_reward_trains_on_every_step_with_a_new_environment_for_each_call(widths, reset):
    trained = []

    class Counting(NextTime):
        update_every = 24

        def update(self, transitions, returns=None):
            trained.append(transitions.rewards.size)

    model = host(A2C, vec(Clock, widths[0]))
    for width in widths:
        model.env, model.n_envs, model._last_obs = vec(Clock, width), width, None
        model.rollout_buffer.n_envs = width
        model.learn(1, IntrinsicRewardCallback(Counting), reset_num_timesteps=reset)
    assert sum(trained) == 6 * sum(widths if len(set(widths)) == 1 else widths[:-1])


@pytest.mark.parametrize("reset", [True, False])
def test_the_bonus_does_not_fade_within_the_pieces_of_a_run(reset):
    model, callback, shares = host(A2C, vec(Clock)), IntrinsicRewardCallback(NextTime), []
    for steps in (120, 120, 120, 480):
        model.learn(steps, callback, reset_num_timesteps=reset)
        shares.append(callback._shaper.intrinsic_coef / callback._shaper._scale.weight())
    assert shares == pytest.approx([0.02, 1, 1, 0.02])


@pytest.mark.parametrize("has_bonus", [False, True])
def test_the_record_has_whole_episodes_that_span_calls_and_none_that_span_a_reset(has_bonus):
    model = host(A2C, vec(Clock, length=20, reward=1.0))
    for call in range(12):
        callbacks = [ExplorationCallback(), *[IntrinsicRewardCallback()] * has_bonus]
        model.learn(1, callbacks, reset_num_timesteps=call == 2)
    assert rows_in(model.exploration_state.state_dict()["episodes"])["return"].tolist() == [20] * 6


@pytest.mark.parametrize("inner", [lambda env: env, VecNormalize])
@pytest.mark.parametrize("outer", [lambda env: env, VecNormalize])
def test_without_a_monitor_evaluation_and_the_curve_have_the_tasks_return(inner, outer):
    env = outer(VecIntrinsicReward(inner(vec(Clock, reward=-1.0)), NextTime, intrinsic_coef=5))
    model = host(A2C, env).learn(24)
    assert {(episode["r"], episode["l"]) for episode in model.ep_info_buffer} == {(-3, 3)}
    env.step(np.zeros(2, int))
    assert evaluate_policy(model, env, 4) == (-3, 0)


def test_a_monitors_own_report_is_kept():
    env = make_vec_env(
        Clock, 1, env_kwargs={"reward": 4.0}, wrapper_class=gym.wrappers.ClipReward, wrapper_kwargs={"max_reward": 1}
    )
    assert evaluate_policy(host(A2C, env), VecIntrinsicReward(env, NextTime), 2) == (12, 0)


class Forgetful(VecEnvWrapper):
    """Changes the observations, and leaves `terminal_observation` as it was."""

    def __init__(self, venv, change, space):
        super().__init__(venv, space)
        self.change = change

    def reset(self):
        return self.change(self.venv.reset())

    def step_wait(self):
        observations, *rest = self.venv.step_wait()
        return self.change(observations), *rest


WIDE = gym.spaces.Box(-9, 9, (6,))
CHANGES = {
    "wider": (lambda rows: np.tile(rows, 2), WIDE),
    "shifted": (lambda rows: rows + 5, gym.spaces.Box(-9, 9, (3,))),
    "named": (lambda rows: {"twice": np.tile(rows, 2)}, gym.spaces.Dict(twice=WIDE)),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind", ["DePPO", "DeDQN", "callback", "wrapper"])
def test_a_wrapper_that_forgets_the_last_observation_is_named_and_trained_through(change, kind):
    env = Forgetful(vec(Noise), *CHANGES[change])
    env.set_attr("episodes", 1)  # so that the first episode ends without a time limit, which stock SB3 fails on
    policy = "MultiInputPolicy" if change == "named" else "MlpPolicy"
    with pytest.warns(UserWarning, match="wrapper changes the observations, but not"):
        if kind in ("callback", "wrapper"):
            model = A2C(policy, VecIntrinsicReward(env) if kind == "wrapper" else env, n_steps=8)
            model.learn(16, IntrinsicRewardCallback() if kind == "callback" else None)
        else:
            model = DePPO(policy, env, n_steps=16) if kind == "DePPO" else DeDQN(policy, env, learning_starts=8)
            model.learn(64)
    assert model._n_updates
