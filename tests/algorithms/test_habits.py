"""What real SB3 projects do to a model: each works as on the stock algorithm, or is refused by name."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ConvertCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from sb3_derl import DeA2C, DeDQN, DePPO, DeSAC, DualValuePPO
from sb3_derl.algorithms.policies import is_small
from sb3_derl.data import episodes
from tests.algorithms.test_interface import QUICK, every_algorithm, fitted, quick
from tests.helpers import ACTION_SPACES, OBSERVATION_SPACES, PLAIN, Clock, Noise, samples, vec, weights

STOCK = {DeA2C: A2C, DePPO: PPO, DeDQN: DQN, DeSAC: SAC, DualValuePPO: PPO}
on_policy = pytest.mark.parametrize("cls", [DeA2C, DePPO, DualValuePPO])
pytestmark = pytest.mark.filterwarnings("ignore:You have specified a mini-batch")


class Hooks(BaseCallback):
    def __init__(self, step=None, end=None, start=None):
        super().__init__()
        self.step, self.end, self.start = step, end, start

    def _on_step(self):
        self.step and self.step(self)
        return True

    def _on_rollout_end(self):
        self.end and self.end(self)

    def _on_rollout_start(self):
        self.start and self.start(self)


def layout(value):
    if isinstance(value, np.ndarray | th.Tensor):
        return type(value), tuple(value.shape)
    return type(value) if isinstance(value, int | list) else None


def after_training(cls, callback=None, reward=0.0, **kwargs):
    model = quick(cls, vec(Clock, reward=reward, truncate=True), device="cpu", **kwargs).learn(120, callback)
    return th.cat([weights(learner.policy) for learner in model._parts.learners.values()])


@every_algorithm
@pytest.mark.parametrize("actions", ["discrete", "box2x3"])
def test_locals_have_the_stock_names_and_shapes(cls, actions):
    if (cls, actions) == (DeDQN, "box2x3"):
        return
    env, seen = fitted(cls, vec(Noise, action_space=ACTION_SPACES[actions])), []
    spy = CallbackList([Hooks(lambda own: seen.append({name: layout(x) for name, x in own.locals.items()}))])
    small = {"n_steps": 4} if cls not in (DeDQN, DeSAC) else {"buffer_size": 9}
    STOCK[cls]("MlpPolicy", env, **small).learn(2, spy)
    stock = seen[0]
    quick(cls, env).learn(2, spy)
    assert {name: seen[-1].get(name, "missing") for name in stock.keys() - {"rollout", "continue_training"}} == {
        name: shape for name, shape in stock.items() if name not in ("rollout", "continue_training")
    }


@every_algorithm
def test_a_reward_edited_in_place_reaches_the_learners(cls):
    def add_one(own):
        own.locals["rewards"] += 1

    assert after_training(cls, Hooks(add_one)).equal(after_training(cls, reward=1.0))


@on_policy
def test_the_rollout_buffer_holds_what_the_callback_saw_and_reading_it_changes_nothing(cls):
    steps, checked = [], []

    def note(own):
        steps.append(
            {name: np.asarray(own.locals[name]).copy() for name in ("obs_tensor", "actions", "values", "log_probs")}
        )

    def check(own):
        buffer = own.model.rollout_buffer
        names = {"obs_tensor": "observations", "actions": "actions", "values": "values", "log_probs": "log_probs"}
        for name, field in names.items():
            np.testing.assert_allclose(getattr(buffer, field).ravel(), np.ravel([s[name] for s in steps]), atol=1e-5)
        assert buffer.full and (buffer.episode_starts == (buffer.observations[..., 0] == 0)).all()
        assert ((buffer.rewards == 1) == (buffer.observations[..., 0] < 2)).all()  # a time limit adds a value
        checked.append(len(next(buffer.get()).advantages))
        steps.clear()

    plain = {"intrinsic_reward": None, **({} if cls is DualValuePPO else PLAIN)}
    th.testing.assert_close(*(after_training(cls, hooks, 1.0, **plain) for hooks in (Hooks(note, check), None)))
    assert set(checked) == {2 * QUICK[cls]["n_steps"]}


@pytest.mark.parametrize("when", ["at the end", "step by step"])
def test_edits_to_the_rollout_buffer_count_as_they_do_in_sb3(when):
    def at_the_end(own):
        own.locals["rollout_buffer"].rewards += 1
        own.model.rollout_buffer.compute_returns_and_advantage(own.locals["values"], own.locals["dones"])

    def step_by_step(own):
        buffer = own.model.rollout_buffer
        buffer.rewards[max(buffer.pos - 1, 0) : buffer.pos] += 1
        if buffer.pos == buffer.buffer_size - 1:
            own.locals["rewards"] += 1

    def exploiter(callback, reward):
        still = {"explorer_kwargs": {"learning_rate": 0.0}, **PLAIN}
        return weights(quick(DeA2C, vec(Clock, reward=reward), **still).learn(60, callback).policy)

    hooks = Hooks(end=at_the_end) if when == "at the end" else Hooks(step_by_step)
    th.testing.assert_close(exploiter(hooks, 0.0), exploiter(None, 1.0))


@on_policy
def test_edited_advantages_and_returns_are_trained_on_and_other_edits_are_refused(cls):
    def edit(own):
        own.model.rollout_buffer.advantages[:], own.model.rollout_buffer.returns[:] = 3, 4

    batch = quick(cls, vec(Noise), normalize_values=False).learn(1, Hooks(end=edit))._main.latest
    assert (batch.advantages == 3).all() and (batch.returns[:, 0] == 4).all()
    batch = quick(cls, vec(Noise), normalize_values=True).learn(1, Hooks(end=edit))._main.latest
    assert (batch.returns[:, 0] == 4).all()
    with pytest.raises(ValueError, match="rollout_buffer.actions was edited"):
        quick(cls, vec(Noise)).learn(1, Hooks(end=lambda own: own.model.rollout_buffer.actions.fill(7)))
    with pytest.raises(ValueError, match="'values'. was edited"):
        quick(cls, vec(Noise)).learn(1, Hooks(lambda own: own.locals["values"].add_(1)))


@pytest.mark.parametrize("cls", [DeDQN, DeSAC])
def test_the_replay_buffer_is_up_to_date_at_every_step(cls):
    sizes = []
    quick(cls, vec(Noise)).learn(20, Hooks(lambda own: sizes.append(own.locals["replay_buffer"].size())))
    assert sizes == list(range(len(sizes)))


def test_a_callback_may_reset_the_environments():
    def reset(own):
        own.model._last_obs = own.training_env.reset()

    model = quick(DeDQN, Clock(50), train_freq=3).learn(9, Hooks(start=reset))
    assert model.replay_buffer.observations[:9].ravel().tolist() == [0, 1, 2] * 3


@every_algorithm
def test_a_subclass_may_extend_train_but_not_the_collection(cls):
    class Counting(cls):
        calls = 0

        def train(self, *args, **kwargs):
            self.calls += 1
            super().train(*args, **kwargs)

    assert Counting("MlpPolicy", fitted(cls, vec(Noise)), **QUICK[cls]).learn(60).calls >= 3
    with pytest.raises(TypeError, match="overrides collect_rollouts"):
        type("Own", (cls,), {"collect_rollouts": None})


@every_algorithm
def test_swapping_the_policy_or_its_parameters_is_refused_and_new_weights_are_used(cls):
    model, other = quick(cls, vec(Noise)).learn(40), quick(cls, vec(Noise), seed=1)
    with pytest.raises(ValueError, match="policy cannot"):
        model.policy = other.policy
    own, model._main.algorithm.policy = model.policy, other.policy
    with pytest.raises(ValueError, match="policy cannot"):
        model.learn(1)
    model._main.algorithm.policy = own
    model.learning_rate, model.tau = 0.0, 0.0
    nn.utils.vector_to_parameters(weights(other.policy).to(model.device), model.policy.parameters())
    th.testing.assert_close(weights(model.learn(40).policy), weights(other.policy))
    model.policy.load_state_dict(other.policy.state_dict(), assign=True)
    with pytest.raises(ValueError, match="optimizer still holds the old ones"):
        model.learn(1)


@every_algorithm
def test_frozen_layers_stay_exactly_as_they_are(cls):
    model = quick(cls, vec(Clock, reward=50.0)).learn(40)
    first, *_ = layers = [module for module in model.policy.modules() if isinstance(module, nn.Linear)]
    before = [weights(layer) for layer in layers]
    first.requires_grad_(False)
    model.learn(80)
    assert weights(first).equal(before[0]) and not weights(layers[1]).equal(before[1])


@every_algorithm
@pytest.mark.parametrize("from_a_file", [False, True])
def test_starting_from_a_stock_model_gives_its_actions(cls, from_a_file, tmp_path):
    env = fitted(cls, vec(Noise))
    stock = STOCK[cls]("MlpPolicy", env, gamma=0.9, seed=3, **({"buffer_size": 9} if cls in (DeDQN, DeSAC) else {}))
    stock.save(tmp_path / "stock")
    source = (tmp_path / "stock", env) if from_a_file else (stock,)
    model, states = (
        cls.from_stock(*source, learning_rate=0.0, **QUICK[cls]).learn(60),
        samples(env.observation_space, (200,), 0),
    )
    model.save(tmp_path / "ours")
    for ours in (model, cls.load(tmp_path / "ours")):
        np.testing.assert_allclose(*(m.predict(states, deterministic=True)[0] for m in (ours, stock)), atol=1e-5)
    assert model.gamma == 0.9
    with pytest.raises(ValueError, match=f"stock SB3 model.*{cls.__name__}.from_stock"):
        cls.load(tmp_path / "stock")
    if cls is not DualValuePPO:
        with pytest.raises(ValueError, match="from_stock"):
            model.set_parameters(str(tmp_path / "stock"))


@every_algorithm
def test_save_obeys_exclude_and_include_or_warns(cls, tmp_path):
    model, path = quick(cls, vec(Noise), verbose=2, intrinsic_reward="icm"), tmp_path / "model"
    for include, verbose in [(None, 0), (["verbose"], 2)]:
        model.save(path, ["verbose"], include)
        assert cls.load(path).verbose == verbose
    with pytest.warns(UserWarning) as caught:
        model.save(path, ["intrinsic_reward"], ["env"])
    assert [str(own.message)[:14] for own in caught] == ["Saving intrins", "Not saving env"]
    assert cls.load(path).intrinsic_reward == "icm"


@pytest.mark.parametrize("cls", [DeDQN, DeSAC])
def test_the_replay_buffer_may_be_freed(cls):
    model = quick(cls, vec(Noise), train_freq=5).learn(40)
    model.replay_buffer = None
    assert model.learn(20, reset_num_timesteps=False).replay_buffer.size() == 10


def test_a_fixed_temperature_shows_as_in_sac():
    model = quick(DeSAC, vec(Noise), ent_coef=0.25)
    assert model.log_ent_coef is None and model.ent_coef_tensor == 0.25


@every_algorithm
def test_a_logger_finds_the_settings_in_the_models_dict(cls):
    assert {"learning_rate", "gamma", "n_steps", "intrinsic_coef"} <= vars(quick(cls, vec(Noise))).keys()


def test_gsde_draws_its_noise_as_often_as_sb3_and_the_explorer_inherits_its_size():
    settings = {"use_sde": True, "sde_sample_freq": 4, "policy_kwargs": {"log_std_init": -2}}
    model = DePPO(
        "MlpPolicy", Noise(action_space=ACTION_SPACES["box1"]), n_steps=16, explorer_kwargs={"n_steps": 6}, **settings
    )
    assert (model.explorer.policy.log_std == -2).all()
    draws = []
    model.learn(
        16, ConvertCallback(lambda *_: draws.append(model.policy.action_dist.exploration_mat.sum().item()) or True)
    )
    assert np.diff(draws).nonzero()[0].tolist() == [3, 7, 11]


def test_a_small_mlp_stays_on_the_cpu_unless_a_device_is_named(monkeypatch):
    monkeypatch.setattr(th.cuda, "is_available", lambda: True)
    assert DePPO("MlpPolicy", Noise()).device.type == "cpu"
    for env, kwargs in [(Noise(OBSERVATION_SPACES["view"]), {}), (Noise(), {"policy_kwargs": {"net_arch": [512]}})]:
        assert not is_small("MlpPolicy", kwargs.get("policy_kwargs", {}), env.observation_space)


@every_algorithm
def test_no_tensor_of_doubles_is_sent_to_a_device(cls, monkeypatch):
    """Apple's GPUs have none."""
    to = th.Tensor.to

    def checked(tensor, *args, **kwargs):
        assert tensor.dtype != th.float64
        return to(tensor, *args, **kwargs)

    monkeypatch.setenv("SB3_DERL_PLAIN", "1")
    monkeypatch.setattr(th.Tensor, "to", checked)
    env = vec(Noise, observation_space=OBSERVATION_SPACES["float64"])
    assert quick(cls, env, intrinsic_reward="rnd", intrinsic_reward_kwargs={"update_every": 5}).learn(60)._n_updates


