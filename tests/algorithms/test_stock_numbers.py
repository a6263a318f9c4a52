"""A number under a stock name means what it does in SB3, and how a run is cut up does not matter."""

import copy
import io

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from sb3_contrib.common.recurrent.buffers import RecurrentRolloutBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import VecMonitor

from sb3_derl import DeA2C, DeDQN, DePPO, DeSAC
from sb3_derl.algorithms.policies import is_small
from sb3_derl.exploration.task_change import TaskChange
from tests.algorithms.test_habits import Hooks
from tests.algorithms.test_interface import quick
from tests.helpers import VECTOR, Clock, MaskedClock, Noise, vec, weights


class PaysTheAction(Clock):
    def step(self, action):
        seen, _, terminated, truncated, _ = super().step(action)
        return seen, float(action == 1), terminated, truncated, {"is_success": action == 1}


def split_agents(env, **kwargs):
    """The exploiter always takes action 1, and the explorer action 0, so a return says who acted."""
    still = {"learning_rate": 0.0, "explorer_kwargs": {"learning_rate": 0.0}, "frontier_share": 0, "repeat_prob": 0}
    model = DePPO("MlpPolicy", env, seed=0, **still, **kwargs)
    for action, learner in enumerate([model.explorer, model.exploiter]):
        learner.policy.action_net.bias.data[action] = 100
    return model


