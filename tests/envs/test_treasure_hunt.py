import itertools

import gymnasium as gym
import numpy as np
import pytest

from sb3_derl_envs import TreasureHunt

UP, DOWN, LEFT, RIGHT, STILL = range(5)


def placed(agent, item, **kwargs):
    env = TreasureHunt(resolution=55, **kwargs)
    env.reset(seed=0)
    env._agent, env._item = agent, item
    return env


def centres(frame):
    """The shade at the middle of each cell."""
    return frame[2::5, 2::5, 0]


def test_moves_and_walls():
    env = placed((0, 0), (9, 9))
    for action, cell in [(UP, (0, 0)), (LEFT, (0, 0)), (DOWN, (1, 0)), (RIGHT, (1, 1)), (STILL, (1, 1)), (UP, (0, 1))]:
        frame, reward, *_ = env.step(action)
        assert np.argwhere(centres(frame) < 255).tolist() == [list(cell)] and reward == 0
    assert centres(placed((10, 10), (0, 0)).step(DOWN)[0])[10, 10] == 0


def test_the_item_shows_only_from_less_than_four_cells():
    for item in itertools.product(range(11), repeat=2):
        near = (item[0] - 5) ** 2 + (item[1] - 5) ** 2 < 16
        if item != (5, 5):
            assert centres(placed((5, 5), item).step(STILL)[0])[item] == (90 if near else 255)
    env = placed((5, 5), (5, 8))
    assert [centres(env.step(action)[0])[5, 8] for action in (STILL, LEFT, RIGHT)] == [90, 255, 90]


def test_a_shorter_sight_hides_all_but_the_neighbours():
    shades = [centres(placed((5, 5), item, sight=2).step(STILL)[0])[item] for item in [(5, 6), (6, 6), (5, 7)]]
    assert shades == [90, 90, 255]


def test_an_item_pays_three_and_leaves_one_of_three_traces():
    env = placed((5, 0), None)
    for column in range(1, 6):
        env._item = (5, column)
        assert env.step(RIGHT)[1] == 3 and env._item != (5, column)
    env._item = (0, 10)
    assert np.argwhere(centres(env.step(DOWN)[0]) == 200).tolist() == [[5, 3], [5, 4], [5, 5]]
    assert not (env.reset()[0] == 200).any()


def test_a_new_item_may_be_anywhere_but_under_the_agent():
    env, seen = placed((3, 4), None), set()
    for _ in range(2000):
        env._hide_item()
        seen.add(env._item)
    assert seen == set(itertools.product(range(11), repeat=2)) - {(3, 4)}


def test_movement_onset_needs_eight_still_steps():
    env = placed((5, 5), (0, 0), distraction="movement")
    steps = [env.step(action) for action in [STILL] * 9 + [UP] + [STILL] * 7]
    assert [step[4]["distracted"] for step in steps] == [False] * 7 + [True] * 2 + [False] * 8
    assert [steps[t][4]["distracted_share"] for t in (6, 7, 8, 16)] == [0, 1 / 8, 2 / 9, 2 / 17]
    assert (steps[7][0] != steps[8][0]).any() and (steps[0][0] == steps[6][0]).all()
    env.reset()
    assert env.step(STILL)[4]["distracted_share"] == 0


def test_location_onset_is_the_four_corners_and_noise_fills_whole_cells():
    for cell in itertools.product(range(11), repeat=2):
        clean, noisy = (placed(cell, (5, 5.5), distraction=d) for d in (None, "location"))
        clean._item = noisy._item = ((cell[0] + 5) % 11, cell[1])
        changed = (clean.step(STILL)[0] != noisy.step(STILL)[0]).reshape(11, 5, 11, 5).any(axis=(1, 3)).sum()
        in_corner = all(i in (0, 1, 2, 8, 9, 10) for i in cell)
        assert 4 <= changed <= 50 if in_corner else changed == 0


def test_episodes_last_500_steps_at_84_pixels():
    env = gym.make("TreasureHunt-v0")
    assert env.reset(seed=0)[0].shape == (84, 84, 1)
    assert [env.step(STILL)[2:4] for _ in range(500)] == [(False, False)] * 499 + [(False, True)]


@pytest.mark.parametrize("kwargs", [{"distraction": "tv"}, {"resolution": 5}, {"sight": -1}])
def test_bad_settings_are_named(kwargs):
    with pytest.raises(ValueError, match=next(iter(kwargs))):
        TreasureHunt(**kwargs)
