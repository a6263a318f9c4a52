"""Our updates against stock SB3's, and against losses written out in torch."""

import copy

import numpy as np
import pytest
import torch as th
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor, NatureCNN
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from torch import nn

from sb3_derl import DeA2C, DeDQN, DePPO, DeSAC, DualValuePPO
from sb3_derl.data.recorder import Recorder
from sb3_derl.data.rollout import Rollout
from sb3_derl.data.transitions import Transitions
from sb3_derl.saving.replay_file import replay_state
from tests.helpers import (
    ACTION_SPACES,
    OBSERVATION_SPACES,
    PLAIN,
    Clock,
    NextTime,
    Noise,
    drawn_from,
    random_transitions,
    vec,
    weights,
)

SHARED = {"learning_rate": 0.01, "n_steps": 8, "gamma": 0.9, "gae_lambda": 0.8, "ent_coef": 0.1, "vf_coef": 0.3}


def rollout_of(steps, log_probs, correction):
    starts = np.concatenate([np.zeros_like(steps.dones[:1]), steps.dones[:-1]])
    return Rollout(steps, log_probs, starts, np.zeros_like(starts), np.zeros_like(starts), correction)


class Mirror(BaseCallback):
    """Hands each rollout of a stock model to one of our learners, with importance weights of 1."""

    def __init__(self, model):
        super().__init__()
        self.learner, self.correction = model._main, "selective" if model.correction == "auto" else model.correction

    def _on_rollout_start(self):
        self.recorder = Recorder(self.training_env, self.model._last_obs, 0)

    def _on_step(self):
        self.recorder.add(*(self.locals[name] for name in ("actions", "new_obs", "rewards", "dones", "infos")), 0)
        return True

    def _on_rollout_end(self):
        steps, buffer = self.recorder.take()[0], self.model.rollout_buffer
        if steps.actions.ndim > 3:
            steps = Transitions(**{**vars(steps), "actions": buffer.actions.copy()})
        self.learner.random.take_over()
        permutation = np.random.permutation
        n_steps, n_envs = steps.rewards.shape
        with pytest.MonkeyPatch.context() as patch:  # stock rows go environment by environment, ours step by step
            patch.setattr(np.random, "permutation", lambda n: (i := permutation(n)) % n_steps * n_envs + i // n_steps)
            self.learner.observe(rollout_of(steps, buffer.log_probs.copy(), self.correction))
            self.learner.train()


class Normed(FlattenExtractor):
    def __init__(self, space):
        super().__init__(space)
        self.flatten = nn.Sequential(nn.Flatten(), nn.BatchNorm1d(self.features_dim))


class Sharper(ActorCriticPolicy):
    def _get_action_dist_from_latent(self, latent_pi):
        return self.action_dist.proba_distribution(5 * self.action_net(latent_pi))


def compare(
    stock_class, our_class, settings, ours_only, policy="MlpPolicy", device="cpu", policy_kwargs=None, **spaces
):
    policy_kwargs = {"activation_fn": nn.Tanh, "optimizer_kwargs": {"eps": 1e-3}, **(policy_kwargs or {})}
    settings = {**SHARED, **settings, "seed": 0, "device": device}
    ours = our_class(policy, vec(Noise, **spaces), policy_kwargs=policy_kwargs, **settings, **ours_only, **PLAIN)
    stock = stock_class(policy, vec(Noise, **spaces), policy_kwargs=dict(policy_kwargs), **settings)
    ours.policy.load_state_dict(stock.policy.state_dict())
    before = weights(stock.policy)
    stock.learn(48, Mirror(ours))
    assert (weights(stock.policy) - before).abs().max() > 1e-3
    th.testing.assert_close(ours.policy.state_dict(), stock.policy.state_dict(), atol=3e-5, rtol=0)
    return ours, stock


A2C_SETTINGS = {"use_rms_prop": False, "normalize_advantage": False}
PPO_SETTINGS = {"batch_size": 6, "n_epochs": 3, "clip_range": 0.05, "normalize_advantage": True}
pytestmark = pytest.mark.filterwarnings("ignore:You have specified a mini-batch", "ignore:You are trying to run")


@pytest.mark.parametrize("correction", ["importance", "truncated", "vtrace", "unbiased"])
@pytest.mark.parametrize("changes", [{}, {"normalize_advantage": True}, {"use_rms_prop": True, "rms_prop_eps": 1e-2}])
def test_an_update_equals_stock_a2c(correction, changes, device):
    ours, stock = compare(A2C, DeA2C, {**A2C_SETTINGS, **changes}, {"correction": correction}, device=device)
    for name in ("train/policy_loss", "train/value_loss", "train/entropy_loss", "train/n_updates"):
        assert ours.exploiter.logger.name_to_value[name] == pytest.approx(stock.logger.name_to_value[name], abs=1e-4)


@pytest.mark.parametrize("correction", [None, "vtrace"])
@pytest.mark.parametrize("changes", [{}, {"clip_range_vf": 0.02}, {"target_kl": 1e-3}, {"normalize_advantage": False}])
def test_an_update_equals_stock_ppo(correction, changes, device):
    compare(PPO, DePPO, {**PPO_SETTINGS, **changes}, {"correction": correction}, device=device)


@pytest.mark.parametrize(("stock", "ours", "settings"), [(A2C, DeA2C, A2C_SETTINGS), (PPO, DePPO, PPO_SETTINGS)])
@pytest.mark.parametrize(
    "variation",
    [
        *({"action_space": ACTION_SPACES[name]} for name in ("multi_discrete", "multi_binary", "box1", "box2x3")),
        {"observation_space": OBSERVATION_SPACES["discrete"]},
        {
            "policy": "MultiInputPolicy",
            "observation_space": OBSERVATION_SPACES["dict"].__class__(a=Noise().observation_space),
        },
        {"policy": Sharper},
        {"policy_kwargs": {"features_extractor_class": Normed, "share_features_extractor": False}},
    ],
)
def test_they_are_equal_for_other_spaces_and_policies(stock, ours, settings, variation):
    compare(stock, ours, settings, {}, **variation)


def test_they_are_equal_for_a_cnn():
    space = OBSERVATION_SPACES["channels_first"]
    settings, nature = {**A2C_SETTINGS, "learning_rate": 1e-3}, {"features_extractor_class": NatureCNN}
    compare(A2C, DeA2C, settings, {}, "CnnPolicy", policy_kwargs=nature, observation_space=space)


def off_policy_step(cls, **kwargs):
    """One SGD step on one-step episodes that another policy took, and what is needed to redo it by hand."""
    policy_kwargs = {"optimizer_class": th.optim.SGD}
    settings = {"learning_rate": 0.1, "n_steps": 6, "ent_coef": 0, "max_grad_norm": 1e9, "normalize_advantage": False}
    model = cls(
        "MlpPolicy", vec(Noise), seed=0, device="cpu", policy_kwargs=policy_kwargs, **settings, **kwargs, **PLAIN
    )
    policy, steps = copy.deepcopy(model.policy), random_transitions()
    steps.terminated[:], steps.truncated[:] = True, False
    behaviour = np.log(np.random.default_rng(0).uniform(0.1, 0.9, (6, 2))).astype(np.float32)
    model._main.observe(rollout_of(steps, behaviour, model.correction))
    model._main.train()
    values, log_probs, _ = policy.evaluate_actions(
        th.tensor(steps.observations).view(12, 3), th.tensor(steps.actions).view(12)
    )

    def check(loss):
        gradient = th.cat([part.flatten() for part in th.autograd.grad(loss, policy.parameters())])
        th.testing.assert_close(weights(model.policy), weights(policy) - 0.1 * gradient)

    return (
        th.tensor(steps.rewards).view(12) - values.view(12),
        log_probs,
        (log_probs - th.tensor(behaviour).view(12)).exp(),
        check,
    )


@pytest.mark.parametrize("correction", ["importance", "truncated", "vtrace"])
def test_dea2c_weights_its_losses(correction):
    errors, log_probs, ratio, check = off_policy_step(DeA2C, correction=correction)
    rho = ratio.detach() if correction == "importance" else ratio.detach().clamp(max=1)
    check((-rho * errors.detach() * log_probs + 0.5 * rho * errors**2).mean())


def test_the_papers_deppo_takes_its_ratio_against_the_behaviour_with_no_second_weight():
    errors, _, ratio, check = off_policy_step(DePPO, correction=None, n_epochs=1)
    check((-th.min(ratio * errors.detach(), ratio.clamp(0.8, 1.2) * errors.detach()) + 0.5 * errors**2).mean())


def train_on(learner, sample):
    learner.sample = lambda _: sample
    learner.train(gradient_steps=1, batch_size=len(sample.returns))
    return learner.logger.name_to_value


def filled_dedqn(**kwargs):
    settings = {"learning_rate": 0.01, "gamma": 0.9, "batch_size": 16, "seed": 0, "device": "cpu"}
    model = DeDQN("MlpPolicy", vec(Noise), learning_starts=999, **settings, **kwargs, **PLAIN).learn(40)
    nn.init.normal_(model.q_net_target.q_net[-1].weight)
    sample = drawn_from(model._method.replay, 16, model.n_steps, 0.9, 0)
    return model, sample, settings


def test_a_plain_q_update_equals_stock_dqn(monkeypatch):
    model, sample, settings = filled_dedqn(n_steps=1, double_q=False, huber_loss=True)
    stock = DQN("MlpPolicy", vec(Noise), buffer_size=10, **settings | {"policy_kwargs": dict(model.policy_kwargs)})
    stock.set_logger(Logger(None, []))
    stock.policy.load_state_dict(model.policy.state_dict())
    dones = np.float32(sample.last_discounts == 0)[:, None]
    arrays = sample.observations, sample.actions, sample.last_observations, dones, sample.returns[:, None]
    monkeypatch.setattr(stock.replay_buffer, "sample", lambda *_, **__: ReplayBufferSamples(*map(th.tensor, arrays)))
    stock.train(1)
    train_on(model._main, sample)
    th.testing.assert_close(weights(model.policy), weights(stock.policy))


@pytest.mark.parametrize("changes", [{}, {"ent_coef": 0.3}, {"use_sde": True}, {"target_entropy": 2.0}])
@pytest.mark.parametrize("shortcuts_off", ["0", "1"])
def test_updates_equal_stock_sac(changes, shortcuts_off, monkeypatch):
    monkeypatch.setenv("SB3_DERL_PLAIN", shortcuts_off)
    settings = {"learning_rate": 0.01, "tau": 0.3, "ent_coef": "auto_0.5", "n_steps": 3, "seed": 0, **changes}
    env = vec(Noise, action_space=ACTION_SPACES["box2x3"])
    steady = {"optimizer_kwargs": {"eps": 1e-3}}  # with its own epsilon, Adam magnifies a 0's rounding
    own = {**PLAIN, "learning_starts": 999, "policy_delay": 1}
    ours = DeSAC("MlpPolicy", env, device="cpu", policy_kwargs=steady, **settings, **own)
    ours.learn(60)
    stock = SAC("MlpPolicy", env, buffer_size=10, device="cpu", policy_kwargs=dict(ours.policy_kwargs), **settings)
    stock.set_logger(Logger(None, []))
    stock.policy.load_state_dict(ours.policy.state_dict())
    before = weights(stock.policy)
    for seed in range(3):
        s = drawn_from(ours._method.replay, 16, 3, 0.9, seed)
        arrays = s.observations, s.actions, s.last_observations, np.zeros((16, 1), np.float32), s.returns[:, None]
        batch = ReplayBufferSamples(*map(th.tensor, (*arrays, s.last_discounts[:, None])))
        monkeypatch.setattr(stock.replay_buffer, "sample", lambda *_, batch=batch, **__: batch)
        th.manual_seed(seed)
        stock.train(1)
        th.manual_seed(seed)
        ours._random.take_over()
        logs = train_on(ours._main, s)
        for name in ("critic_loss", "actor_loss", "ent_coef"):
            assert logs[f"train/{name}"] == pytest.approx(stock.logger.name_to_value[f"train/{name}"], 1e-3)
    assert (weights(stock.policy) - before).abs().max() > 0.02
    th.testing.assert_close(weights(ours.policy), weights(stock.policy), atol=1e-4, rtol=0)


def test_the_actor_and_the_temperature_wait_for_the_critics():
    model = DeSAC("MlpPolicy", "Pendulum-v1", learning_starts=999, policy_delay=3, device="cpu").learn(16)
    model.train(7, 8)
    optimizers = model.critic.optimizer, model.actor.optimizer, model.exploiter.ent_coef_optimizer
    assert [next(iter(optimizer.state.values()))["step"].item() for optimizer in optimizers] == [7, 3, 3]


def test_a_double_n_step_prioritised_loss():
    model, *_ = filled_dedqn(n_steps=3, prioritized_replay=True, huber_loss=False)
    replay = model._method.replay
    model._main.follow(40, 1.0, model.logger)
    replay.current_notes().priorities.follow(np.arange(40), np.arange(40) + 1.0, 1.0)
    sample = drawn_from(replay, 16, 3, 0.9, 0)
    rows, last = th.arange(16), th.tensor(sample.last_observations)
    later = model.q_net_target(last)[rows, model.q_net(last).argmax(1)] * th.tensor(sample.last_discounts)
    targets = th.tensor(sample.returns) + later
    errors = (model.q_net(th.tensor(sample.observations))[rows, sample.actions[:, 0]] - targets).detach().numpy()
    importance = ((sample.rows.min() + 1) / (sample.rows + 1)) ** 0.4
    assert train_on(model._main, sample)["train/loss"] == pytest.approx((importance * errors**2).mean(), rel=1e-4)
    assert replay_state(replay)["priorities"].ravel()[sample.rows] == pytest.approx(np.abs(errors) ** 0.6, rel=1e-3)


def test_the_target_network_follows_softly_on_its_own_interval():
    model = DeDQN("MlpPolicy", vec(Noise), learning_starts=999, tau=0.25, target_update_interval=6, train_freq=10)
    for parameter in model.q_net_target.parameters():
        nn.init.zeros_(parameter)
    model.learn(20)  # 10 vector steps, with an update every 3
    th.testing.assert_close(weights(model.q_net_target), (1 - 0.75**3) * weights(model.q_net))


@pytest.mark.parametrize(
    ("episodic", "bonus_returns"),
    # Bonuses 1, 2, 1 with gamma 0.5, and values of 4 to bootstrap from
    [(False, [1 + 0.5 * 3.5, 2 + 0.5 * 3, 1 + 0.5 * 4]), (True, [1 + 0.5 * 2, 2, 1 + 0.5 * 4])],
)
def test_dual_value_ppo_has_two_advantage_streams(episodic, bonus_returns):
    settings = {"gamma": 0.9, "intrinsic_gamma": 0.5, "gae_lambda": 1, "n_steps": 3, "episodic_intrinsic": episodic}
    model = DualValuePPO("MlpPolicy", Clock(2, reward=1.0), intrinsic_reward=NextTime, device="cpu", **settings)
    model.policy.value_net.weight.data[:], model.policy.value_net.bias.data[:] = 0, th.tensor([10, 4])
    model._method.scale = lambda bonus, gamma: bonus
    batch = model.learn(3)._main.latest
    task_returns = np.array([1 + 0.9, 1, 1 + 0.9 * 10])
    np.testing.assert_allclose(batch.returns.T, [task_returns, bonus_returns], rtol=1e-6)
    np.testing.assert_allclose(batch.advantages, 2 * (task_returns - 10) + np.array(bonus_returns) - 4, rtol=1e-6)


def test_dual_value_ppo_divides_the_bonus_by_the_spread_of_its_discounted_sum():
    scale = DualValuePPO("MlpPolicy", Clock())._method.scale
    np.testing.assert_allclose(scale(np.array([[4.0], [8], [2]]), 0.5)[:, 0], [4, 8, 2] / np.std([4, 10, 7]), rtol=1e-3)
