"""From a step to a place on a map."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_derl.common.arrays import Observations, leaves, take
from sb3_derl.common.checks import integer, unknown
from sb3_derl.common.spaces import is_picture, parts

#: Two indices into the flattened observation, a key of a Dict one, or a function of an observation and its info.
Position = Sequence[int] | str | Callable[[Any, dict[str, Any]], Any]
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


def choose(space: Any, sample: Observations, position: Any, is_noise: np.ndarray) -> dict[str, Any]:
    """A view, as plain data. Its ``labels`` name the axes, and with ``downward`` the second counts rows."""
    if callable(position):
        return {"kind": "function", "labels": ["x", "y"], "downward": False}
    if isinstance(position, str) or (position is None and "achieved_goal" in getattr(space, "spaces", ())):
        key = position or "achieved_goal"
        return {"kind": "key", "key": key, "labels": [f"{key}[0]", f"{key}[1]"], "downward": False}
    rows, grid = _flat(sample), {"labels": ["column", "row"], "downward": True}
    if position is None:
        if isinstance(space, spaces.Discrete):
            side = math.isqrt(int(space.n))
            return {"kind": "index", "width": side if side**2 == space.n else min(int(space.n), 32), **grid}
        if is_picture(space):
            return {"kind": "change", "background": np.median(sample[:256], axis=0).astype(np.float32), **grid}
        size = int((rows == rows * rows).all(axis=0).cumprod().sum())  # the leading inputs that are 0 or 1
        if size > 2 and rows[:, :size].sum(axis=1).max() == 1:
            side = math.isqrt(size)
            width = space.shape[1] if len(space.shape or ()) == 2 else side if side**2 == size >= 100 else size
            return {"kind": "one-hot", "size": size, "width": width, **grid}
        is_telling = (rows.max(axis=0) > rows.min(axis=0)) & ~(
            is_noise if len(is_noise) == rows.shape[1] else np.False_
        )
        position = np.resize(np.argsort(~is_telling, kind="stable")[:2], 2).tolist()
    return {"kind": "inputs", "inputs": position, "labels": [f"input {i}" for i in position], "downward": False}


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
    if kind == "change":  # where the picture differs most from the usual one
        channels = 1 if observations.shape[1] <= observations.shape[3] else 3
        gaps = np.abs(observations[::8] - view["background"]).sum(axis=channels)
        index, width = np.full(len(observations), np.nan), gaps.shape[2]
        index[::8] = gaps.reshape(len(gaps), -1).argmax(axis=1)
    elif kind == "one-hot":
        rows = _flat(observations)[:, : view["size"]]
        hot, width = rows.argmax(axis=1), view["width"]
        index = np.where(rows[np.arange(len(rows)), hot] == 1, hot, np.nan)
    else:
        index, width = observations.ravel().astype(np.float64), view["width"]
    return np.stack([index % width, index // width], axis=1)
