"""`fresh_bonus`, and `intrinsic_coef="auto"`."""

import pytest
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import VecNormalize

from sb3_derl import IntrinsicRewardCallback, VecIntrinsicReward
from sb3_derl.saving.files import load_pickle, save_pickle
from sb3_derl_envs import RescaleRewards
from tests.helpers import ACTION_SPACES, ROOT, Clock, NextTime, Noise, vec, weights
from tests.plugins.test_plugins import host
from tests.saved.samples import env_for

hosts = pytest.mark.parametrize("cls", [DQN, SAC, TD3])


def actions(cls):
    return {"action_space": ACTION_SPACES["discrete" if cls is DQN else "box1"]}


def drawn(model, env=None):
    batch = model.replay_buffer.sample(200, env)
    return dict(zip(batch.observations[:, 0].tolist(), batch.rewards[:, 0].tolist(), strict=True))


@hosts
def test_the_buffer_holds_task_rewards_and_a_batch_has_the_present_bonus(cls):
    model = host(cls, vec(Clock, reward=2.0, **actions(cls)), train_freq=3)
    for visits in (4, 8):
        model.learn(12, IntrinsicRewardCallback("count", None, 10, 0.5, fresh_bonus=True), reset_num_timesteps=False)
        assert set(model.replay_buffer.rewards[:6].ravel()) == {2}
        assert drawn(model) == pytest.approx(dict.fromkeys(range(3), 1 + 10 / visits**0.5))
    assert drawn(model.learn(6, reset_num_timesteps=False)) == dict.fromkeys(range(3), 2)


@hosts
def test_by_default_the_fading_of_the_automatic_weight_reaches_replayed_steps(cls):
    model = host(cls, vec(Clock, reward=2.0, **actions(cls)), train_freq=3)
    model.learn(60, callback := IntrinsicRewardCallback("count"))
    assert set(model.replay_buffer.rewards[:30].ravel()) == {2}
    weight, centre = 0.02 * callback._shaper._scale.weight(), callback._shaper.centre
    assert drawn(model) == pytest.approx(dict.fromkeys(range(3), 2 + weight * (20**-0.5 - centre)), abs=1e-6)


@pytest.mark.parametrize(("fresh_bonus", "times"), [("auto", 10), (False, 1)])
def test_a_fresh_bonus_is_sized_as_for_a_return_of_at_least_10(fresh_bonus, times):
    model, callback = host(DQN, vec(Clock, reward=0.0)), IntrinsicRewardCallback("count", fresh_bonus=fresh_bonus)
    model.learn(1000, [callback, ConvertCallback(lambda *_: model.num_timesteps < 60)])
    assert callback._shaper.intrinsic_coef == pytest.approx(times * callback._shaper._scale.weight())


def test_a_piece_of_a_run_does_not_fade_and_so_keeps_to_the_tasks_units():
    model, callback = host(DQN, vec(Clock, reward=0.001)), IntrinsicRewardCallback("count")
    model.learn(60, callback).learn(12, callback, reset_num_timesteps=False)
    assert callback._shaper.intrinsic_coef == callback._shaper._scale.weight() < 0.01


def reloaded(model, folder):
    model.save(folder / "model")
    return DQN.load(folder / "model", vec(Clock))


@pytest.mark.parametrize("is_marked", [True, False])
def test_a_buffer_that_holds_bonuses_is_never_given_a_fresh_one(is_marked, tmp_path):
    def with_stored_bonuses():
        trained = host(DQN, vec(Clock), train_freq=3).learn(12, IntrinsicRewardCallback("count", None, 1))
        model = reloaded(trained, tmp_path)
        model.replay_buffer = trained.replay_buffer
        if not is_marked:
            model.intrinsic_reward_state["format_version"] = 2
            del model.replay_buffer.intrinsic_reward_is_stored
        return model

    model = with_stored_bonuses().learn(12, IntrinsicRewardCallback("count"), reset_num_timesteps=False)
    assert model.replay_buffer.rewards[6:12].all() and "sample" not in vars(model.replay_buffer)
    with pytest.raises(ValueError, match="holds bonuses already"):
        with_stored_bonuses().learn(12, IntrinsicRewardCallback("count", fresh_bonus=True))


