"""Which pictures are the same state, judged by the maze's true positions."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation

from sb3_derl.states.pictures import PictureCells
from sb3_derl_envs.bystanders import Bystanders

BATCH = 512


def walk(task, steps=5 * BATCH, wrap=lambda env: env):
    """A random walk: pictures before, one-hot actions, pictures after, and positions after."""
    env, rng = wrap(gym.make(f"field/{task}-v0")), np.random.default_rng(0)
    before, _ = env.reset(seed=0)
    rows = []
    for _ in range(steps):
        action = rng.integers(4)
        after, _, terminated, truncated, _ = env.step(action)
        rows.append((before, np.eye(4, dtype=np.float32)[action], after, np.dot(env.unwrapped.position, (100, 1))))
        before = env.reset()[0] if terminated or truncated else after
    return [np.array(column) for column in zip(*rows, strict=True)]


def fitted(before, actions, after, batch=BATCH):
    cells = PictureCells(spaces.Box(0, 255, after.shape[1:], after.dtype), np.random.default_rng(0))
    for start in range(0, len(after), batch):
        cells.observe(*(column[start : start + batch] for column in (before, actions, after)))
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
    numbers = fitted(before[seen], actions[seen], after[seen], 2 * BATCH)(after[-BATCH:])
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


def test_saved_cells_give_the_same_numbers():
    before, actions, after, _ = walk("MazePixelNoise", 2 * BATCH)
    cells, loaded = fitted(before, actions, after), fitted(before[:9], actions[:9], after[:9])
    loaded.load_state_dict(cells.state_dict())
    assert np.array_equal(loaded(after), cells(after))


@pytest.mark.parametrize("kind", ["drift", "wanderers", "waves", "constant", "noise"])
def test_a_place_is_one_state_whatever_the_backdrop_or_sprites(kind):
    def wrap(env):
        return Bystanders(TransformObservation(env, lambda picture: picture // 2, None), kind, 4)

    before, actions, after, positions = walk("MazePicture", 9 * BATCH, wrap)
    seen = slice(-BATCH)
    numbers = fitted(before[seen], actions[seen], after[seen], 8 * BATCH)(after[-BATCH:])
    assert share_with_the_usual(numbers, positions[-BATCH:]) > 0.85
    assert share_with_the_usual(positions[-BATCH:], numbers) > 0.97


def test_a_change_that_the_sample_misses_still_counts_beside_a_backdrop():
    before, actions, after, _ = walk("MazePicture", 16 * BATCH, lambda env: Bystanders(env, "constant", 4))
    for pictures, taken in [(after, 7000), (before, 7001)]:
        pictures[taken:7060, :3, :9] = 255
    cells = fitted(before, actions, after, 4 * BATCH)
    without = after[7030:7031].copy()
    without[:, :3, :9] = without[:, 3:6, :3].mean(axis=(1, 2)).astype(np.uint8)
    assert cells(without)[0] != cells(after[7030:7031])[0]
