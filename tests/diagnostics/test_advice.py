"""Advice is tested by pasting its lines."""

from copy import deepcopy
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import QRDQN, TRPO, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_derl import DeA2C, DeDQN, DePPO, DeSAC, DualValuePPO, ExplorationCallback, diagnose, record_episode
from sb3_derl.diagnostics.diagnosis import diagnosis_of
from sb3_derl_envs import Bystanders
from tests.diagnostics.records import chances, record
from tests.helpers import ACTION_SPACES, Noise, weights

pytestmark = pytest.mark.usefixtures("unchecked_distributions")
CLASSES = {cls.__name__: cls for cls in (DeA2C, DeDQN, DePPO, DeSAC, PPO)}
DISCRETE, BOX = Noise, partial(Noise, action_space=ACTION_SPACES["box1"])


def advice_for(model, curve=(0,), **changes):
    """For this model, had its chance of success followed the curve."""
    if not model.num_timesteps:
        model.learn(0, ExplorationCallback())
    successes = chances(curve)
    facts = model.exploration_state.state_dict()["facts"]
    return diagnosis_of(record(successes, successes, facts=facts, **changes)).advice


def pasted(advice, model, env, **names):
    """The model after the first line that changes it."""
    names |= {**CLASSES, "model": model, "env": env}
    exec(next(line for line in advice.splitlines() if ": model" in line).partition(": ")[2], names)
    return names["model"]


class Masked(Noise):
    def action_masks(self):
        return np.array([True, False, True])

    def step(self, action):
        assert action != 1
        return super().step(action)


class OwnPolicy(ActorCriticPolicy):
    pass


def half(progress):
    return 1e-3 * progress


NETWORKS = {"net_arch": [8], "activation_fn": th.nn.ELU}


@pytest.mark.parametrize(
    ("cls", "policy", "task", "given", "ours"),
    [
        (PPO, "MlpPolicy", BOX, {"n_steps": 64, "clip_range": 0.1, "learning_rate": half, "use_sde": True}, DePPO),
        (PPO, OwnPolicy, DISCRETE, {"policy_kwargs": NETWORKS}, DePPO),
        (MaskablePPO, "MlpPolicy", Masked, {"ent_coef": 0.02}, DePPO),
        (RecurrentPPO, "MlpLstmPolicy", DISCRETE, {"policy_kwargs": {"lstm_hidden_size": 8}}, DePPO),
        (A2C, "MlpPolicy", DISCRETE, {"n_steps": 7, "policy_kwargs": NETWORKS}, DeA2C),
        (DQN, "MlpPolicy", DISCRETE, {"buffer_size": 500, "n_steps": 3, "policy_kwargs": NETWORKS}, DeDQN),
        (SAC, "MlpPolicy", BOX, {"buffer_size": 500, "tau": 0.1, "policy_kwargs": NETWORKS}, DeSAC),
        (TD3, "MlpPolicy", BOX, {}, DeSAC),
        (QRDQN, "MlpPolicy", DISCRETE, {}, DeDQN),
        (TRPO, "MlpPolicy", DISCRETE, {}, DePPO),
        (DualValuePPO, "MlpPolicy", DISCRETE, {}, DePPO),
    ],
)
def test_the_line_for_a_stock_algorithm_keeps_the_arguments_and_runs(cls, policy, task, given, ours):
    model = cls(policy, task(), gamma=0.9, seed=3, **deepcopy(given))
    new = pasted(advice_for(model), model, task()).learn(16)
    assert type(new) is ours and (new.gamma, new.seed) == (0.9, 3)
    assert getattr(new, "use_masking", False) == (cls is MaskablePPO)
    assert (type(new.policy) is OwnPolicy) == (policy is OwnPolicy)
    for name, value in given.items():
        kept = new.clip_range(1) if name == "clip_range" else getattr(new, name)
        assert kept.items() >= value.items() if name == "policy_kwargs" else kept == value


def test_a_line_has_no_argument_that_the_script_did_not_give():
    for cls, task in [(PPO, DISCRETE), (A2C, DISCRETE), (DQN, DISCRETE), (SAC, BOX), (DePPO, BOX), (DeDQN, DISCRETE)]:
        assert advice_for(cls("MlpPolicy", task())).splitlines()[0].endswith('("MlpPolicy", env)')
    assert '("MlpLstmPolicy", env)' in advice_for(DePPO("MlpPolicy", DISCRETE()), [0.5])


