"""Every setting of a built model takes effect and is saved, or is refused by name."""

import copy
import inspect
import io

import numpy as np
import pytest
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import BaseBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.utils import FloatSchedule

from sb3_derl import DeA2C, DeDQN, DePPO, DeSAC, DualValuePPO
from sb3_derl.common.checks import described
from tests.helpers import ACTION_SPACES, Clock, Noise, vec, weights

SMALL = {"policy_kwargs": {"net_arch": [4]}}
PULLED = {"exploiter_divergence_coef": 0.5, "explorer_kwargs": {**SMALL, "n_steps": 6}}
BASES = {
    DeA2C: {**SMALL, **PULLED, "n_steps": 6, "explorer_class": "a2c"},
    DePPO: {**SMALL, **PULLED, "n_steps": 6, "batch_size": 6, "n_epochs": 2, "learning_rate": 0.01},
    DeDQN: {
        **SMALL,
        **PULLED,
        "learning_starts": 8,
        "batch_size": 8,
        "train_freq": 3,
        "target_update_interval": 8,
        "tau": 0.03,
        "cut_returns": True,
        "action_gap_coef": 0.9,
    },
    DeSAC: {
        **SMALL,
        "exploiter_divergence_coef": 0.5,
        "explorer_kwargs": SMALL,
        "learning_starts": 8,
        "batch_size": 8,
        "imitation_coef": 1,
    },
    DualValuePPO: {**SMALL, "n_steps": 6, "batch_size": 6, "n_epochs": 2, "learning_rate": 0.01},
}
#: Another value for each argument. A new argument fails the tests until it is listed here.
OTHERS = {
    **dict.fromkeys(("learning_rate", "gamma", "gae_lambda", "ent_coef", "vf_coef", "tau", "intrinsic_gamma"), 0.37),
    **dict.fromkeys(("intrinsic_coef", "extrinsic_coef", "explorer_divergence_coef", "imitation_coef"), 0.37),
    **dict.fromkeys(("exploiter_divergence_coef", "exploiter_share", "repeat_prob", "rms_prop_eps"), 0.87),
    **dict.fromkeys(("exploration_fraction", "exploration_initial_eps", "exploration_final_eps"), 0.37),
    **dict.fromkeys(("max_grad_norm", "clip_range", "clip_range_vf", "target_kl", "frontier_share"), 1e-5),
    **dict.fromkeys(("n_steps", "batch_size", "train_freq", "gradient_steps", "sde_sample_freq"), 4),
    **dict.fromkeys(("n_epochs", "target_update_interval", "stats_window_size", "seed", "verbose"), 1),
    **dict.fromkeys(("learning_starts", "buffer_size"), 50),
    **dict.fromkeys(("use_rms_prop", "use_sde", "optimize_memory_usage", "prioritized_replay", "huber_loss"), True),
    **dict.fromkeys(("normalize_advantage", "double_q", "scale_inputs", "cut_returns"), False),
    **dict.fromkeys(("rollout_buffer_class", "replay_buffer_class"), BaseBuffer),
    **{f"{name}_kwargs": {"a": 1} for name in ("policy", "explorer", "intrinsic_reward", "rollout_buffer")},
    "replay_buffer_kwargs": {"a": 1},
    "policy_delay": 3,
    "exploiter_eps": 0.87,
    "action_gap_coef": 0.43,
    "episodic_intrinsic": True,
    "use_masking": True,
    "use_sde_at_warmup": True,
    "noise_correlation": 0.37,
    "target_entropy": 3.0,
    "action_noise": NormalActionNoise(np.zeros(1), np.ones(1)),
    "correction": "importance",
    "divergence": "mmd",
    "explorer_class": "dqn",
    "intrinsic_reward": "icm",
    "tensorboard_log": "tb",
    "device": "meta",
    "policy": "CnnPolicy",
}
WITHOUT_A_USE = [(DeDQN, "noise_correlation"), (DeSAC, "frontier_share")]  # for their kind of action
LEAVE_THE_WEIGHTS = ("verbose", "tensorboard_log")
NAMES = [(cls, name) for cls in BASES for name in inspect.signature(cls).parameters if name[0] != "_" and name != "env"]
pytestmark = pytest.mark.usefixtures("in_tmp_path")


class OneSuccess(Noise):
    """Only its third step pays."""

    steps = 0

    def step(self, action):
        self.steps += 1
        return super().step(action)[0], float(self.steps == 3), True, False, {}


def build(cls, name="", **changes):
    env = make_vec_env("Hallway-v0", 2, env_kwargs={"left": 2, "right": 2})
    if name in ("huber_loss", "double_q"):
        env, changes = vec(Noise), {**changes, "learning_rate": 0.05}
    if name == "normalize_values":
        env = vec(Clock, reward=50.0, action_space=ACTION_SPACES["box1" if cls is DeSAC else "discrete"])
    elif cls is DeSAC or name == "noise_correlation":
        env = vec(Noise, action_space=ACTION_SPACES["box1"])
    if name == "cut_returns":  # on which a constructor's "auto" length of a return depends
        changes = {**changes, "n_steps": 5}
    if name == "imitation_coef":
        env = vec(OneSuccess, action_space=env.action_space)
    if name == "sde_sample_freq":
        env, changes = vec(Noise, action_space=ACTION_SPACES["box1"]), {**changes, "use_sde": True}
    return cls("MlpPolicy", env, **{"seed": 0, "device": "cpu", **BASES[cls], **changes})


