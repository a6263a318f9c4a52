"""Action masks, in sb3-contrib's layout. They travel with the observations, as one more key."""

import warnings
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

from sb3_derl.common.arrays import Observations

#: What an illegal action's logit or value becomes.
ILLEGAL = -1e8
_MASK, _WHOLE = ":mask:", ":observation:"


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


def check_masking(env: VecEnv, uses_masks: bool, could_use_them: bool) -> None:
    try:
        has_masks = env.has_attr("action_masks")
    except (AttributeError, NotImplementedError, TypeError):  # other libraries' VecEnvs
        has_masks = False
    if uses_masks and not has_masks:
        raise ValueError("use_masking=True needs an environment with an action_masks() method")
    if has_masks and not uses_masks:
        remedy = "Pass use_masking=True." if could_use_them else "Use DePPO for those."
        warnings.warn(f"The environment has action_masks(), which will be ignored. {remedy}", stacklevel=4)


def warn_of_missing_masks() -> None:
    warnings.warn(
        "This model obeys action masks, and predict got none, so its moves may be illegal. Pass action_masks, or use "
        "MaskableEvalCallback and evaluate_policy from sb3_contrib.common.maskable.",
        stacklevel=3,
    )