@pytest.mark.parametrize("taker", ["new", "live", "loaded"])
def test_by_default_a_buffer_of_format_2_keeps_storing_in_a_later_model(taker, tmp_path):
    old = host(DQN, vec(Clock), train_freq=3).learn(12, IntrinsicRewardCallback("count", None, 1)).replay_buffer
    del old.intrinsic_reward_is_stored
    model = host(DQN, vec(Clock), train_freq=3)
    if taker != "new":
        model.learn(12, IntrinsicRewardCallback("count"))
    if taker == "loaded":
        model = reloaded(model, tmp_path)
    model.replay_buffer = old
    model.learn(12, IntrinsicRewardCallback("count"))
    assert old.rewards[6:12].all() and "sample" not in vars(old)


def test_by_default_a_model_that_trained_without_a_bonus_gets_a_fresh_one():
    model = host(DQN, vec(Clock), train_freq=3, learning_starts=0).learn(12)
    model.learn(12, IntrinsicRewardCallback("count"), reset_num_timesteps=False)
    assert "sample" in vars(model.replay_buffer)


def test_a_fresh_bonus_can_be_asked_for_on_another_models_task_rewards(tmp_path):
    model = reloaded(host(DQN, vec(Clock), train_freq=3).learn(12, IntrinsicRewardCallback("count")), tmp_path)
    model.replay_buffer = host(DQN, vec(Clock, reward=2.0), train_freq=3).learn(12).replay_buffer
    model.learn(12, IntrinsicRewardCallback("count", fresh_bonus=True), reset_num_timesteps=False)
    assert "sample" in vars(model.replay_buffer)


def test_under_vec_normalize_a_fresh_bonus_is_sized_to_the_normalised_rewards():
    def weight(unit):
        model = host(DQN, VecNormalize(vec(Clock, reward=unit)), train_freq=3)
        model.learn(60, callback := IntrinsicRewardCallback("count"))
        return callback._shaper.intrinsic_coef

    assert weight(1000.0) == pytest.approx(weight(10.0), rel=0.2)


def test_n_step_returns_and_raw_observations():
    model = DQN("MlpPolicy", VecNormalize(vec(Clock)), buffer_size=99, n_steps=2, gamma=0.5, train_freq=3)
    model.learn(12, IntrinsicRewardCallback(NextTime, None, 1, fresh_bonus=True))
    assert drawn(model) == pytest.approx({0: 2, 1: 3.5, 2: 3}, abs=1e-4)


def test_an_episodic_part_is_kept_also_in_a_saved_buffer(tmp_path):
    class Stuck(Clock):
        def step(self, action):
            observation, *rest = super().step(action)
            return observation.clip(max=1), *rest

    def callback():
        return IntrinsicRewardCallback("episodic_count", None, 1, fresh_bonus=True)

    model = host(DQN, vec(Stuck), train_freq=3).learn(12, callback())
    model.save_replay_buffer(tmp_path / "replay.pkl")
    model.load_replay_buffer(tmp_path / "replay.pkl")
    assert drawn(model.learn(6, callback())) == {0: 1, 1: 0}


@hosts
def test_a_zero_coefficient_gives_the_stock_weights(cls):
    def run(callback):
        return weights(host(cls, vec(Noise, **actions(cls))).learn(36, callback).policy)

    assert run(IntrinsicRewardCallback("rnd", {"update_every": 2}, 0, fresh_bonus=True)).equal(run(None))


def test_relabelled_steps_get_the_bonus_too():
    model = DQN(
        "MultiInputPolicy", BitFlippingEnv(3), buffer_size=99, learning_starts=9, replay_buffer_class=HerReplayBuffer
    )
    model.learn(40, IntrinsicRewardCallback("count", None, 1, 0, fresh_bonus=True))
    assert model.replay_buffer.sample(50).rewards.min() > 0