@pytest.mark.parametrize("monitor", ["Monitor", "VecMonitor"])
def test_the_training_return_is_the_exploiters_and_a_monitors_rows_say_who_acted(monitor, tmp_path):
    env = make_vec_env(PaysTheAction, 3, monitor_dir=tmp_path if monitor == "Monitor" else None)
    if monitor == "VecMonitor":
        env = VecMonitor(vec(PaysTheAction, 3), str(tmp_path))
    model = split_agents(env).learn(300).learn(300)
    assert {episode["r"] for episode in model.ep_info_buffer} == {3} and all(model.ep_success_buffer)
    assert model.logger.name_to_value["explorer/ep_rew_mean"] == 0
    rows = load_results(tmp_path)
    assert len(rows) == 2 * 3 * (128 // 3) and 0 < rows.exploring.mean() < 1
    assert (rows.exploring == (rows.r == 0)).all()


def test_where_the_exploiter_never_acts_the_explorers_episodes_stand_in():
    model = split_agents(make_vec_env(PaysTheAction), exploiter_share=0).learn(100)
    assert len(model.ep_info_buffer) == 42 and all(episode["exploring"] for episode in model.ep_info_buffer)


class Bandit(gym.Env):
    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, [1, 0.9, 0.5][action], True, False, {}


def test_q_values_are_returns():
    model = DeDQN("MlpPolicy", Bandit(), seed=0, batch_size=32, device="cpu").learn(4000)
    assert model.q_net(th.zeros(1))[0].tolist() == pytest.approx([1, 0.9, 0.5], abs=0.01)


def reloaded(model, **changes):
    model.save(file := io.BytesIO())
    return type(model).load(file, model.env, **changes)


def assigned(model, owner):
    owner.learning_rate = 1e-3
    return model


@pytest.mark.parametrize(
    ("change", "last_rate"),
    [
        (reloaded, 1e-3 / 3),
        (lambda model: reloaded(model, learning_rate=1e-3), 1e-3),
        (lambda model: reloaded(model, custom_objects={"learning_rate": 1e-3}), 1e-3),
        (lambda model: assigned(model, model), 1e-3),
        (lambda model: reloaded(assigned(model, model.exploiter)), 1e-3),
    ],
)
def test_a_learning_rate_that_is_given_stays_even_if_it_equals_the_automatic_one(change, last_rate):
    model = change(DePPO("MlpPolicy", Clock(), n_steps=10)).learn(100)
    assert model.policy.optimizer.param_groups[0]["lr"] == pytest.approx(last_rate)


def test_with_memory_it_has_what_recurrent_ppo_has():
    seen = []

    def note(callback):
        model, names = callback.model, callback.locals
        _, values, _, after = model.policy(names["obs_tensor"], model._last_lstm_states, names["episode_starts"])
        th.testing.assert_close((values, after), (names["values"], names["lstm_states"]), atol=1e-5, rtol=0)
        seen.append(model._last_lstm_states.pi[0])

    model = quick(DePPO, vec(Noise), "MlpLstmPolicy", device="cpu")
    assert type(model.rollout_buffer) is RecurrentRolloutBuffer
    model.learn(40, Hooks(step=note))
    assert seen[-1].abs().max() > 0
    np.testing.assert_allclose(model.rollout_buffer.hidden_states_pi, th.stack(seen[-10:]))
    stock = RecurrentPPO("MlpLstmPolicy", Noise())
    assert [name for name in vars(stock) if not hasattr(model, name)] == []
    for own in (model, reloaded(model), copy.deepcopy(reloaded(model))):
        assert isinstance(own, RecurrentPPO) and type(own) is DePPO
    assert not isinstance(quick(DePPO, vec(Noise)), RecurrentPPO)


def test_a_masked_state_is_contiguous():
    model = DePPO("MlpLstmPolicy", MaskedClock(), use_masking=True, policy_kwargs={"n_lstm_layers": 2}, device="cpu")
    given = []
    model.policy.lstm_actor.register_forward_pre_hook(lambda _, arguments: given.extend(arguments[1]))
    _, state = model.predict(np.zeros((3, 1), np.float32), action_masks=np.ones((3, 3)))
    assert given and all(own.is_contiguous() for own in given) and all(own.flags.c_contiguous for own in state)


@pytest.mark.parametrize(("size", "stays_on_the_cpu"), [(64, True), (1024, False)])
def test_a_wide_memory_may_go_to_a_gpu(size, stays_on_the_cpu):
    assert is_small("MlpLstmPolicy", {"lstm_hidden_size": size}, VECTOR) == stays_on_the_cpu


@pytest.mark.parametrize("settings", [{}, {"exploiter_share": 0}])
@pytest.mark.parametrize("cls", [DeA2C, DePPO, DeDQN, DeSAC])
def test_the_explorer_trains_in_a_loop_of_short_calls(cls, settings):
    explorer = {"train_freq": 50} if cls is DeSAC else {"n_steps": 50}
    model = quick(cls, vec(Noise), explorer_kwargs=explorer, **settings)
    before = weights(model.explorer.policy)
    for _ in range(20):
        model.set_env(model.get_env())
        model.learn(20)
    assert model.explorer._n_updates and not weights(model.explorer.policy).equal(before)


class Lock(gym.Env):
    action_space = spaces.Discrete(4)

    def __init__(self, code_seed=0, length=12):
        self.observation_space = spaces.Discrete(length + 1)
        self.code = np.random.default_rng(code_seed).integers(4, size=length)

    def reset(self, seed=None, options=None):
        self.entered = 0
        return 0, {}

    def step(self, action):
        is_right = bool(action == self.code[self.entered])
        self.entered += is_right
        is_open = self.entered == len(self.code)
        return self.entered, float(is_open), is_open or not is_right, False, {}


def test_a_lock_opens_in_short_calls_each_with_a_new_environment():
    model = DePPO("MlpPolicy", make_vec_env(Lock, 8), seed=100)
    for _ in range(20):
        model.set_env(make_vec_env(Lock, 8))
        model.learn(1000)
    assert evaluate_policy(model, make_vec_env(Lock), 1)[0] == 1


def steps_to_open(model, code_seed):
    for rounds in range(1, 40):
        model.learn(1024, reset_num_timesteps=False)
        if evaluate_policy(model, make_vec_env(lambda: Lock(code_seed, 20)), 1)[0] == 1:
            return 1024 * rounds
    return np.inf


@pytest.mark.parametrize("cls", [DePPO, DeDQN])
def test_a_task_that_changes_is_learned_about_as_soon_as_by_a_new_model(cls):
    """A change takes 1,500 steps to notice, so the lock must take a new model longer than that."""
    model = cls("MlpPolicy", make_vec_env(lambda: Lock(0, 20), 4), seed=100)
    by_a_new_model = steps_to_open(model, 0)
    model.learn(6000, reset_num_timesteps=False).set_env(make_vec_env(lambda: Lock(1, 20), 4))
    assert steps_to_open(model, 1) <= 2 * by_a_new_model < np.inf


@pytest.mark.parametrize(
    ("later", "has_changed"), [([0] * 20, True), ([0] * 9 + [1] + [0] * 9, False), ([0.6] * 20, False)]
)
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-3, -5)])
def test_a_change_is_a_long_run_of_episodes_that_lose_half_of_the_gain(later, has_changed, scale, shift):
    change, returns = TaskChange(), scale * np.array([0] * 10 + [1] * 40 + later) + shift
    assert any(change.observe(own, 200 * index) for index, own in enumerate(returns)) == has_changed


def test_a_change_is_noticed_where_random_actions_spoil_most_episodes():
    change, returns = TaskChange(), [0] * 10 + [0, 0, 1] * 20 + [0] * 60
    assert sum(change.observe(own, 200 * index) for index, own in enumerate(returns)) == 1


def test_returns_that_are_mostly_luck_show_no_change():
    change, returns = TaskChange(), [0] * 10 + np.random.default_rng(0).choice([0, 1], 5000).tolist()
    assert sum(change.observe(own, 200 * index) for index, own in enumerate(returns)) == 0
