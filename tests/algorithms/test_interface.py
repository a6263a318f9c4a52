"""What an SB3 user expects of an algorithm."""

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import DQN, PPO, TD3
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.policies import ActorCriticCnnPolicy
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

from sb3_derl import DeA2C, DeDQN, DePPO, DeSAC, DualValuePPO
from tests.helpers import ACTION_SPACES, OBSERVATION_SPACES, REWARDS, VECTOR, Clock, Noise, vec, weights

QUICK = {
    DeA2C: {"n_steps": 5, "explorer_kwargs": {"n_steps": 10}},
    DePPO: {"n_steps": 10, "n_epochs": 1, "explorer_kwargs": {"n_steps": 10}},
    DeDQN: {
        "learning_starts": 10,
        "buffer_size": 100,
        "batch_size": 8,
        "train_freq": 10,
        "explorer_kwargs": {"n_steps": 10},
    },
    DeSAC: {"learning_starts": 10, "buffer_size": 100, "batch_size": 8, "train_freq": 10},
    DualValuePPO: {"n_steps": 10, "n_epochs": 1},
}
every_algorithm = pytest.mark.parametrize("cls", QUICK)
pytestmark = pytest.mark.filterwarnings("ignore:You are trying to run")
IMAGE = OBSERVATION_SPACES["channels_last"]


def fitted(cls, env):
    """DeSAC gets the same environments with Box actions."""
    inner = env
    while hasattr(inner, "venv"):
        inner = inner.venv
    if cls is DeSAC and isinstance(env.action_space, spaces.Discrete):
        for part in getattr(inner, "envs", [inner]):
            part.action_space = part.unwrapped.action_space = ACTION_SPACES["box1"]
        layer = env
        while layer is not None:
            layer.action_space, layer = ACTION_SPACES["box1"], vars(layer).get("venv")
    return env


def quick(cls, env, policy="MlpPolicy", **kwargs):
    env = fitted(cls, env)
    return cls(policy, env, **{"seed": 0, **QUICK[cls], **kwargs})


def assert_trains(model, steps=80):
    learners = model._parts.learners.values()
    before = [weights(learner.policy) for learner in learners]
    model.learn(steps)
    # An on-policy explorer waits for a rollout of its own episodes.
    while not all(learner.n_updates for learner in learners) and model.num_timesteps < 10 * steps:
        model.learn(steps, reset_num_timesteps=False)
    assert not any(weights(learner.policy).equal(old) for learner, old in zip(learners, before, strict=True))
    assert model.action_space.contains(
        model.predict(model.observation_space.sample())[0].astype(model.action_space.dtype)
    )


@every_algorithm
@pytest.mark.parametrize(
    ("policy", "space"),
    [
        ("MlpPolicy", OBSERVATION_SPACES["discrete"]),
        ("MlpPolicy", spaces.MultiDiscrete([3, 4])),
        ("MlpPolicy", OBSERVATION_SPACES["float64"]),
        ("CnnPolicy", IMAGE),
        ("MultiInputPolicy", spaces.Dict(image=IMAGE, index=spaces.Discrete(3), vector=VECTOR)),
    ],
)
def test_policies_and_observations(cls, policy, space, device):
    assert_trains(quick(cls, vec(Noise, observation_space=space), policy, device=device))


@every_algorithm
@pytest.mark.parametrize("name", [name for name in ACTION_SPACES if name != "discrete"])
def test_actions(cls, name):
    env = vec(Noise, action_space=ACTION_SPACES[name])
    if cls is DeDQN or (cls is DeSAC and "box" not in name):
        with pytest.raises(ValueError, match="only (Discrete|Box)"):
            quick(cls, env)
    else:
        assert_trains(quick(cls, env, **({} if cls is DualValuePPO else {"repeat_prob": 0.5})))


@pytest.mark.parametrize(
    ("cls", "kind"), [(c, k) for c in (DeA2C, DePPO, DeDQN, DeSAC) for k in ("a2c", "ppo", "dqn", "sac")]
)
def test_any_explorer_with_any_exploiter(cls, kind):
    if (cls, kind) not in [(DeDQN, "sac"), (DeSAC, "dqn")]:
        env = vec(Noise, action_space=ACTION_SPACES["box2x3" if kind == "sac" else "discrete"])
        own = {"n_steps": 8} if kind in ("a2c", "ppo") else {"learning_starts": 10, "train_freq": 2}
        assert_trains(quick(cls, env, explorer_class=kind, explorer_kwargs=own, imitation_coef=1, intrinsic_coef=1))


