"""The running scales that version 1.1 saved beside its weights, as today's normalisations."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_derl.common.spaces import parts
from sb3_derl.learning.networks.base import Network


def migrate_scales(network: Network, state: dict[str, Any], normalizes_values: bool) -> None:
    """``network`` has that version's weights, which take raw inputs and give raw values. They keep their function."""
    if "inputs" not in state:  # version 1.0 had no running scales
        return
    if normalizes_values and network.popart.heads and (square := state["values"]["square"]) > 0:
        network.popart.set_moments(0.0, max(square, 1.0))
    normalization = network.normalization
    if normalization is None:
        return
    if not state["inputs"]["steps"]:  # it never trained, so its weights are still to follow the statistics
        normalization.remember_weights()
        return

    by_key = parts(network.policy.observation_space)
    by_key = by_key if isinstance(by_key, dict) else {"": by_key}
    saved = dict(zip(sorted(by_key), state["inputs"]["moments"], strict=True))
    columns = np.concatenate([_columns(by_key[key], saved[key]) for key in normalization.keys], axis=1)
    statistics = normalization.statistics
    statistics.mean, statistics.variance, statistics.low, statistics.high = columns
    statistics.count = state["inputs"]["steps"]
    normalization.move(keep_function=True)


def _columns(space: spaces.Space, moments: dict[str, np.ndarray] | None) -> np.ndarray:
    """Each input's mean, variance, lowest and highest. That version left zeros and ones as they were."""
    as_they_were = np.repeat([[0.0], [1.0], [0.0], [1.0]], spaces.flatdim(space), axis=1)
    if moments is None:
        return as_they_were
    measured = np.array([moments[name].ravel() for name in ("mean", "square", "low", "high")])
    return np.where(moments["is_binary"].ravel(), as_they_were, measured)
