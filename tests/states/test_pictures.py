"""Which pictures are the same state, judged by the maze's true positions."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import sb3_derl_envs  # noqa: F401
from sb3_derl.states.pictures import PictureCells

BATCH = 512


def walk(task, steps=6 * BATCH):
    """A random walk: pictures before, one-hot actions, pictures after, and positions after."""
    env, rng = gym.make(f"field/{task}-v0"), np.random.default_rng(0)
    before, _ = env.reset(seed=0)
    rows = []
    for _ in range(steps):
        action = rng.integers(4)
        after, _, terminated, truncated, _ = env.step(action)
        rows.append((before, np.eye(4, dtype=np.float32)[action], after, np.dot(env.unwrapped.position, (100, 1))))
        before = env.reset()[0] if terminated or truncated else after
    return [np.array(column) for column in zip(*rows, strict=True)]


def fitted(before, actions, after):
    cells = PictureCells(spaces.Box(0, 255, after.shape[1:], after.dtype), np.random.default_rng(0))
    for start in range(0, len(after), BATCH):
        cells.observe(*(column[start : start + BATCH] for column in (before, actions, after)))
    return cells


def share_with_the_usual(labels, groups):
    """The share of all rows whose label is the commonest in their group."""
    counts = (np.unique(labels[groups == group], return_counts=True)[1].max() for group in np.unique(groups))
    return sum(counts) / len(labels)


@pytest.mark.parametrize(
    "task", ["MazePicture", "MazeNoisyPicture", "MazeRandomBoxes", "MazePixelNoise", "MazeNoisyBackground"]
)
def test_a_place_is_one_state_whatever_the_noise(task):
    before, actions, after, positions = walk(task)
    seen = slice(-BATCH)
    numbers = fitted(before[seen], actions[seen], after[seen])(after[-BATCH:])
    # A tenth of the distracted pictures are altered, so 0.9 would mean that none of those is recognised.
    assert share_with_the_usual(numbers, positions[-BATCH:]) > 0.97
    assert share_with_the_usual(positions[-BATCH:], numbers) > 0.99


@pytest.mark.parametrize(
    "change",
    [
        lambda pictures: np.moveaxis(pictures, -1, 1),
        lambda pictures: pictures.astype(np.float32) / 255,
    ],
    ids=["channels first", "other units"],
)
def test_the_form_of_a_picture_does_not_matter(change):
    before, actions, after, _ = walk("MazePicture", 2 * BATCH)
    expected = fitted(before, actions, after)(after)
    assert np.array_equal(fitted(change(before), actions, change(after))(change(after)), expected)


def test_a_place_is_new_at_first_sight():
    before, actions, after, positions = walk("MazePicture", 2 * BATCH)
    is_known = positions != positions[-1]
    cells = fitted(before[is_known], actions[is_known], after[is_known])
    assert cells(after[-1:])[0] not in cells(after[is_known])


@pytest.mark.parametrize(("task", "expected"), [("MazePicture", [True, True]), ("MazePixelNoise", [False, True])])
def test_a_changed_scene_must_recur_to_be_a_state_only_where_most_do_not(task, expected):
    before, actions, after, _ = walk(task, 2 * BATCH + 100)
    cells, changed = fitted(before, actions, after), after[-1:].copy()
    changed[:, -3:] = 255  # the outer wall
    n_cells, has_its_own = len(cells.state_dict()["thumbnails"]), []
    for _ in range(2):
        assert not cells.observe(before[-1:], actions[-1:], changed)
        has_its_own.append(cells(changed)[0] == n_cells)
    assert has_its_own == expected


def test_saved_cells_give_the_same_numbers():
    before, actions, after, _ = walk("MazePixelNoise", 2 * BATCH)
    cells, loaded = fitted(before, actions, after), fitted(before[:9], actions[:9], after[:9])
    loaded.load_state_dict(cells.state_dict())
    assert np.array_equal(loaded(after), cells(after))