@pytest.mark.parametrize(
    "options",
    [{"use_sde": True, "sde_sample_freq": 3}, {"action_noise": OrnsteinUhlenbeckActionNoise(np.zeros(1), np.ones(1))}],
)
def test_desac_with_other_noise(options):
    assert_trains(quick(DeSAC, vec(Noise, 3), explorer_kwargs={"train_freq": 5}, **options))


@pytest.mark.parametrize("squash", [False, True])
def test_state_dependent_exploration(squash):
    env = vec(Noise, action_space=ACTION_SPACES["box2x3"])
    assert_trains(quick(DePPO, env, use_sde=True, sde_sample_freq=4, policy_kwargs={"squash_output": squash}))


@every_algorithm
@pytest.mark.parametrize("name", [*REWARDS, None])
def test_every_reward(cls, name):
    assert_trains(quick(cls, vec(Noise), intrinsic_reward=name, intrinsic_reward_kwargs=name and {"update_every": 7}))


@every_algorithm
@pytest.mark.parametrize(
    "wrap", [VecNormalize, lambda e: VecFrameStack(VecNormalize(e), 2), lambda e: VecNormalize(VecFrameStack(e, 2))]
)
def test_wrappers_and_evaluation(cls, wrap):
    env, eval_env = (wrap(make_vec_env(Clock, 2, env_kwargs={"reward": 1.0})) for _ in range(2))
    evaluation = EvalCallback(fitted(cls, eval_env), eval_freq=20, verbose=0)
    quick(cls, env).learn(80, evaluation)
    assert evaluation.last_mean_reward == 3


@every_algorithm
def test_a_seed_reproduces_a_run_in_either_vec_env(cls):
    def run(seed, vec_env):
        env = make_vec_env(
            "Pendulum-v1" if cls is DeSAC else "CartPole-v1",
            2,
            vec_env_cls=vec_env,
            vec_env_kwargs={"start_method": "fork"} if vec_env is SubprocVecEnv else {},
        )
        model = quick(cls, env, seed=seed, device="cpu", intrinsic_reward_kwargs={"update_every": 9}).learn(200)
        env.close()
        return weights(model.policy)

    assert run(0, DummyVecEnv).equal(run(0, SubprocVecEnv)) and not run(0, DummyVecEnv).equal(run(1, DummyVecEnv))


def test_stock_arguments_configure_the_exploiter_and_some_are_inherited():
    extractor = {"features_extractor_kwargs": {"features_dim": 16}, "net_arch": [7]}
    model = DePPO(
        "CnnPolicy", Noise(IMAGE), 0.02, 12, gamma=0.9, policy_kwargs=extractor, explorer_kwargs={"n_steps": 3}
    )
    assert (
        isinstance(model.exploiter, PPO) and isinstance(model.explorer, PPO) and model.policy is model.exploiter.policy
    )
    assert (model.learning_rate, model.n_steps, model.exploiter.n_steps) == (0.02, 12, 12)
    explorer = model.explorer
    assert (explorer.gamma, explorer.n_steps, explorer.ent_coef, explorer.policy.net_arch) == (0.9, 3, 0.05, [])
    assert isinstance(explorer.policy.features_extractor, NatureCNN) and explorer.policy.features_dim == 16
    assert not {*map(id, explorer.policy.parameters())} & {*map(id, model.policy.parameters())}
    model.ent_coef = 0.5
    assert model.exploiter.ent_coef == 0.5
    assert isinstance(DeDQN("MlpPolicy", Noise()).exploiter, DQN)


def test_a_policy_class_of_the_users_own(tmp_path):
    class Fixed(ActorCriticCnnPolicy):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, activation_fn=nn.ELU, features_extractor_kwargs={"features_dim": 8}, **kwargs)

    model = quick(DeA2C, vec(Noise, observation_space=IMAGE), Fixed)
    assert_trains(model)
    model.save(tmp_path / "model")
    loaded = DeA2C.load(tmp_path / "model")
    assert loaded.policy.activation_fn is nn.ELU and loaded.explorer.policy.features_dim == 8


@pytest.mark.parametrize("explorer_class", [PPO, "ppo", "PPO"])
def test_a_ppo_explorer(explorer_class):
    model = quick(DeA2C, vec(Noise), explorer_class=explorer_class, explorer_kwargs={"n_steps": 8})
    assert isinstance(model.explorer, PPO)
    assert_trains(model)


