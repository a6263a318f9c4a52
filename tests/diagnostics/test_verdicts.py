"""Each verdict, on a run built to have that cause. Each piece of advice is tested by taking it."""

import re
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import A2C, DQN, PPO, HerReplayBuffer
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.evaluation import evaluate_policy

from benchmarks.known_runs import QUICK, RUNS, SCRAMBLE, Corridor, Matching, Run, rescaled, task
from sb3_derl import DeA2C, DeDQN, DePPO, ExplorationCallback, IntrinsicRewardCallback, diagnose
from sb3_derl_envs import NoisyInputs

pytestmark = pytest.mark.usefixtures("unchecked_distributions")


def sea(size, noisy_inputs=0):
    def make():
        env = gym.make("DeepSea-v0", size=size)
        return NoisyInputs(env, noisy_inputs) if noisy_inputs else env

    return make_vec_env(make, 4, seed=0)


def stock(env, steps, *bonus, **kwargs):
    callbacks = [IntrinsicRewardCallback(*bonus)] if bonus else []
    model = A2C("MlpPolicy", env, seed=0, device="cpu", **QUICK[A2C] | kwargs)
    return model.learn(steps, [*callbacks, ExplorationCallback()])


def score(model, make, deterministic=True):
    return evaluate_policy(model, make_vec_env(make, 4, seed=1), 40, deterministic=deterministic)[0]


def pasted(found, env):
    """The model that the advice's own line builds."""
    names = {"DePPO": DePPO, "DeDQN": DeDQN, "HerReplayBuffer": HerReplayBuffer, "env": env}
    return eval(found.advice.partition("model = ")[2].replace("env", "env, seed=0"), names)


@pytest.mark.parametrize("name", ["robot", "robot that tells", "larger costs", "pole that costs", "endless"])
def test_a_solved_task_is_healthy_whatever_the_sign_of_its_rewards(name):
    assert diagnose(RUNS[name].train(100)).verdict == "healthy"


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1000, 0), (0.001, 0), (1, -5), (1, 5)])
def test_units_do_not_change_a_verdict(scale, shift):
    make = task(rescaled, task("DeepSea-v0", size=18), scale, shift)
    assert diagnose(Run("", A2C, make, 4800).train(0)).verdict == "never_found"


@pytest.mark.parametrize(
    ("make", "verdict"),
    [
        (task("DeepSea-v0", size=14), "never_found"),
        (task(Corridor, 14, door=0.1, tells=True, limit=16), "never_succeeded"),
    ],
)
def test_a_stock_algorithm_that_never_succeeds_is_told_to_explore(make, verdict):
    found = diagnose(Run("", A2C, make, 8000).train(0))
    assert found.verdict == verdict
    model = pasted(found, make_vec_env(make, 4, seed=0)).learn(40_000)
    assert diagnose(model).verdict == "healthy" and score(model, make) > 0.9


def test_hurrying_to_a_reward_that_chance_finds_is_not_called_healthy():
    make = task(rescaled, task("field/MazeDoor-v0"), 1, -0.001)

    class Silent(gym.Wrapper):
        def step(self, action):
            return *self.env.step(action)[:4], {}

    found = diagnose(Run("", PPO, lambda: Silent(make()), 20_000).train(0))
    assert found.verdict == "plateau" and "DePPO(" in found.advice


def test_ours_without_its_exploring_is_told_to_go_back_to_the_defaults():
    run = Run("", DePPO, task("DeepSea-v0", size=14), 25_000, {"intrinsic_reward": None, "frontier_share": 0})
    advice = diagnose(replace(run, steps=8000).train(0)).advice
    changes = eval(f"dict({advice.partition(' with ')[2]})")
    assert changes == {"intrinsic_reward": "auto", "frontier_share": "auto"}
    assert score(run.train(0, **changes), run.task) > 0.9


def test_advice_that_was_taken_is_not_given():
    found = diagnose(replace(RUNS["too long for ours"], steps=6000).train(0))
    assert found.verdict == "never_found" and "Build" not in found.advice and "DePPO(" not in found.advice


def test_a_learning_rate_of_zero():
    run = RUNS["no rate"]
    found = diagnose(run.train(0))
    assert found.verdict == "not_learned"
    rate = float(found.advice.partition("learning_rate=")[2])
    assert score(replace(run, steps=16_000).train(0, learning_rate=rate), run.task) > 30  # chance is 25


def test_a_rising_run_is_told_for_how_long_to_go_on():
    run = Run("", DePPO, task(Matching, 0.0, -1.0, size=8), 6000)
    model = run.train(0)
    found, before = diagnose(model), score(model, run.task, deterministic=False)
    assert found.verdict == "improving"
    eval(re.search(r"model\.learn.*", found.advice)[0])
    assert score(model, run.task, deterministic=False) > before + 1


def test_a_plateau_that_memory_would_pass():
    run = RUNS["T-maze"]
    found = diagnose(run.train(100))
    assert found.verdict == "plateau"
    assert score(pasted(found, make_vec_env(run.task, 4, seed=0)).learn(16_000), run.task) == 1