@pytest.mark.parametrize("plugin", ["callback", "wrapper"])
def test_auto_is_the_default_centres_the_bonus_and_is_saved(plugin, tmp_path):
    env = VecIntrinsicReward(vec(Clock), NextTime) if plugin == "wrapper" else vec(Clock)
    model = host(A2C, env).learn(
        600, env.logging_callback() if plugin == "wrapper" else IntrinsicRewardCallback(NextTime)
    )
    coef, rewards = model.logger.name_to_value["intrinsic/coef"], model.rollout_buffer.rewards[:3, 0]
    assert rewards == pytest.approx([-coef, 0, coef], abs=0.02 * coef) and coef > 0
    if plugin == "wrapper":
        env.save(tmp_path / "saved")
        model = host(A2C, VecIntrinsicReward.load(tmp_path / "saved", vec(Clock))).learn(1)
    else:
        model.save(tmp_path / "saved")
        model = A2C.load(tmp_path / "saved", vec(Clock)).learn(1, IntrinsicRewardCallback(NextTime))
        coef, rewards = coef / 0.02, rewards / 0.02  # the first call had faded by its end, and a new one starts afresh
    assert model.rollout_buffer.rewards[:3, 0] == pytest.approx(rewards, abs=0.02 * coef)


@pytest.mark.parametrize("plugin", ["callback", "wrapper"])
def test_auto_fades_from_60_to_90_percent_of_the_way(plugin):
    env = VecIntrinsicReward(vec(Clock), NextTime, total_timesteps=2000) if plugin == "wrapper" else vec(Clock)
    callback = env.logging_callback() if plugin == "wrapper" else IntrinsicRewardCallback(NextTime)
    shares = {}

    def note(*_):
        shaper = env.shaper if plugin == "wrapper" else callback._shaper
        shares[model.num_timesteps] = shaper.intrinsic_coef / shaper._scale.weight()
        return True

    model = host(A2C, env)
    model.learn(2000, [callback, ConvertCallback(note)])
    assert [shares[step] for step in (400, 1160, 1500, 1900)] == pytest.approx([1, 1, 0.51, 0.02], abs=0.05)


@pytest.mark.parametrize("unit", [0.001, 1000])
def test_auto_falls_to_a_third_while_returns_vary_also_after_loading(unit, tmp_path):
    def share(model, steps):
        model.learn(steps, callback := IntrinsicRewardCallback("count"), reset_num_timesteps=False)
        return callback._shaper.intrinsic_coef / callback._shaper._scale.weight()

    env = vec(lambda: RescaleRewards(Noise(), scale=unit))
    host(A2C, env).learn(400, IntrinsicRewardCallback("count")).save(tmp_path / "saved")
    assert share(A2C.load(tmp_path / "saved", env), 1) == pytest.approx(1 / 3)


def test_a_loop_over_calls_of_one_rollout_keeps_the_whole_bonus():
    model, callback = host(A2C, vec(Clock)), IntrinsicRewardCallback(NextTime)
    for _ in range(20):
        model.learn(1, callback, reset_num_timesteps=False)
    assert callback._shaper.intrinsic_coef == callback._shaper._scale.weight() > 0


def test_the_weight_of_format_2_carries_on_by_todays_rule():
    model = PPO.load(ROOT / "tests/saved/2/ppo", env_for("ppo"))
    old, callback = model.intrinsic_reward_state["auto_weight"], IntrinsicRewardCallback()
    callback.init_callback(model)
    scale = callback._shaper._scale
    assert scale.centre == old["centre"] != 0 and scale.weight() > 0
    assert model.learn(16, callback, None).logger.name_to_value["intrinsic/coef"] > 0


def test_a_saved_wrapper_whose_settings_are_no_longer_taken_opens(tmp_path):
    def reopened(wrapper, reward, kwargs, **state):
        wrapper.save(tmp_path / "saved")
        saved = load_pickle(tmp_path / "saved", "VecIntrinsicReward")
        saved["settings"] |= {"intrinsic_reward": reward, "intrinsic_reward_kwargs": kwargs}
        saved["reward"] |= state
        save_pickle(tmp_path / "saved", "VecIntrinsicReward", saved)
        return VecIntrinsicReward.load(tmp_path / "saved", vec(Clock)).reward_module

    rate = {"learning_rate": 0.5}
    assert reopened(VecIntrinsicReward(vec(Clock), "rnd", rate), "auto", rate, auto=("rnd", {})).learning_rate == 0.5