def test_schedules_reach_both_learners_and_the_bonus():
    def left(progress_remaining):
        return progress_remaining

    class StopHalfWay(BaseCallback):
        def _on_step(self):
            return self.num_timesteps <= 40

    model = quick(
        DeA2C,
        vec(Noise),
        learning_rate=left,
        explorer_kwargs={"learning_rate": left, "n_steps": 20},
        intrinsic_coef=left,
        exploiter_share=0,
    )
    logs = model.learn(80, StopHalfWay()).logger.name_to_value
    assert (logs["train/learning_rate"], logs["explorer/learning_rate"], model.num_timesteps) == (0.5, 0.5, 42)
    assert logs["intrinsic/coef"] == pytest.approx(38 / 80)


@every_algorithm
def test_stopping_and_going_on_loses_no_step(cls):
    class StopOnce(BaseCallback):
        def _on_step(self):
            return self.n_calls != 20

    settings = {"device": "cpu", "learning_rate": 1e-3}  # an automatic rate follows each call's own length
    whole = quick(cls, vec(Noise), **settings).learn(120)
    parts = quick(cls, vec(Noise), **settings).learn(120, StopOnce()).learn(80, reset_num_timesteps=False)
    assert weights(whole.policy).equal(weights(parts.policy))


def test_training_by_episodes():
    model = DeDQN("MlpPolicy", Clock(), train_freq=(2, "episode"), gradient_steps=-1, learning_starts=0).learn(12)
    assert model._n_updates == 12


@every_algorithm
def test_tensorboard_groups_and_the_progress_bar(cls, tmp_path):
    model = quick(cls, make_vec_env(Noise, 2), tensorboard_log=str(tmp_path))
    model.learn(
        200, EvalCallback(fitted(cls, make_vec_env(Noise)), eval_freq=50, verbose=0), log_interval=2, progress_bar=True
    )
    tags = EventAccumulator(str(tmp_path / f"{cls.__name__}_1")).Reload().Tags()["scalars"]
    groups = {"rollout", "eval", "train", "time", "intrinsic", "exploration"}
    assert {tag.split("/")[0] for tag in tags} == groups | (
        set() if cls is DualValuePPO else {"explorer", "decoupling"}
    )


def test_meaningless_arguments_give_one_warning():
    with pytest.warns(UserWarning, match="exploration_fraction.*exploration_final_eps") as caught:
        DeDQN("MlpPolicy", Noise(), exploration_fraction=0.2, exploration_final_eps=0.1)
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"intrinsic_coeff": 1}, "'intrinsic_coeff'. Did you mean 'intrinsic_coef'"),
        ({"learning_rat": 1}, "Did you mean 'learning_rate'"),
        ({"explorer_kwargs": {"ent_coeff": 1}}, "Did you mean 'ent_coef'"),
        ({"explorer_kwargs": {"policy_kwargs": {"net_arc": []}}}, "Did you mean 'net_arch'"),
        ({"intrinsic_reward_kwargs": {"n_grid": 1}}, "Did you mean 'n_grids'"),
        ({"correction": "vtrce"}, "Did you mean 'vtrace'"),
        ({"divergence": "js"}, "Valid: kl, mmd"),
        ({"explorer_class": TD3}, "explorer_class"),
        ({"explorer_class": "sac"}, "needs Box actions"),
        ({"n_steps": 0}, "n_steps must be at least 1"),
        ({"gamma": 1.5}, "gamma must be from 0 to 1"),
        ({"intrinsic_coef": float("nan")}, "intrinsic_coef must be a finite number"),
        ({"env": Noise(spaces.Tuple([VECTOR]))}, "Unsupported observation space"),
        ({"env": Noise(action_space=spaces.Discrete(2, start=1))}, "start at 0"),
    ],
)
def test_mistakes_are_named_at_once(kwargs, message):
    with pytest.raises(ValueError, match=message):
        DeA2C("MlpPolicy", **{"env": Noise(), **kwargs})


@every_algorithm
@pytest.mark.parametrize("what", ["reward", "observation"])
def test_nan_is_refused_before_any_update(cls, what):
    model = quick(cls, VecNormalize(DummyVecEnv([Clock, lambda: Clock(spoil=(2, what, np.nan))])))
    before = weights(model.policy)
    with pytest.raises(ValueError, match=f"Environment 1 returned a NaN or infinite {what} at step 4"):
        model.learn(100)
    assert weights(model.policy).equal(before)


def test_a_learning_rate_set_as_an_attribute_takes_effect():
    model = quick(DeA2C, vec(Noise))
    model.learning_rate = 0.5
    assert model.learn(20).policy.optimizer.param_groups[0]["lr"] == 0.5
