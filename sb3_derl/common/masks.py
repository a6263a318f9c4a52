"""Action masks, in sb3-contrib's layout. They travel with the observations, as one more key."""

from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_derl.common.arrays import Observations

#: What an illegal action's logit or value becomes.
ILLEGAL = -1e8
_MASK, _WHOLE = ":mask:", ":observation:"


class Masked(NamedTuple):
    """A network's inputs, with the legal actions."""

    inputs: Any
    masks: th.Tensor


def with_masks(observations: Observations, masks: np.ndarray | None) -> Observations:
    if masks is None:
        return observations
    return {**(observations if isinstance(observations, dict) else {_WHOLE: observations}), _MASK: masks}


def split_masks(observations: Observations) -> tuple[Observations, np.ndarray | None]:
    if not isinstance(observations, dict) or _MASK not in observations:
        return observations, None
    rest = {key: array for key, array in observations.items() if key != _MASK}
    return rest.get(_WHOLE, rest), observations[_MASK]


def choice_sizes(space: Any) -> list[int]:
    """How many options each independent choice of an action has."""
    if isinstance(space, spaces.MultiBinary):
        return [2] * spaces.flatdim(space)
    return np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()


def checked_masks(masks: Any, space: spaces.Space, count: int) -> np.ndarray:
    sizes, masks = choice_sizes(space), np.array(masks, bool)
    if masks.size != count * sum(sizes):
        raise ValueError(f"An action mask needs {sum(sizes)} entries for {space}, not {masks.size / count:g}")
    masks = masks.reshape(count, -1)
    if not (allows := np.logical_or.reduceat(masks, np.cumsum(sizes) - sizes, axis=1)).all():
        raise ValueError(f"The action mask of environment {allows.all(axis=1).argmin()} leaves no legal action")
    return masks


def is_legal(action: Any, mask: np.ndarray, sizes: list[int]) -> bool:
    return bool(mask[np.cumsum(sizes) - sizes + np.ravel(action).astype(int)].all())
