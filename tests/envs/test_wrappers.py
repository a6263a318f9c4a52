import gymnasium as gym
import minigrid  # noqa: F401
import numpy as np
import pytest
from gymnasium import spaces

from sb3_derl import DeA2C, DualValuePPO, VecIntrinsicReward
from sb3_derl_envs import Distract, MiniGridOneHot, NoisyBackground, ObjectPatch, PixelNoise, RandomBoxes
from tests.helpers import Noise


def test_noise_has_its_spread_and_is_clipped_rather_than_wrapped():
    rng = np.random.default_rng(0)
    assert PixelNoise(0.1)(np.full((99, 99), 128, np.uint8), rng).std() == pytest.approx(25.5, rel=0.05)
    assert (PixelNoise()(np.full((99, 99), 255, np.uint8), rng) == 255).mean() == pytest.approx(0.5, abs=0.03)


def test_a_box_and_a_patch_change_one_square_of_a_copy():
    grey, rng = np.full((28, 28), 128, np.uint8), np.random.default_rng(0)
    for distraction, size in [(RandomBoxes(7, 1, 1), 7), (ObjectPatch(np.zeros((2, 28, 28), np.uint8)), 12)]:
        assert (np.ptp(np.argwhere(distraction(grey, rng) != 128), axis=0) + 1).tolist() == [size, size]
    assert (grey == 128).all()


@pytest.mark.parametrize("distraction", ["random_boxes", "Object-Patch", "pixel_noise"])
@pytest.mark.parametrize("shape", [(20, 20), (20, 20, 3), (4, 20, 20)])
def test_the_wrapper_distracts_its_share_of_frames_and_leaves_the_task_alone(distraction, shape):
    def frames(env):
        env.reset(seed=1)
        return np.array([env.step(0)[0] for _ in range(200)])

    space = spaces.Box(0, 255, shape, np.uint8)
    clean, first, second = frames(Noise(space)), *(frames(Distract(Noise(space), distraction, 0.3)) for _ in range(2))
    assert (first == second).all()
    assert (first != clean).reshape(200, -1).any(axis=1).mean() == pytest.approx(0.3, abs=0.1)


def test_the_wrapper_needs_images():
    with pytest.raises(ValueError, match="uint8 images"):
        Distract(Noise())


def test_minigrid_one_hot_keeps_the_whole_view_and_the_mission():
    raw, env = gym.make("MiniGrid-Fetch-8x8-N3-v0"), MiniGridOneHot(gym.make("MiniGrid-Fetch-8x8-N3-v0"))
    missions = {}
    for seed in range(30):
        original, encoded = raw.reset(seed=seed)[0], env.reset(seed=seed)[0]
        assert env.observation_space.contains(encoded)
        cells = np.split(encoded[: 49 * 21].reshape(7, 7, 21), [11, 17], axis=2)
        np.testing.assert_array_equal(np.stack([part.argmax(axis=2) for part in cells], axis=2), original["image"])
        missions[tuple(original["mission"].split()[-2:])] = encoded[49 * 21 :].tobytes()
    assert len(set(missions.values())) == len(missions) > 5


@pytest.mark.parametrize(
    "make", [lambda e: DeA2C("MlpPolicy", e), lambda e: DualValuePPO("MultiInputPolicy", e), VecIntrinsicReward]
)
def test_raw_minigrid_gets_an_error_that_names_the_wrapper(make):
    with pytest.raises(ValueError, match="MiniGridOneHot"):
        make(gym.make("MiniGrid-Empty-5x5-v0"))


def test_missions_that_differ_look_different_in_a_view_of_the_same_size():
    env, old = (MiniGridOneHot(gym.make("minigrid:BabyAI-GoToLocal-v0"), mission) for mission in (True, "nouns"))
    view = env.unwrapped.reset(seed=0)[0]
    missions = ["go to the red ball", "pick up the red ball", "go to a red ball", "go to the red ball on your left"]
    new, nouns = (np.array([own.observation({**view, "mission": text}) for text in missions]) for own in (env, old))
    assert len(np.unique(new, axis=0)) == 4 and len(np.unique(nouns, axis=0)) == 1 and (new >= nouns).all()


@pytest.mark.parametrize("channels", [(), (3,), (12,)])
def test_a_noisy_background_leaves_the_other_colours_alone(channels):
    image = np.full((60, 60, *channels), 128, np.uint8)
    image.reshape(60, 60, -1)[:20, :, 0] = 127
    noisy = NoisyBackground(0.1)(image, np.random.default_rng(0))
    assert (noisy[:20] == image[:20]).all() and noisy[20:].std() == pytest.approx(25.5, rel=0.05)
