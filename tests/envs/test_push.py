import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from sb3_derl import record_episode
from sb3_derl_envs import demonstrators


def test_it_passes_gymnasiums_checker():
    check_env(gym.make("Push-v0", render_mode="rgb_array").unwrapped)


@pytest.mark.parametrize(
    ("name", "policy", "count", "successes"),
    [("Push", "scripted", 10, 10), ("FarPush", "scripted", 10, 10), ("FarPush", "random", 10, 0),
     ("FetchPickAndPlace", "pick_and_place", 2, 2)],
)  # fmt: skip
def test_a_script_ends_at_the_goal_and_is_scored_once(name, policy, count, successes):
    env = gym.make(f"field/{name}-v0", for_scoring=True)
    env.reset(seed=0)
    env.action_space.seed(0)
    assert np.sum([record_episode(env, getattr(demonstrators, policy))["rewards"] for _ in range(count)]) == successes
