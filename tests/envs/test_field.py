import sys

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_derl.experiments.sweep_file import SweepFile
from sb3_derl.zoo.configs import SHIPPED
from sb3_derl_envs import ActionRepeat, Coin, NoisyInputs, NoisyRewards, RescaleInputs, RescaleRewards
from sb3_derl_envs.field import TASKS
from tests.helpers import Clock, python

pytestmark = pytest.mark.filterwarnings("ignore:.*is out of date", "ignore:.*Overriding environment")


def play(name, steps=12):
    env = DummyVecEnv([lambda: gym.make(f"field/{name}-v0")])
    env.seed(3)
    env.action_space.seed(3)
    seen = [env.reset()]
    for _ in range(steps):
        seen.append(env.step(np.array([env.action_space.sample()]))[:3])
    env.close()
    return seen


@pytest.mark.parametrize("name", TASKS)
def test_every_task_steps_and_a_seed_repeats_it(name):
    np.testing.assert_equal(play(name), play(name))


def test_the_two_sweeps_cover_the_tasks_and_set_only_budgets():
    for kind, space, count in [("discrete", gym.spaces.Discrete, 11), ("continuous", gym.spaces.Box, 6)]:
        plan = SweepFile(SHIPPED / f"sweeps/field-{kind}.yml")
        assert len(plan.marks) == count and all(isinstance(gym.make(env).action_space, space) for env in plan.envs)
        bare = [run for run in plan.runs() if "bonus" not in run.method and "Tuned" not in run.method]
        assert {key for run in bare for key in run.settings["hyperparams"]} == {"n_timesteps", "n_envs", "policy"}


@pytest.mark.parametrize(("name", "length"), [("CliffWalking", 200), ("FarMaze", 150), ("SparseSwingup", 250)])
def test_episode_lengths_count_decisions(name, length):
    env = gym.make(f"field/{name}-v0")
    env.reset(seed=0)
    still = np.zeros(env.action_space.shape, env.action_space.dtype)[()]
    assert [env.step(still)[3] for _ in range(length)] == [False] * (length - 1) + [True]


def test_the_far_maze_starts_and_ends_in_its_cells_after_every_reset():
    env = gym.make("field/FarMaze-v0")
    for seed in (0, None, None):
        observation, _ = env.reset(seed=seed)
        cells = [
            env.unwrapped.maze.cell_xy_to_rowcol(observation[f"{k}_goal"]).tolist() for k in ("achieved", "desired")
        ]
        assert cells == [[1, 1], [6, 6]]


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("LunarLander", "Box2D", "field"),
        ("Freeway", "minatar.gym", "field"),
        ("RepeatPrevious", "popgym", "field"),
        ("MyWayHome", "vizdoom.gymnasium_wrapper", "doom"),
        ("AtariFreeway", "ale_py", "atari"),
    ],
)
def test_a_missing_package_says_what_to_install(name, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(gym.error.DependencyNotInstalled, match=f"needs {module}.*`{extra}` extra"):
        gym.make(f"field/{name}-v0")


def test_importing_loads_none_of_their_packages():
    loaded = python("import sys; from sb3_derl import *; print(*sys.modules)").split()
    heavy = {"Box2D", "bsuite", "dm_control", "gymnasium_robotics", "minatar", "mujoco", "popgym", "shimmy", "vizdoom"}
    assert not heavy & {*loaded}


def test_action_repeat_sums_rewards_and_stops_at_the_end():
    env = ActionRepeat(Clock(6, reward=1.0))
    env.reset()
    assert [env.step(0)[1:3] for _ in range(2)] == [(4, False), (2, True)]


def test_noisy_inputs_are_uniform_and_leave_the_task_alone():
    plain, noisy = gym.make("FrozenLake-v1"), NoisyInputs(gym.make("FrozenLake-v1"), 3)
    rows = []
    for seed in range(300):
        plain.reset(seed=seed), noisy.reset(seed=seed)
        rows.append(noisy.step(2)[0])
        assert rows[-1][:16].argmax() == plain.step(2)[0] and noisy.observation_space.contains(rows[-1])
    assert np.quantile(np.array(rows)[:, 16:], [0.25, 0.75]) == pytest.approx([0.25, 0.75], abs=0.04)


def test_the_wrappers_that_make_variants():
    def episode(env):
        return [env.reset(seed=0)[0][0], *((step[0][0], step[1]) for step in (env.step(0) for _ in range(3)))]

    coin = Coin(Clock(reward=1.0), lambda time: time[0] >= 2, 0.5)
    assert episode(coin) == episode(coin) == [0, (1, 1), (2, 1.5), (3, 1)]
    rescaled = RescaleInputs(RescaleRewards(Clock(reward=2.0), 10, -1), 1000, 5)
    assert episode(rescaled) == [5, (1005, 19), (2005, 19), (3005, 19)]
    noisy = NoisyRewards(Clock(9999, reward=1.0), 0.1)
    assert episode(noisy) == episode(noisy)
    rewards = [noisy.step(0)[1] for _ in range(2000)]
    assert (np.mean(rewards), np.std(rewards)) == pytest.approx((1, 0.1), abs=0.01)


@pytest.mark.parametrize("name", [name for name, (builder, _) in TASKS.items() if builder == "variant"])
def test_a_variant_differs_from_its_task_and_is_scored_by_that_tasks_rewards(name):
    def steps(task, **kwargs):
        env = gym.make(f"field/{task}-v0", **kwargs)
        env.reset(seed=0), env.action_space.seed(0)
        seen = []
        for _ in range(1500):
            observation, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            seen.append((reward, gym.spaces.flatten(env.observation_space, observation).sum()))
            if terminated or truncated:
                env.reset()
        return np.array(seen)

    plain = steps(TASKS[name][1]["base"])
    assert (steps(name, for_scoring=True)[:, 0] == plain[:, 0]).all()
    assert (steps(name) != plain).any() or name == "FrozenLakeSmallRewards"  # where random steps earn nothing


def test_each_seed_has_its_own_maze_and_tuned_methods_take_the_zoos_settings():
    runs = SweepFile(SHIPPED / "sweeps/field-variants.yml").runs([7, 8])
    mazes = [run.settings for run in runs if run.settings["env"] == "field/MazeCoin-v0"]
    assert all(own["hyperparams"]["env_kwargs"] == {"layout_seed": own["seed"]} for own in mazes)
    tuned = {run.settings["env"]: run.settings["hyperparams"] for run in runs if run.method == "Tuned PPO"}
    car = tuned["field/MountainCarCoin-v0"]
    assert "field/Maze-v0" not in tuned and (car["n_envs"], car["n_steps"], car["n_timesteps"]) == (16, 16, 200_000)


def test_the_stretch_is_left_out_by_default():
    plan = SweepFile(SHIPPED / "sweeps/field-pixels.yml")
    assert {*plan.envs} - {*plan.default_envs} == {"field/Montezuma-v0"} and len(plan.default_envs) == 5
