"""Each verdict on a record that is written by hand, and on runs that users have been misled about."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env

from sb3_derl import DeA2C, ExplorationCallback, diagnose
from sb3_derl.diagnostics.diagnosis import diagnosis_of
from tests.diagnostics.records import chances, record

pytestmark = pytest.mark.usefixtures("unchecked_distributions")
#: The chance of a success at even points of the run.
CURVES = {
    "healthy": [0, 0, 1, 1, 1],
    "improving": [0, 0, 0, 0.3, 0.7],
    "plateau": [0, 0.5, 0.5, 0.5, 0.5],
    "lost": [0, 0.9, 0.9, 0.1, 0.1],
    "not_learned": [0.01] * 5,
    "never_found": [0] * 5,
}


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1000, 0), (0.001, 0), (1, -5), (1, 5000)])
@pytest.mark.parametrize("tells", [True, False])
@pytest.mark.parametrize("verdict", CURVES)
def test_each_verdict_in_any_units(verdict, tells, scale, shift):
    successes = chances(CURVES[verdict])
    assert diagnosis_of(record(successes * scale + shift, successes if tells else None)).verdict == verdict


def test_a_finding_has_its_figures():
    successes = np.repeat([0.0, 1.0], [750, 50])
    assert diagnosis_of(record(5000 + successes, successes)).finding.endswith(
        "The mean return went from 5,000 to 5,000.5, and the best episode had 5,001. "
        "Of the policy's last 100 episodes, 50 succeeded."
    )
    assert "from -1,660 to -13," in diagnosis_of(record(np.repeat([-1660.0, -13.0], 400))).finding


def test_noise_is_neither_a_rise_nor_a_fall():
    verdicts = [diagnosis_of(record(np.random.default_rng(seed).normal(size=800))).verdict for seed in range(100)]
    assert not {"healthy", "lost", "never_found"} & set(verdicts) and verdicts.count("improving") <= 2


def test_one_success_of_the_explorer_means_that_the_goal_was_found():
    successes = np.arange(800) == 100
    found = diagnosis_of(record(successes, successes, own=~successes))
    assert found.verdict == "not_learned" and "1 of the run's 800 episodes" in found.finding


def test_neither_a_reward_that_chance_finds_nor_an_idle_policy_is_called_healthy():
    coin = diagnosis_of(record(0.05 * chances([0.3, 1, 1, 1, 1])))
    idle = diagnosis_of(record(np.interp(np.arange(800), [0, 100, 700], [-30, -30, 0]), peak=0, rare_share=0.1))
    assert (coin.verdict, idle.verdict) == ("plateau", "improving")
    for found in (coin, idle):
        assert "If that is the return you want" in found.advice and "DePPO(" in found.advice
        assert "go on" not in found.advice


@pytest.mark.parametrize(("greedy", "verdict"), [(1.0, "healthy"), (0.5, "plateau"), (0.0, "not_learned")])
def test_a_recent_evaluation_counts_and_an_old_one_does_not(greedy, verdict):
    successes = chances(CURVES["plateau"])
    recent, old = (
        diagnosis_of(record(successes, successes, evaluations=2 * [(step, 1000 * greedy, greedy)]))
        for step in (200_000, 100_000)
    )
    assert recent.verdict == verdict and ("deterministic=False" in recent.advice) == (greedy == 0)
    assert old.verdict == "plateau" and "diagnose(model, env)" in old.advice


def test_five_greedy_failures_do_not_condemn_a_policy_that_fails_often_anyway():
    successes = chances([0, 0.3, 0.3, 0.3])
    assert diagnosis_of(record(successes, successes, evaluations=[(200_000, 0, 0)])).verdict == "plateau"


def test_too_few_episodes_or_steps():
    assert (
        diagnosis_of(record(np.ones(9))).verdict == diagnosis_of(record(np.ones(99), steps=3999)).verdict == "unknown"
    )


class Sign(gym.Env):
    """Naming the sign of the observation pays 1. With no `limit` it never ends."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def __init__(self, limit=10):
        self.limit = limit

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = self.total = 0
        return self.draw(), {}

    def draw(self):
        self.seen = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.seen

    def step(self, action):
        self.time += 1
        reward = float(action == (self.seen[0] > 0))
        return self.draw(), reward, False, self.time == self.limit, {}


class Scheduling(Sign):
    """Each job goes to one of two machines, and the last step charges for the time that they all took."""

    def step(self, action):
        self.total += 0.1 + 0.3 * (action != (self.seen[0] > 0)) + 0.05 * self.np_random.random()
        observation, _, _, is_last, info = super().step(action)
        return observation, -self.total * is_last, is_last, False, info


@pytest.mark.parametrize(("task", "first", "last"), [(Sign, 5, 9), (Scheduling, -2.75, -1.7)])
def test_a_return_that_has_risen_with_no_new_reward_is_learned_or_learning(task, first, last):
    model = A2C("MlpPolicy", make_vec_env(task, 8, seed=0), seed=0)
    found = diagnose(model.learn(8000, ExplorationCallback()))
    assert found.verdict in ("healthy", "improving", "plateau") and (
        "rose" in found.finding or "rising." in found.finding
    )
    before, after = map(float, found.finding.partition("went from ")[2].partition(",")[0].split(" to "))
    assert before == pytest.approx(first, rel=0.25) and after > last


def test_a_solved_task_without_episodes_is_not_lost():
    model = DeA2C("MlpPolicy", make_vec_env(lambda: Sign(None), 4, seed=0), seed=0).learn(12_000)
    found = diagnose(model)
    assert found.verdict in ("healthy", "improving", "plateau") and "reward for a step" in found.finding
    state = model.exploration_state.state_dict()
    late = state["periods"] > 0.7 * state["periods"].max()
    state["history"]["own_reward"][late] = 0.6 * state["history"]["own_steps"][late]  # as under repeated actions
    assert diagnosis_of(state).verdict != "lost"


class Alternating(gym.Env):
    """It shows nothing, and succeeds once both actions have been taken."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.taken = []
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.taken.append(int(action))
        succeeds = len(set(self.taken)) == 2
        return np.zeros(1, np.float32), float(succeeds), len(self.taken) == 2, False, {"is_success": succeeds}


def test_a_greedy_policy_that_fails_where_the_sampled_one_succeeds():
    evaluation = EvalCallback(make_vec_env(Alternating), eval_freq=32, verbose=0)
    model = PPO("MlpPolicy", make_vec_env(Alternating, 8), n_steps=512, batch_size=4096, n_epochs=1, seed=0)
    model.learn(4096, [ExplorationCallback(), evaluation])
    for found in (diagnose(model), diagnose(model, Alternating())):
        assert str(found).startswith("Verdict: not_learned\n") and "deterministic=False" in found.advice
        assert "The greedy policy succeeds in 0%." in found.finding


def test_a_run_that_nobody_watched():
    assert "ExplorationCallback" in diagnose(A2C("MlpPolicy", Sign()).learn(20)).advice


@pytest.mark.parametrize("cls", [A2C, DeA2C])
def test_a_loaded_model_says_the_same(cls, tmp_path):
    model = cls("MlpPolicy", make_vec_env(Sign, 16), seed=0).learn(4000, ExplorationCallback())
    model.save(tmp_path / "model")
    assert diagnose(cls.load(tmp_path / "model")) == diagnose(model) and diagnose(model).verdict != "unknown"
