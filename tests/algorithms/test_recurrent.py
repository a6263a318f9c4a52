"""Memory: the fast path against an LSTM stepped one step at a time, and states that never leak."""

import json

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate_with_masks
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from sb3_contrib.common.recurrent.type_aliases import RNNStates
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv
from torch import nn

from sb3_derl import DeA2C, DeDQN, DePPO, DeSAC
from sb3_derl.common.fast.lstm import process_sequences
from sb3_derl.data.rollout import join_rollouts
from tests.algorithms.test_habits import Forbidding
from tests.algorithms.test_interface import IMAGE, assert_trains, fitted, quick
from tests.helpers import ACTION_SPACES, PLAIN, VECTOR, Noise, python, samples, vec, weights

both = pytest.mark.parametrize("cls", [DeA2C, DePPO])
SMALL = {"lstm_hidden_size": 5, "net_arch": [4]}
KINDS = [{}, {"n_lstm_layers": 2}, {"shared_lstm": True, "enable_critic_lstm": False}, {"enable_critic_lstm": False}]


@pytest.mark.parametrize("seed", range(12))
def test_whole_sequences_give_the_outputs_and_gradients_of_single_steps(seed):
    rng = np.random.default_rng(seed)
    th.manual_seed(seed)
    n_sequences, n_steps, layers = rng.integers(1, 5), rng.choice([1, 7, 150]), int(rng.integers(1, 3))
    lstm, features = nn.LSTM(3, 4, layers), th.randn(n_sequences * n_steps, 3, requires_grad=True)
    state = tuple(th.randn(2, layers, n_sequences, 4))
    starts = th.tensor(rng.random(len(features)) < rng.choice([0, 0.05, 0.5, 1])).float()

    expected = []
    for sequence in range(n_sequences):
        own = tuple(part[:, sequence, None] for part in state)
        for row in range(sequence * n_steps, (sequence + 1) * n_steps):
            output, own = lstm(features[row].view(1, 1, 3), tuple((1 - starts[row]) * part for part in own))
            expected.append(output.view(4))

    mixture, results = th.randn(len(features), 4), []
    for outputs in (th.stack(expected), process_sequences(features, state, starts, lstm)[0]):
        results.append([outputs, *th.autograd.grad((outputs * mixture).sum(), [features, *lstm.parameters()])])
    th.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def stepped(policy, steps, env):
    """A stock policy on one environment's steps, one at a time: its log-probabilities, values, and next values."""
    blank = (th.zeros(policy.lstm_hidden_state_shape),) * 2
    state, results, one = RNNStates(blank, blank), [], th.zeros(1)
    for step in range(len(steps.rewards)):
        now, following = (th.tensor(own[step, env, None]) for own in (steps.observations, steps.next_observations))
        value, log_prob, _ = policy.evaluate_actions(now, th.tensor(steps.actions[step, env, None]), state, one)
        state = policy(now, state, one)[3]
        results.append([log_prob.item(), value.item(), policy.predict_values(following, state.vf, one).item()])
        if steps.dones[step, env]:
            state = RNNStates(blank, blank)
    return np.array(results).T


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("actions", ["discrete", "box1", "multi_discrete"])
def test_each_learner_remembers_its_own_episode_whoever_acts_and_bootstraps_from_that_state(kind, actions):
    env = DummyVecEnv([lambda n=n: Noise(action_space=ACTION_SPACES[actions], length=n) for n in (4, 7, 23)])
    still = {"learning_rate": 0.0, "n_steps": 10, "gae_lambda": 0, "gamma": 0.99}
    mixed = {"exploiter_share": 0.5, "repeat_prob": 0.2, "normalize_values": False, "correction": "truncated"}
    model = DeA2C(
        "MlpLstmPolicy", env, policy_kwargs=SMALL | kind, explorer_kwargs=still, device="cpu", seed=0, **still, **mixed
    )
    # The explorer is shown all steps here, in their order, to check its state in the exploiter's episodes too.
    model._method._give_to_explorer = lambda rollout, _: model._method.explorer.observe(rollout)
    seen = {role: [] for role in model._parts.learners}
    for role, learner in model._parts.learners.items():
        nn.init.normal_(learner.policy.action_net.weight)
        learner.update = lambda own=learner, role=role: seen[role].append((r := own.take_rollout(), own.estimate(r)))
    model.learn(120)
    for role, learner in model._parts.learners.items():
        rollouts, estimates = zip(*seen[role], strict=True)
        steps = join_rollouts(rollouts).steps
        assert join_rollouts(rollouts).is_scripted.any() and steps.truncated.any()
        log_probs, values, next_values = np.stack([stepped(learner.policy, steps, env) for env in range(3)], axis=-1)
        errors = steps.rewards + 0.99 * next_values * ~steps.terminated - values
        np.testing.assert_allclose(np.concatenate([own[2] for own in estimates]), log_probs.ravel(), atol=1e-4)
        np.testing.assert_allclose(np.concatenate([own[0].advantages for own in estimates]), errors, atol=1e-4)