@pytest.mark.parametrize("cls", [DeA2C, DePPO, DualValuePPO])
def test_actions_bounded_by_the_largest_float(cls):
    largest = np.finfo(np.float32).max
    env = vec(Noise, action_space=spaces.Box(np.float32([-largest, 0]), np.float32([largest, largest])))
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        model = quick(cls, env, intrinsic_reward="icm", **({} if cls is DualValuePPO else {"repeat_prob": 0.5})).learn(
            200
        )
    assert np.abs(model._main.latest.actions).max() < 10


def test_very_many_actions():
    model = quick(DeA2C, vec(Clock, action_space=spaces.Discrete(100_000))).learn(60)
    assert not model._method.behaviour.strategies[-1].is_on and model._method.latest.log_probs.min() == pytest.approx(
        -np.log(100_000), abs=0.5
    )


class Wide(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = spaces.Box(-1e6, 1e6, env.observation_space.shape)

    def observation(self, observation):
        return observation


def test_bounds_far_wider_than_the_values_change_nothing():
    def trained(wrapper):
        return weights(
            DePPO("MlpPolicy", make_vec_env("MountainCar-v0", 2, wrapper_class=wrapper), seed=0).learn(1500).policy
        )

    assert trained(Wide).equal(trained(None))


def test_kept_episodes_have_a_cap_in_bytes(monkeypatch):
    space = spaces.Box(-1, 1, (1000,), np.float32)
    assert episodes.steps_kept(space, 400) * 400 * 4000 * 4 <= 192 * 2**20
    monkeypatch.setattr(episodes, "_EPISODE_BYTES", 20 * 4000)
    model = quick(DeA2C, vec(Noise, observation_space=space, length=100), imitation_coef=1).learn(380)
    assert [len(kept.actions) for kept in model._method.successes.episodes] == [20, 20]
    assert all(len(episode.pieces) <= 5 for episode in model._method._episodes._open)


class Forbidding(gym.Env):
    """Half of the options are illegal, by the state. The others pay if they are the highest legal one."""

    observation_space = spaces.Discrete(4)

    def __init__(self, action_space):
        self.action_space = action_space
        self.sizes = (
            [2] * action_space.n
            if isinstance(action_space, spaces.MultiBinary)
            else np.ravel(getattr(action_space, "nvec", 6))
        )

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.time = 0
        return 0, {}

    def options(self):
        return [(np.arange(size) + self.state) % 2 == 0 for size in self.sizes]

    def action_masks(self):
        return np.concatenate(self.options())

    def step(self, action):
        picks = list(zip(self.options(), np.ravel(action).astype(int), strict=True))
        assert all(legal[pick] for legal, pick in picks)
        self.state, self.time = int(self.np_random.integers(4)), self.time + 1
        return (
            self.state,
            np.mean([not legal[pick + 1 :].any() for legal, pick in picks]) - 2,
            False,
            self.time == 10,
            {},
        )


@pytest.mark.parametrize(
    ("cls", "space", "kwargs"),
    [
        *((cls, spaces.Discrete(6), {}) for cls in (DeA2C, DePPO, DeDQN)),
        (DeDQN, spaces.Discrete(6), {"explorer_class": "dqn", "double_q": False}),
        (DePPO, spaces.MultiDiscrete([4, 6]), {"exploiter_divergence_coef": 0.01}),
        (DeA2C, spaces.MultiBinary(2), {"policy_kwargs": {"activation_fn": nn.ELU}}),
    ],
)
def test_with_masks_no_move_is_illegal_and_the_task_is_learned(cls, space, kwargs):
    from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate_with_masks

    def env():
        return make_vec_env(lambda: Forbidding(space), 4, seed=0)

    strategies = {"repeat_prob": 0.2, "frontier_share": 0.5, "imitation_coef": 1, "gamma": 0.5, "learning_rate": 3e-3}
    model = cls("MlpPolicy", VecNormalize(env(), norm_obs=False), use_masking=True, seed=0, **strategies, **kwargs)
    assert evaluate_with_masks(model.learn(10_000), env())[0] == -10
    assert evaluate_with_masks(model, env(), deterministic=False)[0] > -15


def test_corrections_use_the_masked_probabilities():
    model = quick(DeA2C, vec(Forbidding, action_space=spaces.Discrete(6)), use_masking=True, learning_rate=0.0, **PLAIN)
    for learner in (model.explorer, model.exploiter):
        learner.policy.action_net.weight.data[:] = 0
    batch = model.learn(10)._main.latest
    assert np.exp(batch.old_log_probs) == pytest.approx(1 / 3) and batch.policy_weights == pytest.approx(1)


def test_masks_that_are_ignored_missing_or_empty_are_named():
    class Stuck(Forbidding):
        def action_masks(self):
            return np.zeros(6, bool)

    with pytest.warns(UserWarning, match="use_masking=True") as caught, pytest.raises(AssertionError):
        quick(DePPO, Forbidding(spaces.Discrete(6))).learn(100)
    assert len(caught) == 1
    for env, message in [
        (Noise(), "needs an environment with"),
        (Stuck(spaces.Discrete(6)), "environment 0 leaves no"),
    ]:
        with pytest.raises(ValueError, match=message):
            quick(DePPO, env, use_masking=True).learn(1)
