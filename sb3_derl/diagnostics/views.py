"""From a step to a place on a map."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from torch.nn import functional as F

from sb3_derl.common.arrays import Observations, flatten, leaves, take
from sb3_derl.common.checks import integer, unknown
from sb3_derl.common.spaces import is_picture, parts
from sb3_derl.data.transitions import Transitions

#: Two indices into the flattened observation, a key of a Dict one, or a function of an observation and its info.
Position = Sequence[int] | str | Callable[[Any, dict[str, Any]], Any]
_MOST_COMPARED = 16  # inputs, as axes
_BLOCKS = 16  # along a picture
_NEXT_DOOR = 2  # cells
_MOST_CALLS = 512  # of a user's function, for each batch of steps


def _flat(observations: Observations) -> np.ndarray:
    columns = [array.reshape(len(array), -1) for array in leaves(observations)]
    return columns[0] if len(columns) == 1 else np.concatenate(columns, axis=1)


def checked_position(position: Any, space: Any) -> Any:
    if position is None or callable(position):
        return position
    if isinstance(position, str):
        keys = space.spaces if isinstance(space, spaces.Dict) else {}
        if position not in keys:
            raise unknown("key for position", position, keys)
        return position
    if not isinstance(position, list | tuple) or len(position) != 2:
        raise ValueError(f"position must be two indices, a Dict key or a function, not {position!r}")
    size = sum(int(np.prod(part.shape)) for part in leaves(parts(space)))
    return [integer("position", index, -size, size - 1) for index in position]


def choose(space: Any, steps: Transitions, position: Any, is_noise: np.ndarray) -> dict[str, Any]:
    """A view, as plain data. Its ``labels`` name the axes, and with ``downward`` the second counts rows."""
    if callable(position):
        return {"kind": "function", "labels": ["x", "y"], "downward": False}
    if isinstance(position, str) or (position is None and "achieved_goal" in getattr(space, "spaces", ())):
        key = position or "achieved_goal"
        return {"kind": "key", "key": key, "labels": [f"{key}[0]", f"{key}[1]"], "downward": False}
    if position is not None:
        return _of_inputs(position)
    before, after = flatten(steps.observations), flatten(steps.next_observations)
    view = _usual_view(space, after, is_noise)
    return view if _is_a_map(places(view, before, [], None), places(view, after, [], None)) else {"kind": "none"}


def _of_inputs(inputs: list[int]) -> dict[str, Any]:
    return {"kind": "inputs", "inputs": inputs, "labels": [f"input {index}" for index in inputs], "downward": False}


def _usual_view(space: Any, sample: Observations, is_noise: np.ndarray) -> dict[str, Any]:
    grid = {"labels": ["column", "row"], "downward": True}
    if isinstance(space, spaces.Discrete):
        side = math.isqrt(int(space.n))
        return {"kind": "index", "width": side if side**2 == space.n else int(space.n), **grid}
    if is_picture(space):
        return {"kind": "blocks", "background": np.median(sample[:256], axis=0).astype(np.float32), **grid}
    rows = _flat(sample)
    size = int((rows == rows * rows).all(axis=0).cumprod().sum())  # the leading inputs that are 0 or 1
    if size > 2 and rows[:, :size].sum(axis=1).max() == 1:
        side = math.isqrt(size)
        width = space.shape[1] if len(space.shape or ()) == 2 else side if side**2 == size >= 49 else size
        return {"kind": "one-hot", "size": size, "width": width, **grid}

    # The first input that varies, and the next that is not a function of it, as a sine is of its cosine.
    is_telling = (rows.max(axis=0) > rows.min(axis=0)) & ~(is_noise if len(is_noise) == rows.shape[1] else np.False_)
    first, *others = np.argsort(~is_telling, kind="stable")[:_MOST_COMPARED].tolist()
    free = (other for other in others if is_telling[other] and not _lie_on_a_curve(rows[:, first], rows[:, other]))
    return _of_inputs([first, next(free, others[0] if others else first)])


def _lie_on_a_curve(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two inputs keep to a line, a circle or another conic."""
    x, y = ((values - values.mean()) / values.std() for values in (first.astype(float), second.astype(float)))
    terms = np.column_stack([x, y, x * x, x * y, y * y])
    has_few_levels = min(len(np.unique(x)), len(np.unique(y))) <= 2
    return not has_few_levels and np.linalg.svdvals(terms - terms.mean(axis=0))[-1] < 1e-3 * math.sqrt(len(x))


def _is_a_map(before: np.ndarray, after: np.ndarray) -> bool:
    """On a map, a step leads to somewhere near: nearer than two places chosen at random are."""
    known = np.isfinite(before + after).all(axis=1)
    before, after = before[known], after[known]
    moves = np.abs(after - before).sum(axis=1)
    if not moves.any():
        return False
    is_next_door = np.mean(moves[moves > 0] <= _NEXT_DOOR) > 0.9 and (after == after.round()).all()
    strangers = np.abs(after - np.random.default_rng(0).permutation(before)).sum(axis=1)
    return bool(is_next_door or np.quantile(moves[moves > 0], 0.75) < 0.5 * strangers.mean())


def places(view: dict[str, Any], observations: Observations, infos: list[Any], function: Any) -> np.ndarray:
    """``[steps, 2]``, with NaN for a step that has no place."""
    kind = view["kind"]
    if kind == "function":
        result = np.full((len(infos), 2), np.nan)
        for row in range(0, len(infos), len(infos) // _MOST_CALLS | 1):
            result[row] = function(take(observations, row), infos[row])
        return result
    if kind in ("key", "inputs"):
        rows = _flat(observations[view["key"]] if kind == "key" else observations)
        return rows[:, view.get("inputs", [0, min(1, rows.shape[1] - 1)])].astype(np.float64)
    if kind == "blocks":  # where the picture differs most from the usual one
        return _changed_places(observations, view["background"])
    if kind == "one-hot":
        rows = _flat(observations)[:, : view["size"]]
        hot, width = rows.argmax(axis=1), view["width"]
        index = np.where(rows[np.arange(len(rows)), hot] == 1, hot, np.nan)
    else:
        index, width = observations.ravel().astype(np.float64), view["width"]
    return np.stack([index % width, index // width], axis=1)


def _changed_places(pictures: np.ndarray, background: np.ndarray) -> np.ndarray:
    """The block of pixels that differs most, in every fourth picture. Blocks are robust to noise on single pixels."""
    gaps = np.abs(pictures[::4] - background).sum(axis=1 if pictures.shape[1] <= pictures.shape[3] else 3)
    block = [math.ceil(side / _BLOCKS) for side in gaps.shape[1:]]
    pooled = F.avg_pool2d(th.from_numpy(gaps)[:, None], block, ceil_mode=True)[:, 0].numpy()
    rows, columns = np.divmod(pooled.reshape(len(pooled), -1).argmax(axis=1), pooled.shape[2])
    stands_out = pooled.max(axis=(1, 2)) > 3 * np.median(pooled, axis=(1, 2))
    result = np.full((len(pictures), 2), np.nan)
    result[::4] = np.where(stands_out[:, None], np.stack([columns, rows], axis=1), np.nan)
    return result