@pytest.mark.parametrize(
    ("task", "path"),
    [
        (DISCRETE, [DQN, DeDQN, DePPO]),
        (BOX, [A2C, DeA2C, DePPO, DeSAC]),
        (partial(BitFlippingEnv, 4), [PPO, DeDQN]),
        (partial(BitFlippingEnv, 4, continuous=True), [DePPO, DeSAC]),
    ],
)
def test_failing_again_and_again_leads_through_other_algorithms_to_demonstrations(task, path):
    model = path[0]("MlpPolicy" if task in (DISCRETE, BOX) else "MultiInputPolicy", task(), gamma=0.9)
    for cls in path[1:]:
        model = pasted(advice_for(model), model, task())
        assert type(model) is cls and model.gamma == 0.9
    assert advice_for(model) == (
        "Show it some good episodes: model.add_demonstrations(episodes).learn(200_000, reset_num_timesteps=False)"
    )


def test_the_line_for_demonstrations_runs_and_is_given_once():
    model = DePPO("MlpPolicy", DISCRETE())
    episode = {"observations": np.zeros((2, 3), np.float32), "actions": [0], "rewards": [1.0]}
    episode |= {"terminations": [True], "truncations": [False]}
    assert pasted(advice_for(model).replace("200_000", "8"), model, None, episodes=[episode]).num_timesteps
    assert "demonstrations" not in advice_for(model)


