"""The action masks of observations that a buffer of the user's own returns, without saying where they came from."""

import numpy as np
import xxhash

from sb3_derl.common.arrays import Observations, leaves


class MaskTable:
    """Remembers the masks of the last ``capacity`` observations. For any other, every action is legal."""

    def __init__(self, capacity: int, n_actions: int) -> None:
        self._capacity = capacity
        self._all_legal = np.ones(n_actions, bool)
        self._masks: dict[bytes, np.ndarray] = {}

    def add(self, observations: Observations, masks: np.ndarray) -> None:
        """A mask with no legal action stands for an unknown one, and replaces none."""
        for key, mask in zip(_keys(observations), masks, strict=True):
            known = self._masks.pop(key, mask)
            self._masks[key] = mask.copy() if mask.any() else known
        if len(self._masks) > 2 * self._capacity:
            self._masks = dict(list(self._masks.items())[-self._capacity :])

    def look_up(self, observations: Observations) -> np.ndarray:
        return np.array([self._masks.get(key, self._all_legal) for key in _keys(observations)])


def _keys(observations: Observations) -> list[bytes]:
    if isinstance(observations, dict):  # HER changes the goal
        observations = {key: array for key, array in observations.items() if key != "desired_goal"}
    rows = np.concatenate([array.reshape(len(array), -1) for array in leaves(observations)], axis=1, dtype=np.float32)
    return list(map(xxhash.xxh3_128_digest, rows))
