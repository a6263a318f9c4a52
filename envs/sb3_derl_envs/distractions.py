"""The visual distractions of Kim et al. (2019), for single images and for image environments.

A distraction is called with a uint8 image, ``[height, width]`` or ``[height, width, channels]``, and a random
generator, and returns a new image. Noise levels are fractions of the full range, 0 to 255.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

Distraction = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def add_noise(image: np.ndarray, std: float | np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add Gaussian noise in floating point, and clip. ``std`` may differ from pixel to pixel."""
    return _as_pixels(image + 255 * std * rng.standard_normal(image.shape))


def _as_pixels(image: np.ndarray) -> np.ndarray:
    return np.clip(np.rint(image), 0, 255).astype(np.uint8)


def _random_square(image: np.ndarray, size: int, rng: np.random.Generator) -> tuple[slice, slice]:
    if not 0 < size <= min(image.shape[:2]):
        raise ValueError(f"A square of size {size} does not fit an image of shape {image.shape}")
    top, left = (int(rng.integers(side - size + 1)) for side in image.shape[:2])
    return slice(top, top + size), slice(left, left + size)


@dataclass(frozen=True)
class PixelNoise:
    """Gaussian noise on every pixel.

    :param std: its standard deviation.
    """

    std: float = 0.3

    def __call__(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return add_noise(image, self.std, rng)


@dataclass(frozen=True)
class NoisyBackground:
    """Gaussian noise on the pixels that have the image's commonest colour.

    :param std: its standard deviation.
    """

    std: float = 0.3

    def __call__(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        channels = np.atleast_3d(image)
        # One number for each colour. With more than seven channels it wraps round, and is a hash.
        colours = channels @ np.uint64(257) ** np.arange(channels.shape[2], dtype=np.uint64)
        values, counts = np.unique(colours, return_counts=True)
        is_background = colours == values[counts.argmax()]
        noisy = image.copy()
        noisy[is_background] = add_noise(image[is_background], self.std, rng)
        return noisy


@dataclass(frozen=True)
class RandomBoxes:
    """Squares of Gaussian noise.

    :param size: the width of each, in pixels.
    :param min_boxes: the fewest in an image.
    :param max_boxes: the most.
    :param std: the noise's standard deviation.
    """

    size: int = 7
    min_boxes: int = 2
    max_boxes: int = 8
    std: float = 0.3

    def __call__(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        noisy = image.astype(np.float32)
        for _ in range(rng.integers(self.min_boxes, self.max_boxes + 1)):
            box = noisy[_random_square(image, self.size, rng)]
            box += rng.normal(0, 255 * self.std, box.shape)
        return _as_pixels(noisy)


@dataclass(frozen=True, eq=False)
class ObjectPatch:
    """Another image, shrunk and pasted anywhere.

    :param images: those to choose from. Without them, the image itself.
    :param size: the patch's width, in pixels.
    """

    images: np.ndarray | None = None
    size: int = 12

    def __call__(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        source = image if self.images is None else self.images[rng.integers(len(self.images))]
        rows, columns = (((np.arange(self.size) + 0.5) * side / self.size).astype(int) for side in source.shape[:2])
        patched = image.copy()
        np.atleast_3d(patched)[_random_square(image, self.size, rng)] = np.atleast_3d(source)[np.ix_(rows, columns)]
        return patched


DISTRACTIONS: dict[str, Callable[..., Distraction]] = {
    "random_boxes": RandomBoxes,
    "object_patch": ObjectPatch,
    "pixel_noise": PixelNoise,
    "noisy_background": NoisyBackground,
}


class Distract(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """Add a distraction to some frames of an image environment, leaving the task's own randomness alone.

    :param env: an environment whose observations are uint8 images.
    :param distraction: ``"random_boxes"``, ``"object_patch"``, ``"pixel_noise"`` or ``"noisy_background"``.
    :param probability: the share of frames that get it.
    :param kwargs: the settings of the class of that name, such as :class:`RandomBoxes`.
    """

    def __init__(self, env: gym.Env, distraction: str = "random_boxes", probability: float = 0.1, **kwargs: Any):
        gym.utils.RecordConstructorArgs.__init__(self, distraction=distraction, probability=probability, **kwargs)
        gym.ObservationWrapper.__init__(self, env)
        space = env.observation_space
        if not isinstance(space, spaces.Box) or space.dtype != np.uint8 or len(space.shape) not in (2, 3):
            raise ValueError(f"Distract needs uint8 images as observations, not {space}")
        name = str(distraction).lower().replace("-", "_")
        if name not in DISTRACTIONS:
            raise ValueError(f"Unknown distraction {distraction!r}. Choose from {', '.join(DISTRACTIONS)}.")
        if not 0 <= probability <= 1:
            raise ValueError(f"probability must be from 0 to 1, not {probability!r}")
        self.observation_space = spaces.Box(0, 255, space.shape, np.uint8)
        self.probability = probability
        self._distraction = DISTRACTIONS[name](**kwargs)
        self._channels_first = len(space.shape) == 3 and space.shape[0] < min(space.shape[1:])
        self._rng = np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        if seed is not None:
            self._rng = np.random.default_rng(seed).spawn(1)[0]
        return super().reset(seed=seed, options=options)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        if self._rng.random() >= self.probability:
            return observation
        if self._channels_first:
            return np.moveaxis(self._distraction(np.moveaxis(observation, 0, -1), self._rng), -1, 0)
        return self._distraction(observation, self._rng)