def test_a_script_with_hindsight_keeps_it():
    env, settings = BitFlippingEnv(4), {"n_sampled_goal": 2}
    model = DQN("MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, replay_buffer_kwargs=settings)
    assert pasted(advice_for(model), model, env).replay_buffer.n_sampled_goal == 2


def test_going_on_needs_evidence_and_is_not_advised_twice_for_a_flat_line():
    model = DePPO("MlpPolicy", DISCRETE())
    assert advice_for(model, [0, 0, 0.3, 0.7]).endswith("so go on: model.learn(200_000, reset_num_timesteps=False)")
    assert "The first success came only at step" in advice_for(model, [0, 0, 0, 0.01])
    assert "model.learn(100_000," in advice_for(model, steps=8000, rare_share=0.1)
    assert "go on" not in advice_for(model, steps=108_000, rare_share=0.1)
    assert "go on" not in advice_for(model, steps=8000, rare_share=0.0)
    assert "go on" not in advice_for(model, [0, 0.02, 0, 0, 0])


def test_a_return_that_rises_toward_a_goal_is_evidence_too():
    facts = DePPO("MlpPolicy", DISCRETE()).learn(0).exploration_state.facts
    found = diagnosis_of(record(np.arange(800.0), np.zeros(800), facts=facts))
    assert found.verdict == "never_found" and found.advice.startswith("The return is still rising, so go on")


def test_drifting_inputs_are_named():
    env = make_vec_env(lambda: Bystanders(gym.make("MountainCar-v0"), "drift", 60), 4, seed=0)
    state = DePPO("MlpPolicy", env, seed=0).learn(4200).exploration_state.state_dict()
    found = diagnosis_of(state | {"steps": 200_000})
    assert "bystanders, which the agent does not affect: 2 to 61." in found.finding
    assert "take them out of the observation" in found.advice and "go on" not in found.advice


@pytest.mark.parametrize(
    ("space", "inputs", "found", "names"),
    [
        (spaces.Box(0, 1, (9,)), [7, 2, 5], [True, False, True], [7, 5]),
        (spaces.Dict(hook=spaces.Box(0, 1, (2,)), crate=spaces.Discrete(3)), None, [1, 0, 1], ["crate[0]", "hook[1]"]),
        (spaces.Dict(hook=spaces.Box(0, 1, (2,)), crate=spaces.Discrete(3)), ["hook"], [True, False], ["hook[0]"]),
    ],
)
def test_bystanders_are_named_as_in_the_whole_observation(space, inputs, found, names):
    policy = "MultiInputPolicy" if isinstance(space, spaces.Dict) else "MlpPolicy"
    model = DePPO(policy, Noise(space), intrinsic_reward_kwargs={"inputs": inputs})
    model.reward_module.encoder.survey.is_bystander[:] = found
    assert model.exploration_state.state_dict()["noisy_inputs"] == names
    assert f"affect: {', '.join(map(str, names))}." in diagnosis_of(record([0] * 80, noisy_inputs=names)).finding


@pytest.mark.usefixtures("brief_cloning")
def test_a_line_that_builds_a_model_keeps_the_demonstrations():
    env = DISCRETE()
    episodes = [record_episode(env, lambda env, _: env.action_space.sample())]
    model = DeA2C("MlpPolicy", env).add_demonstrations(episodes)
    new = pasted(advice_for(model), model, env, episodes=episodes)
    assert type(new) is DePPO and len(new._method.head_start.demonstrations) == 1


@pytest.mark.parametrize(("successes", "advice"), [(27, "Nothing needs changing."), (23, "deterministic=False")])
def test_a_greedy_policy_that_often_fails_is_not_called_fine(successes, advice):
    sampled = chances([0, 0.95, 0.95])
    found = diagnosis_of(record(sampled, sampled), [(1, 1)] * successes + [(0, 0)] * (30 - successes))
    assert found.verdict == "healthy" and advice in found.advice


@pytest.mark.parametrize(("cls", "task"), [(DePPO, DISCRETE), (DeDQN, DISCRETE), (DeSAC, BOX)])
def test_inputs_are_advised_once_where_states_do_not_recur_and_the_trained_networks_stay(cls, task):
    model, env = cls("MlpPolicy", task(), gamma=0.9, seed=0).learn(140), task()
    crowd = {"coverage": {"count": 36_000}, "rare_share": 0.8}
    new = pasted(advice_for(model, **crowd), model, env, inputs=[0, 1])
    assert new.intrinsic_reward_kwargs == {"inputs": [0, 1]} and new.gamma == 0.9
    assert weights(new.policy).equal(weights(model.policy))
    assert "inputs" not in advice_for(new.learn(16), **crowd).replace("{'inputs': [0, 1]}", "")


def test_ours_without_its_exploring_is_told_to_go_back_to_the_defaults():
    settings = {"intrinsic_reward": "count", "intrinsic_reward_kwargs": {"bins": 9}, "frontier_share": 0}
    model = DePPO("MlpPolicy", DISCRETE(), n_steps=32, **settings)
    new = pasted(advice_for(model), model, DISCRETE())
    assert (new.intrinsic_reward, new.frontier_share, new.n_steps) == ("auto", "auto", 32)
    assert "defaults" not in advice_for(new)


@pytest.mark.parametrize(("rate", "curve"), [(0.0, [0.01]), (0.1, [0, 1, 0, 0])])
def test_a_learning_rate_that_is_far_off(rate, curve):
    model = PPO("MlpPolicy", DISCRETE(), learning_rate=rate, n_steps=64)
    new = pasted(advice_for(model, curve), model, DISCRETE())
    assert (new.learning_rate, new.n_steps) == (3e-4, 64)


def test_a_lost_run_is_told_to_keep_its_best_model_unless_it_could(in_tmp_path):
    model, curve = DePPO("MlpPolicy", DISCRETE()), [0, 1, 0, 0]
    advice = advice_for(model, curve).replace("200_000", "8")
    pasted(advice, model, None, eval_env=make_vec_env(DISCRETE), EvalCallback=partial(EvalCallback, eval_freq=8))
    assert DePPO.load("best/best_model").num_timesteps
    assert "best" not in advice_for(model, curve, evaluations=[(50_000, 1.0, 1.0)])


class TMaze(gym.Env):
    """The first observation says which way to turn, two steps later."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        self.time += 1
        is_right = bool(self.time == 3 and action == self.cue)
        return min(self.time + 1, 3), float(is_right), self.time == 3, False, {"is_success": is_right}


def test_a_plateau_that_memory_passes():
    env = make_vec_env(TMaze, 4, seed=0)
    model = A2C("MlpPolicy", env, n_steps=250, seed=0).learn(4000, ExplorationCallback())
    found = diagnose(model)
    assert found.verdict == "plateau"
    assert evaluate_policy(pasted(found.advice.splitlines()[-1], model, env).learn(6000), env, 20)[0] == 1
