"""Vector environments with the habits of EnvPool, Isaac Lab and SuperSuit, under every host."""

import warnings

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import A2C, DQN
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecMonitor, VecNormalize

from sb3_derl import DeA2C, DeDQN, DualValuePPO, IntrinsicRewardCallback, VecIntrinsicReward
from sb3_derl.common.overrides import assigned_methods
from tests.helpers import PLAIN, Clock, NextTime, vec

HOSTS = {
    "DeA2C": lambda env, reward: DeA2C("MlpPolicy", env, n_steps=6, intrinsic_reward=reward).learn(12),
    "DeDQN": lambda env, reward: DeDQN("MlpPolicy", env, train_freq=6, intrinsic_reward=reward).learn(12),
    "DualValuePPO": lambda env, reward: DualValuePPO("MlpPolicy", env, n_steps=6, intrinsic_reward=reward).learn(12),
    "callback": lambda env, reward: A2C("MlpPolicy", env, n_steps=6).learn(12, IntrinsicRewardCallback(reward)),
    "off-policy": lambda env, reward: DQN("MlpPolicy", env, buffer_size=9, train_freq=6).learn(
        12, IntrinsicRewardCallback(reward)
    ),
    "wrapper": lambda env, reward: A2C("MlpPolicy", VecIntrinsicReward(env, reward), n_steps=6).learn(12),
}
every_host = pytest.mark.parametrize("host", HOSTS)
normalized_or_not = pytest.mark.parametrize("wrap", [VecMonitor, VecNormalize, lambda env: env])


class Simulator:
    __slots__ = ()  # so that patching it would fail


class Foreign(VecEnv):
    """Clocks that write into the same arrays at every step, and pay whole numbers."""

    def __init__(self, terminal):
        self.terminal, self.times, self.rewards = terminal, np.zeros((2, 1), np.float32), np.ones(2, int)
        super().__init__(2, Clock.observation_space, spaces.Discrete(3))

    unwrapped = Simulator()

    def reset(self):
        self.times[:] = 0
        return self.times

    def step_wait(self):
        self.times += 1
        dones, infos = self.times[:, 0] == 3, [{"episode": None}, {"episode": None}]
        for env in dones.nonzero()[0]:
            if self.terminal != "none":
                infos[env]["terminal_observation"] = (
                    self.times[env].copy() if self.terminal == "copy" else self.times[env]
                )
            self.times[env] = 0
        return self.times, self.rewards, dones, infos

    def get_attr(self, name, indices=None):
        if name != "render_mode":
            raise NotImplementedError
        return [None, None]

    step_async = close = set_attr = env_method = env_is_wrapped = lambda *_: [False]


class Reusing(Clock):
    def __init__(self):
        super().__init__()
        self.array = np.zeros(1, np.float32)

    def reset(self, seed=None, options=None):
        self.array[:] = super().reset()[0]
        return self.array, {}

    def step(self, action):
        self.array[:], *rest = super().step(action)
        return self.array, *rest


def steps_seen(host, env):
    seen = []

    class Noting(NextTime):
        def compute(self, transitions):
            seen.extend(zip(transitions.observations[:, 0, 0], transitions.next_observations[:, 0, 0], strict=True))
            return super().compute(transitions)

    with warnings.catch_warnings(record=True, action="always") as caught:
        HOSTS[host](env, Noting)
    return seen, sum("terminal_observation" in str(warning.message) for warning in caught)


@every_host
@normalized_or_not
def test_reused_arrays_give_the_steps_of_fresh_ones(host, wrap):
    assert steps_seen(host, wrap(Foreign("copy"))) == ([(0, 1), (1, 2), (2, 3)] * 2, 0)


@every_host
@normalized_or_not
def test_a_last_observation_that_the_reset_overwrites_is_kept_or_named(host, wrap):
    """Beneath a wrapper or a stock algorithm, SB3 loses it before we can see it."""
    env = wrap(vec(Reusing))
    seen, n_warnings = steps_seen(host, env)
    if type(env) is DummyVecEnv and host in ("DeA2C", "DeDQN", "DualValuePPO"):
        assert (seen, n_warnings) == ([(0, 1), (1, 2), (2, 3)] * 2, 0)
    else:
        assert (seen[3:], n_warnings) == ([(0, 1), (1, 2), (2, 2)], 1)


@every_host
@normalized_or_not
def test_nothing_is_patched_onto_the_environment(host, wrap):
    env = wrap(vec(Clock))
    steps_seen(host, env)
    assert not assigned_methods(env) and not assigned_methods(env.unwrapped)


@every_host
@normalized_or_not
@pytest.mark.parametrize("terminal", ["none", "view"])
def test_without_a_last_observation_there_is_one_warning_and_no_step_across_the_reset(host, wrap, terminal):
    assert steps_seen(host, wrap(Foreign(terminal))) == ([(0, 1), (1, 2), (2, 2)] * 2, 1)


@pytest.mark.filterwarnings("ignore:The VecEnv ended")
def test_such_a_step_gets_no_bonus_and_the_environments_rewards_stay_its_own():
    env = Foreign("none")
    stock = A2C("MlpPolicy", env, n_steps=3).learn(6, IntrinsicRewardCallback(NextTime, None, 0.5))
    assert stock.rollout_buffer.rewards[:, 0].tolist() == [1.5, 2, 1] and env.rewards.tolist() == [1, 1]
    ours = DeA2C("MlpPolicy", env, n_steps=3, intrinsic_reward=NextTime, intrinsic_coef=0.5, **PLAIN).learn(6)
    assert ours._method.explorer._parts[0].steps.rewards[:, 0].tolist() == [1.5, 2, 1]


@every_host
def test_supersuit_itself(host):
    supersuit = pytest.importorskip("supersuit")
    from pettingzoo import ParallelEnv

    class Pair(ParallelEnv):
        metadata, possible_agents, render_mode = {"name": "pair"}, ["a", "b"], None

        def observation_space(self, agent):
            return Clock.observation_space

        def action_space(self, agent):
            return spaces.Discrete(3)

        def each(self, value):
            return dict.fromkeys(self.possible_agents, value)

        def reset(self, seed=None, options=None):
            self.agents, self.time = list(self.possible_agents), 0
            return self.each(np.zeros(1, np.float32)), {agent: {} for agent in self.agents}

        def step(self, actions):
            self.time += 1
            self.agents = [] if self.time == 3 else self.agents
            infos = {agent: {} for agent in self.possible_agents}
            return self.each(np.float32([self.time])), self.each(1), self.each(self.time == 3), self.each(False), infos

    agents = supersuit.pettingzoo_env_to_vec_env_v1(Pair())
    env = supersuit.concat_vec_envs_v1(agents, 1, base_class="stable_baselines3")
    assert steps_seen(host, env) == ([(0, 1), (1, 2), (2, 3)] * 2, 0) and "step_wait" not in vars(env.venv)
