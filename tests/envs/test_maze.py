import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from sb3_derl_envs import Maze
from sb3_derl_envs.field import TASKS
from sb3_derl_envs.maze import MOVES, OBSERVATIONS, distances

GUISES = [name for name, (builder, _) in TASKS.items() if builder == "maze"]


def walk_to(env, target):
    """Follow the shortest way. Returns the rewards, and the last step."""
    maze, rewards = env.unwrapped, []
    to_go = distances(maze.layout.is_wall, target)
    while True:
        row, column = maze.position
        step = env.step(np.argmin([to_go.get((row + down, column + right), np.inf) for down, right in MOVES]))
        rewards.append(step[1])
        if step[2] or step[3] or maze.position == target:
            return rewards, step


@pytest.mark.parametrize("observation", OBSERVATIONS)
@pytest.mark.filterwarnings("ignore:.*(infinity|spec)")
def test_gymnasium_accepts_it(observation):
    check_env(Maze(observation=observation, observation_noise=0.1, render_mode="rgb_array"))


@pytest.mark.parametrize("name", GUISES)
def test_the_mark_of_every_guise_can_be_reached_on_every_tuning_layout(name):
    for layout in range(100, 110):
        env, returns = gym.make(f"field/{name}-v0", layout_seed=layout, for_scoring=True), []
        for seed in range(10):
            env.reset(seed=seed)
            returns.append(sum(walk_to(env, env.unwrapped.layout.goal)[0]))
        assert set(returns) <= {0, 1} and np.mean(returns) >= 0.9


@pytest.mark.parametrize(("size", "distance"), [(7, 12), (13, 40), (21, 104)])
def test_it_is_a_perfect_maze_whose_goal_is_that_far(size, distance):
    env = Maze(size, layout_seed=3)
    is_open = ~env.layout.is_wall
    passages = (is_open[1:] & is_open[:-1]).sum() + (is_open[:, 1:] & is_open[:, :-1]).sum()
    assert len(distances(env.layout.is_wall, env.layout.start)) == is_open.sum() == passages + 1
    env.reset(seed=0)
    rewards, last = walk_to(env, env.layout.goal)
    assert rewards == [0] * (distance - 1) + [1] and last[2:] == (True, False, {"is_success": True})
    env.reset()
    ends = [env.step(0)[2:] for _ in range(3 * distance)]
    assert ends[-1] == (False, True, {"is_success": False}) and not any(ends[-2][:2])


def test_the_layout_follows_its_own_seed_alone():
    first, guise, other = Maze(layout_seed=1), Maze(layout_seed=1, coin=1, n_starts=8), Maze(layout_seed=2)
    guise.reset(seed=5)
    assert (first.layout.is_wall == guise.layout.is_wall).all() and first.layout.goal == guise.layout.goal
    assert (first.layout.is_wall != other.layout.is_wall).any()


def test_a_coin_pays_once_and_a_door_ends_the_episode():
    env = Maze(coin=0.05, decoy_distance=6)
    for _ in range(2):
        env.reset()
        places = (env.layout.decoy, env.layout.start, env.layout.decoy)
        assert [walk_to(env, place)[0] for place in places] == [[0] * 5 + [0.05], [0] * 6, [0] * 6]
    env = Maze(door=0.1)
    env.reset()
    rewards, last = walk_to(env, env.layout.decoy)
    assert rewards == [0, 0, 0, 0.1] and last[2:] == (True, False, {"is_success": False})


def test_a_wall_costs_and_the_television_shows_only_on_the_decoy():
    env = Maze(wall_cost=0.02, television=16)
    assert not env.reset(seed=0)[0][169:].any()
    rewards, (seen, *_) = walk_to(env, env.layout.decoy)
    assert rewards == [0] * 4 and 2 < seen[169:].sum() < 14 and seen in env.observation_space
    into_a_wall = next(a for a, move in enumerate(MOVES) if env.layout.is_wall[tuple(np.add(env.position, move))])
    again, reward, *_ = env.step(into_a_wall)
    assert reward == -0.02 and (again[:169] == seen[:169]).all() and (again != seen).any()


def test_starts_random_actions_and_noise():
    env = Maze(n_starts=8, observation="sensor", observation_noise=0.1, reward_noise=0.01, random_action_prob=0.2)
    env.reset(seed=0)
    seen, rewards, strays = {}, [], []
    for _ in range(3000):
        observation, _ = env.reset()
        start = env.position
        seen.setdefault(start, []).append(observation)
        action = next(a for a, move in enumerate(MOVES) if not env.layout.is_wall[tuple(np.add(start, move))])
        rewards.append(env.step(action)[1])
        strays.append(env.position != tuple(np.add(start, MOVES[action])))
    assert len(seen) == 8 and np.std(seen[start], axis=0).mean() == pytest.approx(0.1, rel=0.1)
    assert np.std(rewards) == pytest.approx(0.01, rel=0.1) and np.mean(strays) == pytest.approx(0.15, abs=0.02)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"size": 12}, "size must be odd"),
        ({"observation": "pixels"}, "one_hot, sensor, picture, window"),
        ({"goal_distance": 100}, "no maze of size 13 with goal_distance=100"),
        ({"n_starts": 100}, "n_starts can be at most"),
        ({"random_action_prob": 2}, "from 0 to 1"),
        ({"television": 1, "observation": "picture"}, "needs a flat observation"),
        ({"coin": float("nan")}, "coin must be a finite number"),
    ],
)
def test_mistakes_are_named(kwargs, message):
    with pytest.raises(ValueError, match=message):
        Maze(**kwargs)
