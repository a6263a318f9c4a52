import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize

from sb3_derl import DeA2C, ExplorationCallback, IntrinsicRewardCallback, VecIntrinsicReward
from sb3_derl.rewards import IntrinsicReward
from tests.helpers import ACTION_SPACES, REWARDS, Clock, MaskedClock, NextTime, Noise, python, vec, weights

ON_POLICY = [A2C, PPO, TRPO, RecurrentPPO, MaskablePPO]
CONTINUOUS = [SAC, TD3, DDPG, TQC, CrossQ]
both_plugins = pytest.mark.parametrize("plugin", ["callback", "wrapper"])
pytestmark = pytest.mark.filterwarnings("ignore:You have specified a mini-batch")


class Spy(BaseCallback):
    """Copies what an on-policy host is about to train on."""

    def _on_step(self):
        return True

    def _on_rollout_end(self):
        if buffer := getattr(self.model, "rollout_buffer", None):
            self.rewards, self.advantages = buffer.rewards.copy(), buffer.advantages.copy()


def host(cls, env, n_steps=6, **kwargs):
    settings = {"n_steps": n_steps} if cls in ON_POLICY else {"buffer_size": 100, "learning_starts": 4, "batch_size": 4}
    policy = "MlpLstmPolicy" if cls is RecurrentPPO else "MlpPolicy"
    return cls(policy, env, **{"seed": 0, "policy_kwargs": {"net_arch": [8]}, "device": "cpu", **settings, **kwargs})


