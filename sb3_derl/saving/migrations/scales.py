"""A learner's running scales. In every format, the saved policy takes raw inputs and gives raw values."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_derl.common.arrays import by_key
from sb3_derl.common.spaces import parts

State = dict[str, Any]


def migrate_scales(learner: State, settings: State, observation_space: spaces.Space) -> None:
    """Changes the learner's state in place."""
    network = learner.setdefault("network", {"inputs": None, "values": {"scale": 1.0, "moments": (0.0, 0.0)}})
    if "inputs" in learner:  # format 2
        network["inputs"] = _inputs_of_format_2(learner.pop("inputs"), observation_space)
        if (square := learner.pop("values")["square"]) > 0 and settings["normalize_values"]:
            network["values"] = {"scale": math.sqrt(max(square, 1.0)), "moments": (0.0, max(square, 1.0))}
    network.pop("parameters", None)  # format 3 had the same weights again, in scaled units
    if inputs := network["inputs"]:
        statistics = inputs["statistics"]
        statistics["is_signal"] = np.full(len(statistics["mean"]), statistics["count"] > 0)
        has_moved = inputs["terms"] is not None and np.isfinite(inputs["terms"]).all()
        inputs["terms"] = inputs["terms"][:2] if has_moved else None

    # The largest rewards were not kept. The values' size stands in for them.
    size = math.sqrt(network["values"]["moments"][1])
    learner["reward_limit"] = {"largest": [size] * 3, "present": 0.0, "steps": 0}


def _inputs_of_format_2(saved: State, observation_space: spaces.Space) -> State | None:
    pieces = by_key(parts(observation_space))
    moments = dict(zip(sorted(pieces), saved["moments"], strict=True))
    columns = [_columns(piece, moments[key]) for key, piece in pieces.items() if not is_image_space(piece)]
    if not columns:
        return None
    mean, variance, low, high = np.concatenate(columns, axis=1)
    terms = None
    if saved["steps"]:
        scale = np.maximum(np.sqrt(variance), np.maximum(high - mean, mean - low) / 5)
        terms = np.array([mean, 1 / np.where(high > low, scale, np.maximum(np.abs(mean), 1))])
    else:
        mean, variance, low, high = np.repeat([[0.0], [0.0], [np.inf], [-np.inf]], len(mean), axis=1)
    statistics = {"count": saved["steps"], "mean": mean, "variance": variance, "low": low, "high": high}
    return {"statistics": statistics, "terms": terms, "is_pretrained": False}


def _columns(space: spaces.Space, moments: dict[str, np.ndarray] | None) -> np.ndarray:
    """Each input's mean, variance, lowest and highest. That format left zeros and ones as they were."""
    as_they_were = np.repeat([[0.0], [1.0], [0.0], [1.0]], spaces.flatdim(space), axis=1)
    if moments is None:
        return as_they_were
    measured = np.array([moments[name].ravel() for name in ("mean", "square", "low", "high")])
    return np.where(moments["is_binary"].ravel(), as_they_were, measured)