def test_a_task_with_goals_is_told_of_hindsight():
    make = task(BitFlippingEnv, 8)
    found = diagnose(Run("", DQN, make, 4000).train(0, policy="MultiInputPolicy"))
    model = pasted(found, make_vec_env(make, 2, seed=0)).learn(8000)
    assert score(model, make) > -5 and "HerReplayBuffer" not in diagnose(model).advice  # a failure costs 8


class Guess(gym.Env):
    """One of the first two actions succeeds. Nothing in the run's record shows which."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(8)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        succeeds = bool(action == self.np_random.integers(2))
        return 0, float(succeeds), True, False, {"is_success": succeeds}


def test_a_plateau_of_some_successes_mentions_memory():
    found = diagnose(stock(make_vec_env(Guess, 4, seed=0), 6_000))
    assert found.verdict == "plateau" and "saw earlier" in found.finding
    assert str(found).startswith("Verdict: plateau\n")


class Alternating(gym.Env):
    """It shows nothing, and succeeds once both actions have been taken."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.taken = []
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.taken.append(int(action))
        succeeds = len(set(self.taken)) == 2
        return np.zeros(1, np.float32), float(succeeds), len(self.taken) == 2, False, {"is_success": succeeds}


def test_a_greedy_policy_that_fails_where_the_sampled_one_succeeds():
    model = Run("", PPO, Alternating, 5000).train(0)
    found = diagnose(model, Alternating())
    assert found.verdict == "greedy_fails" and "deterministic=False" in found.advice
    assert re.search(r"[45]\d% of its episodes.*greedy policy scores 0\.", found.finding)
    assert score(model, Alternating, deterministic=False) > 0.3 > score(model, Alternating)


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    """Gives a copy of a model that has learned Matching, with these attributes changed."""
    path = tmp_path_factory.mktemp("learned") / "model"
    Run("", PPO, Matching, 8000).train(0).save(path)

    def load(**changes):
        model = PPO.load(path, make_vec_env(Matching, 4, seed=0), device="cpu")
        vars(model).update(changes)
        return model

    return load


def test_a_run_that_forgets_is_told_to_keep_its_best_model(learned, tmp_path):
    model = learned(ent_coef=100.0, lr_schedule=lambda left: 0.1 if left < 0.4 else 1e-4)
    best = EvalCallback(make_vec_env(Matching), eval_freq=128, best_model_save_path=tmp_path, verbose=0)
    found = diagnose(model.learn(8000, [best, ExplorationCallback()], reset_num_timesteps=False))
    assert found.verdict == "lost" and "best_model_save_path" in found.advice
    assert score(PPO.load(tmp_path / "best_model"), Matching) > score(model, Matching) + 5


def test_a_run_that_too_high_a_rate_wrecks_is_told_a_lower_one(learned):
    found = diagnose(learned(**SCRAMBLE).learn(8000, ExplorationCallback(), reset_num_timesteps=False))
    assert found.verdict == "lost" and "learning_rate=0.0003" in found.advice
    model = learned(**SCRAMBLE | {"lr_schedule": lambda _: 3e-4}).learn(8000, reset_num_timesteps=False)
    assert score(model, Matching) > 35


def test_a_bonus_that_does_not_fade():
    found = diagnose(stock(sea(16, noisy_inputs=2), 6000, "count", {"bins": 1000}, 0.1))
    assert found.verdict == "bonus_does_not_fade" and "Inputs 256, 257 are noise" in found.finding
    assert 'intrinsic_reward="auto"' in found.advice
    before, after = (stock(sea(8, 2), 16_000, *bonus) for bonus in [("count", {"bins": 1000}), ("auto",)])
    assert [evaluate_policy(model, sea(8, 2), 4)[0] > 0.9 for model in (before, after)] == [False, True]


@pytest.mark.parametrize(
    ("size", "steps", "bonus", "verdict"),
    [(10, 24_000, ("auto", None), "bonus_died"), (5, 8000, ("count", None), "bonus_drowns_reward")],
)
def test_a_weight_that_is_far_too_small_or_large(size, steps, bonus, verdict):
    found = diagnose(stock(sea(size), 4000, *bonus, 100 if size == 5 else 1e-5))
    assert found.verdict == verdict and 'intrinsic_coef="auto"' in found.advice
    assert evaluate_policy(stock(sea(size), steps, *bonus, "auto"), sea(size), 4)[0] > 0.9


def test_it_is_too_early_to_judge_a_short_run_from_pictures():
    found = diagnose(DePPO("CnnPolicy", make_vec_env("field/MazePicture-v0", 4), seed=0).learn(4100))
    assert found.verdict == "unknown" and "too early" in found.finding and "model.learn(100_000" in found.advice


def test_a_run_that_nobody_watched():
    assert "ExplorationCallback" in diagnose(A2C("MlpPolicy", sea(3)).learn(20)).advice


@pytest.mark.parametrize("cls", [A2C, DeA2C])
def test_a_loaded_model_says_the_same(cls, tmp_path):
    model = cls("MlpPolicy", sea(4), seed=0).learn(4000, ExplorationCallback())
    model.save(tmp_path / "model")
    assert diagnose(cls.load(tmp_path / "model")) == diagnose(model) and diagnose(model).verdict != "unknown"