def trained(cls, plugin, env, *args, steps=12, prepare=lambda model: None, model_kwargs=None, **kwargs):
    """A model trained with a plugin, or with none, and the rewards that reached its buffer."""
    spy, kwargs = Spy(), {**({} if len(args) > 2 else {"intrinsic_coef": 1}), **kwargs}
    callbacks = [spy, IntrinsicRewardCallback(*args, **kwargs)] if plugin == "callback" else [spy]
    model = host(cls, VecIntrinsicReward(env, *args, **kwargs) if plugin == "wrapper" else env, **model_kwargs or {})
    prepare(model)
    model.learn(steps, callbacks)
    model.spy = spy
    return model, spy.rewards if cls in ON_POLICY else model.replay_buffer.rewards[: steps // env.num_envs]


def constant_value(value):
    def prepare(model):
        th.nn.init.zeros_(model.policy.value_net.weight)
        th.nn.init.constant_(model.policy.value_net.bias, value)

    return prepare


@both_plugins
@pytest.mark.parametrize("cls", [*ON_POLICY, DQN, QRDQN, *CONTINUOUS])
def test_the_numbers_that_reach_every_hosts_buffer(cls, plugin):
    env = vec(MaskedClock, reward=2.0, action_space=ACTION_SPACES["box1" if cls in CONTINUOUS else "discrete"])
    _, rewards = trained(cls, plugin, env, NextTime, intrinsic_coef=10, extrinsic_coef=0.5, steps=12)
    assert rewards.T.tolist() == [[11, 21, 31] * 2] * 2  # 31: the last observation, and not the reset one


@both_plugins
def test_the_bonus_flows_back_in_time(plugin):
    class AtTheEnd(IntrinsicReward):
        def compute(self, transitions):
            return transitions.terminated

    settings = {"n_steps": 3, "gae_lambda": 0.95}
    model, _ = trained(PPO, plugin, vec(Clock, 1), AtTheEnd, steps=3, prepare=constant_value(0), model_kwargs=settings)
    assert model.spy.advantages[:, 0] == pytest.approx([0.8845, 0.9405, 1], abs=1e-4)


@both_plugins
def test_a_time_limit_keeps_its_bootstrap_under_pure_curiosity(plugin):
    env = vec(Clock, reward=5.0, truncate=True)
    _, rewards = trained(A2C, plugin, env, NextTime, extrinsic_coef=0, prepare=constant_value(100))
    assert rewards[:, 0] == pytest.approx([1, 2, 3 + 99] * 2)


@both_plugins
@pytest.mark.parametrize("cls", [A2C, DQN])
def test_integer_rewards_from_subprocesses_take_a_fractional_bonus(cls, plugin):
    env = SubprocVecEnv([lambda: Clock(reward=1)] * 2, "fork")
    model, rewards = trained(cls, plugin, env, NextTime, intrinsic_coef=0.25)
    if cls is A2C:  # the last step's bonus comes at the rollout's end, which the spy hears of first
        rewards = model.rollout_buffer.rewards
        assert model.rollout_buffer.returns.reshape(2, 6)[0, -1] == pytest.approx(1.75)
    assert rewards[:, 0].tolist() == [1.25, 1.5, 1.75] * 2
    env.close()


def test_a_long_rollout_gets_the_wrappers_step_by_step_numbers():
    settings = {"intrinsic_reward_kwargs": {"update_every": 70, "seed": 0}, "model_kwargs": {"n_steps": 600}}
    batched, stepwise = (trained(A2C, plugin, vec(Noise), "ride", **settings)[1] for plugin in ("callback", "wrapper"))
    np.testing.assert_allclose(batched, stepwise, atol=1e-3)


@both_plugins
@pytest.mark.parametrize("cls", [PPO, DQN])
def test_under_vec_normalize_the_buffer_gets_a_bonus_on_raw_observations(cls, plugin):
    env = VecNormalize(vec(Clock), clip_obs=0.1)
    assert trained(cls, plugin, env, NextTime)[1][:, 0].tolist() == [1, 2, 3] * 2


def test_replayed_bonuses_are_not_all_clipped_by_vec_normalize():
    model, rewards = trained(DQN, "callback", VecNormalize(vec(Clock)), NextTime, steps=80)
    assert 0 < model.get_vec_normalize_env().normalize_reward(rewards).max() < 5


def test_the_callback_leaves_the_wrappers_as_eval_callback_needs_them():
    env, eval_env = (VecFrameStack(VecNormalize(make_vec_env(Clock, 2, env_kwargs={"reward": 1})), 2) for _ in range(2))
    evaluation = EvalCallback(eval_env, eval_freq=3, verbose=0)
    host(PPO, env).learn(12, [IntrinsicRewardCallback("count"), evaluation])
    assert evaluation.last_mean_reward == 3


@both_plugins
@pytest.mark.parametrize("cls", [PPO, DQN, SAC])
def test_a_zero_coefficient_gives_the_stock_weights(cls, plugin):
    def run(plugin, *args, **kwargs):
        env = vec(Noise, action_space=ACTION_SPACES["box1" if cls is SAC else "discrete"])
        return weights(trained(cls, plugin, env, *args, steps=36, **kwargs)[0].policy)

    assert run(plugin, "curiosity_bottleneck", {"update_every": 2}, intrinsic_coef=0).equal(run(None))


@both_plugins
@pytest.mark.parametrize("normalize", [False, True])
def test_doubling_the_coefficient_doubles_what_is_added(plugin, normalize):
    single, double = (trained(A2C, plugin, vec(Clock), "rnd", {"normalize_bonus": normalize}, c)[1] for c in (1, 2))
    assert single.min() > 0
    np.testing.assert_allclose(double, 2 * single, rtol=1e-6)


@pytest.mark.parametrize("name", REWARDS)
@pytest.mark.parametrize("cls", [SAC, DQN])
def test_one_environment_gives_finite_bonuses_from_the_first_step(cls, name):
    env = vec(Noise, 1, action_space=ACTION_SPACES["box1" if cls is SAC else "discrete"])
    assert np.abs(trained(cls, "callback", env, name, {"update_every": 1}, steps=6)[1]).max() < 20


@both_plugins
def test_logs_and_monitor_files_show_the_task_alone(plugin, tmp_path):
    env = make_vec_env(Clock, 1, monitor_dir=str(tmp_path), env_kwargs={"reward": 1.0})
    if plugin == "wrapper":
        env = VecIntrinsicReward(env, NextTime, extrinsic_coef=0)
    callback = env.logging_callback() if plugin == "wrapper" else IntrinsicRewardCallback(NextTime, extrinsic_coef=0)
    model = host(A2C, env).learn(12, callback)
    assert {episode["r"] for episode in model.ep_info_buffer} == set(load_results(str(tmp_path)).r) == {3}
    assert model.logger.name_to_value["intrinsic/bonus_max"] == 3


def test_schedules():
    _, rewards = trained(DQN, "callback", vec(Clock, 1, length=1), NextTime, intrinsic_coef=lambda left: left, steps=4)
    assert rewards[:, 0].tolist() == [0.75, 0.5, 0.25, 0]
    env = VecIntrinsicReward(Clock(1), NextTime, intrinsic_coef="lin_4", total_timesteps=4)
    env.reset()
    assert [env.step([0])[1].item() for _ in range(5)] == [3, 2, 1, 0, 0]
    with pytest.raises(ValueError, match="total_timesteps"):
        VecIntrinsicReward(Clock(), intrinsic_coef=lambda left: left)


@both_plugins
def test_update_comes_every_update_every_steps_with_the_tasks_returns(plugin):
    calls = []

    class Recording(NextTime):
        update_every = 4

        def update(self, transitions, returns=None):
            calls.append(returns[:, 0].tolist())

    trained(A2C, plugin, vec(Clock, reward=1.0), Recording, steps=24)
    assert np.allclose(calls, [[2.9701, 1.99, 1, 1], [1.99, 1, 1.99, 1], [1, 2.9701, 1.99, 1]])


@both_plugins
@pytest.mark.parametrize("spoil", [(2, "reward", np.inf), (2, "observation", np.nan), (3, "observation", np.nan)])
def test_nan_is_refused_before_any_update(plugin, spoil):
    env, start = DummyVecEnv([Clock, lambda: Clock(spoil=spoil)]), []
    with pytest.raises(ValueError, match=f"Environment 1 returned a NaN or infinite {spoil[1]} at step {2 * spoil[0]}"):
        trained(A2C, plugin, env, "rnd", prepare=lambda model: start.extend([model, weights(model.policy)]))
    assert weights(start[0].policy).equal(start[1])


def test_stock_saves_open_without_this_package_and_keep_the_reward_for_a_new_process(tmp_path):
    host(A2C, vec(Clock)).learn(12, [IntrinsicRewardCallback("count"), ExplorationCallback()]).save(tmp_path / "model")
    replaying = host(DQN, vec(Clock)).learn(12, IntrinsicRewardCallback(NextTime, None, 1, fresh_bonus=True))
    replaying.save_replay_buffer(tmp_path / "model.pkl")
    code = """
import pickle, sys
from stable_baselines3 import A2C
A2C.load(sys.argv[1]).save(sys.argv[1])
assert not pickle.load(open(sys.argv[1] + ".pkl", "rb")).sample(9).rewards.any()
assert "sb3_derl" not in sys.modules
from tests.helpers import Clock, vec
from sb3_derl import IntrinsicRewardCallback
model = A2C.load(sys.argv[1], vec(Clock, 3)).learn(1, IntrinsicRewardCallback("count", None, 1))
print(model.rollout_buffer.rewards[0, 0] ** -2)
"""
    assert float(python(code, tmp_path / "model")) == pytest.approx(5)  # four visits before, and this one
    with pytest.raises(ValueError, match="trained with the intrinsic reward 'count'"):
        A2C.load(tmp_path / "model", vec(Clock)).learn(1, IntrinsicRewardCallback("rnd"))


def test_episodic_memory_survives_a_pause_but_not_a_reset():
    class Still(Clock):
        def step(self, action):
            return np.ones(1, np.float32), 0.0, False, False, {}

    model, first = host(A2C, vec(Still, 1)), []
    for reset in (True, False, True):
        model.learn(6, IntrinsicRewardCallback("episodic_count", None, 1), reset_num_timesteps=reset)
        first.append(model.rollout_buffer.rewards[0, 0])
    assert first == [1, 0, 1]


def test_the_wrapper_saves_loads_and_switches_off(tmp_path):
    env = VecIntrinsicReward(vec(Clock), "rnd", {"update_every": 3}, 0.5)
    env.reset()
    for _ in range(6):
        env.step([0, 0])
    env.save(tmp_path / "bonus.pkl")
    resumed = VecIntrinsicReward.load(tmp_path / "bonus.pkl", vec(Clock))
    resumed.seed(5)
    resumed.reset()
    for _ in range(6):
        np.testing.assert_array_equal(resumed.step([0, 0])[1], env.step([0, 0])[1])
    resumed.training = False
    assert resumed.step([0, 0])[1].tolist() == [0, 0] and resumed.num_timesteps == 24


def test_hosts_that_cannot_work_are_refused_with_the_reason():
    for model, reason in [
        (ARS("LinearPolicy", vec(Clock, 1)), "VecIntrinsicReward instead"),
        (DeA2C("MlpPolicy", vec(Clock)), "its own bonus"),
        (host(A2C, VecIntrinsicReward(Clock())), "already"),
    ]:
        with pytest.raises(ValueError, match=reason):
            model.learn(1, IntrinsicRewardCallback())
    with pytest.raises(ValueError, match="one IntrinsicRewardCallback"):
        host(A2C, vec(Clock)).learn(1, [IntrinsicRewardCallback(), IntrinsicRewardCallback()])
    with pytest.raises(ValueError, match="Unsupported observation space"):
        VecIntrinsicReward(Noise(spaces.Tuple([spaces.Discrete(2)])))


@pytest.mark.parametrize(("bonus", "message"), [(np.ones(2), "returned shape"), (np.full((1, 2), np.nan), "NaN")])
def test_a_faulty_reward_is_named(bonus, message):
    class Faulty(IntrinsicReward):
        def compute(self, transitions):
            return bonus

    with pytest.raises(ValueError, match=f"Faulty .*{message}"):
        trained(DQN, "callback", vec(Clock), Faulty)


def test_auto_says_what_it_chose(capsys):
    host(A2C, vec(Clock)).learn(1, IntrinsicRewardCallback(verbose=1))
    assert "chose 'adaptive_count'" in capsys.readouterr().out
