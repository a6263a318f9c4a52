"""Keeps the running mean picture of each ``PatchExtractor`` in a policy, and odd values out of float pictures."""

from typing import Any

import numpy as np
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import preprocess_obs

from sb3_derl.common.arrays import Observations, as_tensors, by_key, flatten
from sb3_derl.common.limit import Limit
from sb3_derl.common.patch_extractor import Patches, PatchExtractor
from sb3_derl.common.spaces import is_float, is_picture, parts

_BATCH = 8  # pictures that are counted at a time
_STRIDE = 7  # one picture in so many is counted. It is a prime, so that each environment has its turn
_ODD = 10.0


class PictureScaling:
    def __init__(self, policy: BasePolicy) -> None:
        self._policy = policy
        self._spaces = {key: own for key, own in by_key(parts(policy.observation_space)).items() if is_picture(own)}
        self._limits = {key: Limit(_ODD, first_size=np.inf) for key, space in self._spaces.items() if is_float(space)}
        self._branches = [
            (key, branch)
            for extractor in policy.modules()
            if isinstance(extractor, PatchExtractor)
            for key, branch in zip(extractor.keys, extractor.branches, strict=True)
            if isinstance(branch, Patches) and key in self._spaces
        ]
        self._waiting: dict[str, list[np.ndarray]] = {key: [] for key, _ in self._branches}
        self._offset = 0

    def observe(self, observations: Observations) -> None:
        """Take in observations with the leading axes ``[steps, n_envs]``."""
        pictures = by_key(observations)
        for key, limit in self._limits.items():
            limit.observe(pictures[key])
        for key, waiting in self._waiting.items():
            rows = flatten(pictures[key])
            waiting.extend(rows[self._offset :: _STRIDE].copy())
        if self._waiting:
            self._offset = (self._offset - len(rows)) % _STRIDE

    def clipped(self, observations: Observations) -> Observations:
        if not self._limits:
            return observations
        pictures = by_key(observations)
        pictures = pictures | {key: limit.clip(pictures[key]) for key, limit in self._limits.items()}
        return pictures if isinstance(observations, dict) else pictures[""]

    def update(self, is_learning: bool) -> None:
        """Count what was observed. A policy that does not learn stays as it is."""
        for key, waiting in self._waiting.items():
            while len(waiting) >= _BATCH:
                pictures = np.array(waiting[:_BATCH])
                del waiting[:_BATCH]
                if key in self._limits:
                    pictures = self._limits[key].clip(pictures)
                tensors: Any = as_tensors(pictures, self._policy.device)
                tensors = preprocess_obs(tensors, self._spaces[key], self._policy.normalize_images)
                for own_key, branch in self._branches:
                    if own_key == key and is_learning and branch.patches.weight.requires_grad:
                        branch.observe(tensors)
