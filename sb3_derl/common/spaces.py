"""Facts about Gymnasium spaces, and compact identities for their members."""

from typing import Any

import numpy as np
import xxhash
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_derl.common.arrays import Observations, leaves
from sb3_derl.common.checks import integer

_SUPPORTED = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
#: A bound this large stands for infinity.
UNBOUNDED = 1e8


def parts(space: spaces.Space) -> Any:
    """A Dict space as a dict of spaces, the shape that its observations have; any other space as it is."""
    return dict(space.spaces) if isinstance(space, spaces.Dict) else space


def check_spaces(observation_space: spaces.Space, action_space: spaces.Space) -> None:
    for space in leaves(parts(observation_space)):
        if type(space).__name__ == "MissionSpace":
            raise ValueError(
                "A raw MiniGrid environment cannot be trained on. Wrap it in sb3_derl_envs.MiniGridOneHot."
            )
        if not isinstance(space, _SUPPORTED):
            raise ValueError(
                f"Unsupported observation space {space}. Use Box, Discrete, MultiDiscrete, MultiBinary or a flat "
                "Dict of those; gymnasium.wrappers.FlattenObservation converts most others."
            )
    if not isinstance(action_space, _SUPPORTED):
        raise ValueError(f"Unsupported action space {action_space}. Use Box, Discrete, MultiDiscrete or MultiBinary.")


def is_float(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating)


def is_picture(space: spaces.Space) -> bool:
    """One of SB3's images, or floats with a few channels, first or last, and at least 16 pixels a side."""
    if is_float(space) and len(shape := space.shape or ()) == 3:
        return min(shape[0], shape[2]) <= 16 <= min(shape[1], max(shape[0], shape[2]))
    return is_image_space(space)


def is_bounded(space: spaces.Box) -> bool:
    return bool((np.maximum(np.abs(space.low), np.abs(space.high)) < UNBOUNDED).all())


class Keys:
    """Turns members of a space into 16-byte digests that are equal when the members are.

    :param bins: first put each axis of a float Box on a grid of this many cells between its bounds.
    """

    version = 0

    def __init__(self, space: spaces.Space, bins: int | None = None) -> None:
        self._spaces = leaves(parts(space))
        self._bins = None if bins is None else integer("bins", bins, 1, 2**15)
        self._grids: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        for index, part in enumerate(self._spaces):
            if self._bins and is_float(part):
                if not is_bounded(part):
                    raise ValueError(f"bins needs finite bounds, which {part} lacks. Try 'hash_count' or 'rnd'.")
                width = np.where(part.high > part.low, part.high - part.low, 1)
                self._grids[index] = part.low.ravel(), (self._bins / width).ravel().astype(part.dtype)

    def __call__(self, members: Observations, count: int) -> list[bytes]:
        """The digests of ``count`` members, whatever leading axes hold them."""
        columns = [self._bytes(index, array, count) for index, array in enumerate(leaves(members))]
        rows = columns[0] if len(columns) == 1 else np.concatenate(columns, axis=1)
        return list(map(xxhash.xxh3_128_digest, rows))

    def _bytes(self, index: int, array: np.ndarray, count: int) -> np.ndarray:
        array = np.asarray(array, dtype=self._spaces[index].dtype).reshape(count, -1)
        if self._bins and index in self._grids:
            low, scale = self._grids[index]
            array = ((array - low) * scale).clip(0, self._bins - 1).astype(np.int16)
        elif array.dtype.kind == "f":
            array = array + 0.0  # -0.0 and 0.0 are one state
        return np.ascontiguousarray(array).view(np.uint8)


def nbytes(space: spaces.Space) -> int:
    """The memory that one of its members takes."""
    return sum(part.dtype.itemsize * int(np.prod(part.shape)) for part in leaves(parts(space)))