@pytest.mark.parametrize(("n_steps", "batch_size"), [(12, 4), (12, 24), (10, 4)])
def test_a_minibatch_starts_from_the_state_at_its_first_step(n_steps, batch_size):
    sizes = {"n_steps": n_steps, "batch_size": batch_size, "policy_kwargs": SMALL, "device": "cpu"}
    model = DePPO("MlpLstmPolicy", vec(Noise, 3), learning_rate=0.0, **sizes, **PLAIN).learn(6 * n_steps)
    learner, network, rows = model._main, model._main.network, 0
    for batch in learner.minibatches(join_rollouts(learner._parts), learner.latest, batch_size):
        values, log_probs, _ = network.evaluate(network.inputs(batch.sequences), network.action_tensor(batch.actions))
        np.testing.assert_allclose(values.detach(), batch.old_values, atol=1e-5)
        np.testing.assert_allclose(log_probs.detach(), batch.old_log_probs, atol=1e-5)
        rows += len(values)
    assert rows == 36


@both
def test_the_shortcuts_train_as_the_plain_way_does(cls, monkeypatch):
    model = quick(cls, vec(Noise), "MlpLstmPolicy", policy_kwargs=SMALL, device="cpu").learn(100)
    network, results = model._main.network, []
    batch = model._main.make_batch(model._method.latest)
    for plain in "01":
        monkeypatch.setenv("SB3_DERL_PLAIN", plain)
        network.inspect()
        assert network.takes_the_shortcut == (plain == "0")
        outputs = network.evaluate(network.inputs(batch.sequences), network.action_tensor(batch.actions))
        results.append([*outputs, *th.autograd.grad(sum(x.square().sum() for x in outputs), model.policy.parameters())])
    th.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@both
@pytest.mark.parametrize(
    ("policy", "space", "kwargs"),
    [
        ("CnnLstmPolicy", IMAGE, {}),
        ("MultiInputLstmPolicy", spaces.Dict(image=IMAGE, vector=VECTOR), {}),
        (RecurrentActorCriticPolicy, spaces.Discrete(5), {"noise_correlation": 0.5}),
        ("MlpLstmPolicy", VECTOR, {"use_sde": True, "exploiter_divergence_coef": 0.1}),
    ],
)
def test_policies_spaces_saving_and_another_number_of_environments(cls, policy, space, kwargs, device, tmp_path):
    def env(n_envs):
        return vec(Noise, n_envs, observation_space=space, action_space=ACTION_SPACES["box1"])

    model = quick(cls, env(2), policy, policy_kwargs=SMALL, device=device, **kwargs)
    assert_trains(model)
    model.save(tmp_path / "model")
    loaded = cls.load(tmp_path / "model", env(3), device=device)
    assert weights(loaded.policy).equal(weights(model.policy)) and loaded.explorer.policy.lstm_actor.hidden_size == 5
    assert loaded.learn(60, EvalCallback(env(1), eval_freq=10, verbose=0, warn=False)).num_timesteps == 60


class Recall(gym.Env):
    """Name, on the fifth step, the bit that was shown before the first."""

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.bit, self.time = int(self.np_random.integers(2)), 0
        return self.bit, {}

    def step(self, action):
        self.time += 1
        return 2, float(self.time == 5 and action == self.bit), self.time == 5, False, {}


@both
def test_a_task_that_needs_memory_is_learned_and_the_export_acts_alike_without_this_package(cls, tmp_path):
    model = cls("MlpLstmPolicy", make_vec_env(Recall, 4), seed=0).learn(12_000)
    assert evaluate_policy(model, make_vec_env(Recall, 2), 20)[0] == 1
    model.save_exploiter(tmp_path / "stock")
    play = """
actions, state = [], None
for step, seen in enumerate([0, 2, 2, 2, 2, 1, 2, 2, 2, 2]):
    action, state = model.predict(np.array([seen]), state, np.array([step % 5 == 0]), deterministic=True)
    actions.append(int(action[0]))
"""
    load = "import sys; sys.modules['sb3_derl'] = None\nimport numpy as np, sb3_contrib\n"
    load += "model = sb3_contrib.RecurrentPPO.load(sys.argv[1])"
    exec(play, names := {"model": model, "np": np})
    assert json.loads(python(f"{load}{play}print(actions)", tmp_path / "stock")) == names["actions"]
    assert names["actions"][4::5] == [0, 1]


@pytest.mark.parametrize("space", [spaces.Discrete(6), spaces.MultiDiscrete([4, 6])])
def test_masks_work_with_memory(space):
    def env():
        return make_vec_env(lambda: Forbidding(space), 4, seed=0)

    settings = {"use_masking": True, "gamma": 0.5, "learning_rate": 5e-3, "policy_kwargs": {"lstm_hidden_size": 16}}
    model = DePPO("MlpLstmPolicy", env(), n_steps=32, batch_size=128, seed=0, **settings).learn(8_000)
    assert evaluate_with_masks(model, env())[0] > -10.5


def test_starting_from_recurrent_ppo_gives_its_actions(tmp_path):
    stock, states = RecurrentPPO("MlpLstmPolicy", Noise(), seed=0), samples(VECTOR, (50,), 0)
    stock.save(tmp_path / "stock")
    model = DePPO.from_stock(tmp_path / "stock", Noise())
    np.testing.assert_equal(*(own.predict(states, deterministic=True)[0] for own in (model, stock)))
    assert type(model.exploiter) is RecurrentPPO


@pytest.mark.parametrize("cls", [DeDQN, DeSAC])
@pytest.mark.parametrize("policy", ["MlpLstmPolicy", RecurrentActorCriticPolicy])
def test_the_off_policy_algorithms_name_what_to_use_instead(cls, policy):
    with pytest.raises(ValueError, match="frame stacking.*DePPO"):
        cls(policy, fitted(cls, Noise()))
