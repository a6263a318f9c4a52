"""One odd value does no lasting harm, and no part of an observation is guessed away."""

import numpy as np
import pytest
from gymnasium import spaces

from sb3_derl.states.encoder import StateEncoder
from sb3_derl.states.places import Places

STEPS, PLACES = 512, 6


def walk():
    """The actions of a random walk on a line, and its places, of which there is one more."""
    actions, places = np.random.default_rng(0).integers(2, size=STEPS), [0]
    for action in actions:
        places.append(min(max(places[-1] + 2 * action - 1, 0), PLACES - 1))
    return actions, np.array(places)


def fitted(observations, actions, batch=256):
    high = 255 if observations.dtype == np.uint8 else np.inf
    space = spaces.Box(0 if high == 255 else -high, high, observations.shape[1:], observations.dtype)
    encoder = StateEncoder(space, spaces.Discrete(2), np.random.default_rng(0))
    for start in range(0, len(actions), batch):
        steps = slice(start, start + batch)
        encoder.observe(observations[:-1][steps], actions[steps], observations[1:][steps], batch)
    return encoder


def is_one_key_for_each_place(encoder, observations, places):
    keys = Places(encoder)(observations, len(places))
    return len(set(keys)) == len(set(zip(keys, places, strict=True))) == len(set(places))


def drawn(places, depth, channels, side=16, dtype=np.uint8):
    """Channels first. Each place is a bar in one of ``channels``, and every other channel is constant."""
    pictures = np.full((len(places), depth, side, side), 40, dtype)
    pictures[np.arange(len(places)), np.take(channels, places % len(channels)), places // len(channels)] = 200
    return pictures


@pytest.mark.parametrize("step", [0, 1, 200, STEPS - 5])
@pytest.mark.parametrize("value", [999, -1e9, 1e30])
def test_one_odd_value_leaves_the_widths_of_cells(value, step):
    actions, places = walk()
    rows = np.float32(places[:, None] + 0.01 * np.random.default_rng(1).normal(size=(STEPS + 1, 2)))
    expected = fitted(rows, actions).survey.widths
    rows[step] = value
    encoder = fitted(rows, actions)
    assert expected.all() and encoder.survey.widths == pytest.approx(expected, rel=0.01)
    assert len(set(Places(encoder)(rows[:2], 2))) == len(np.unique(rows[:2].round(), axis=0))


@pytest.mark.parametrize(("step", "batch"), [(0, 256), (1, 1), (STEPS - 5, 256)])
@pytest.mark.parametrize(("dtype", "value"), [(np.uint8, 255), (np.float32, 1e9), (np.float32, -1e30)])
def test_one_odd_frame_leaves_the_cells_of_pictures(dtype, value, step, batch):
    actions, places = walk()
    pictures = drawn(places, 3, [0], dtype=dtype)
    seen = pictures.copy()
    seen[step] = value
    assert is_one_key_for_each_place(fitted(seen, actions, batch), pictures, places)


@pytest.mark.parametrize("is_last", [False, True])
@pytest.mark.parametrize(
    ("depth", "channels", "side"),
    [(4, [0, 1, 2], 16), (2, [0], 16), (6, [1], 16), (5, [4, 0], 16), (18, range(6), 8)],
    ids=["RGBA", "first of two", "second of six", "two of five", "more planes than rows"],
)
def test_every_channel_counts(depth, channels, side, is_last):
    actions, places = walk()
    pictures = drawn(places, depth, channels, side)
    pictures = np.moveaxis(pictures, 1, -1) if is_last else pictures
    assert is_one_key_for_each_place(fitted(pictures, actions), pictures, places)


@pytest.mark.parametrize("depth", [1, 3, 4])
@pytest.mark.parametrize("lags", [(2, 1, 0), (0, 1, 2)])
def test_stacked_frames_are_the_state_of_the_newest_wherever_it_lies(depth, lags):
    actions, places = walk()
    frames = drawn(places, depth, [0])
    pictures = np.concatenate([np.roll(frames, lag, axis=0) for lag in lags], axis=1)
    assert is_one_key_for_each_place(fitted(pictures, actions), pictures, places)


def test_bystanders_are_given_for_all_inputs_but_pictures():
    actions, places = walk()
    noise = np.random.default_rng(1).random(len(places))
    observations = {"a": drawn(places, 3, [0]), "b": np.float32([places, noise]).T, "c": places}
    space = spaces.Dict(a=spaces.Box(0, 255, (3, 16, 16), np.uint8), b=spaces.Box(0, 9, (2,)), c=spaces.Discrete(9))
    encoder = StateEncoder(space, spaces.Discrete(2), np.random.default_rng(0))
    before, after = ({key: rows[steps] for key, rows in observations.items()} for steps in (slice(-1), slice(1, None)))
    encoder.observe(before, actions, after, STEPS)
    assert encoder.bystanders.tolist() == [False, True, False]