def trained(model):
    model.learn(120)
    return th.cat([weights(learner.policy) for learner in model._parts.learners.values()])


def reloaded(model):
    file = io.BytesIO()
    model.save(file)
    return type(model).load(file, device="cpu")


def plain(value):
    return value(1.0) if isinstance(value, FloatSchedule) else described(value)


@pytest.mark.parametrize(("cls", "name"), NAMES)
def test_a_setting_of_the_model(cls, name):
    if (cls, name) in WITHOUT_A_USE:
        return
    model = build(cls, name)
    other = not model.normalize_values if name == "normalize_values" else OTHERS[name]
    other = 3 if cls is DeSAC and name in ("target_update_interval", "gradient_steps") else other
    other = 2 if cls is DeDQN and name == "n_steps" else other  # 4 steps are a whole episode, as the default 5 are
    try:
        setattr(model, name, other)
    except ValueError as error:
        assert str(error).startswith(name)
        return
    assert plain(getattr(reloaded(model), name)) == plain(getattr(model, name))
    result = trained(model)
    if name != "normalize_values":  # which, in a constructor, also starts the values at 0
        assert result.equal(trained(build(cls, name, **{name: other})))
    assert result.equal(trained(build(cls, name))) == (name in LEAVE_THE_WEIGHTS)


@pytest.mark.parametrize("kind", ["a2c", "ppo", "dqn", "sac"])
def test_the_settings_of_the_explorer(kind):
    def with_explorer(**changes):
        base = {**SMALL, "n_steps": 6, "learning_rate": 0.01}
        if kind in ("dqn", "sac"):
            base |= {
                "learning_starts": 8,
                "batch_size": 8,
                "train_freq": 3,
                "target_update_interval": 8 if kind == "sac" else 30,
                "tau": 1.0,  # a target that is a small step toward the online network would choose the same actions
                "learning_rate": 0.05,
            }
        if kind == "dqn":  # or it keeps to one action, which every network then ranks first
            base |= {"exploration_initial_eps": 1.0, "exploration_final_eps": 1.0}
        return build(
            DeA2C,
            {"dqn": "double_q", "sac": "noise_correlation"}.get(kind, ""),
            explorer_class=kind,
            exploiter_share=0.5,
            intrinsic_coef=1,  # until the first counts are in, a centred bonus is 0 and teaches nothing
            exploiter_divergence_coef=0.5 * (kind != "sac"),
            explorer_kwargs={**base, **changes},
        )

    usual = trained(with_explorer())
    for name in with_explorer().explorer_kwargs.keys() | {"gamma", "seed", "correction"}:
        model = with_explorer()
        try:
            setattr(model.explorer, name, OTHERS[name])
            model.learn(0)  # a stock algorithm cannot refuse an assignment by itself
        except ValueError as error:
            assert str(error).startswith(name)
            continue
        model = with_explorer()
        setattr(model.explorer, name, OTHERS[name])
        assert plain(getattr(reloaded(model).explorer, name)) == plain(getattr(model.explorer, name)), name
        result = trained(model)
        assert result.equal(trained(with_explorer(**{name: OTHERS[name]}))) and not result.equal(usual), name


def test_a_setting_has_one_home():
    model = build(DePPO)
    model.exploiter.gamma, model.explorer_kwargs["ent_coef"], model.lr_schedule = 0.5, 0.7, lambda _: 0.25
    assert (model.gamma, model.explorer.gamma, vars(model)["gamma"], model.explorer.ent_coef) == (0.5, 0.5, 0.5, 0.7)
    assert reloaded(model).exploiter.lr_schedule(1) == 0.25
    model.explorer.gamma = 2
    with pytest.raises(ValueError, match="gamma must be from 0 to 1"):
        model.learn(1)
    assert model.learn(1).explorer.gamma == 0.5


def test_what_was_off_can_be_turned_on():
    off = {"imitation_coef": 0, "frontier_share": 0, "repeat_prob": 0, "exploiter_share": 0}
    for name in off:
        model = build(DeA2C, **off)
        setattr(model, name, 0.5)
        assert trained(model).equal(trained(build(DeA2C, **{**off, name: 0.5}))), name


def test_a_deep_copy_has_its_own_settings_and_weights():
    model = build(DeA2C)
    twin = copy.deepcopy(model)
    twin.ent_coef = 0.37
    assert trained(twin).equal(trained(build(DeA2C, ent_coef=0.37))) and trained(model).equal(trained(build(DeA2C)))


@pytest.mark.parametrize("cls", BASES)
@pytest.mark.parametrize("shortcuts", ["0", "1"])
def test_other_models_do_not_change_what_a_model_learns(cls, shortcuts, monkeypatch):
    class Meddle(BaseCallback):
        def _on_step(self):
            if self.n_calls % 25 == 0:
                PPO("MlpPolicy", Noise(), n_steps=4, batch_size=4, n_epochs=1, seed=self.n_calls).learn(4)
            self.model.predict(self.locals["new_obs"])
            return True

    monkeypatch.setenv("SB3_DERL_PLAIN", shortcuts)
    alone, disturbed = weights(build(cls).learn(120).policy), build(cls)
    build(cls, seed=1).learn(24)
    assert weights(disturbed.learn(120, Meddle()).policy).equal(alone)
