"""Steps that are kept for later, under ``VecNormalize``."""

from dataclasses import replace
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecCheckNan, VecEnv, VecMonitor, VecNormalize, VecVideoRecorder

from sb3_derl.common.arrays import Observations
from sb3_derl.common.masks import split_masks, with_masks
from sb3_derl.data.recorder import raw_observation_space
from sb3_derl.data.transitions import Transitions


class StorageView:
    """Normalised values go stale as the statistics move, so steps are stored raw and normalised when replayed.

    Where another wrapper reshapes observations after ``VecNormalize``, as a frame stack does, they are
    stored as the agent saw them.
    """

    def __init__(self, env: VecEnv | None, normalizer: VecNormalize | None, observation_space: Any) -> None:
        self.follow(env, normalizer, observation_space)

    def follow(self, env: VecEnv | None, normalizer: VecNormalize | None, observation_space: Any) -> None:
        self._normalizer, self.normalizes = normalizer, normalizer is not None
        self._raw = normalizer is not None and normalizer.norm_obs and not _reshapes(env, normalizer)
        self.space = raw_observation_space(env) if env is not None and self._raw else observation_space

    def steps(self, seen: Transitions, raw: Transitions) -> Transitions:
        """What to store."""
        if self._normalizer is None:
            return seen
        if not self._raw:
            return replace(seen, rewards=raw.rewards)
        before = with_masks(raw.observations, split_masks(seen.observations)[1])
        after = with_masks(raw.next_observations, split_masks(seen.next_observations)[1])
        return replace(raw, observations=before, actions=seen.actions, next_observations=after)

    def normalize_obs(self, stored: Observations) -> Observations:
        if self._normalizer is None or not self._raw:
            return stored
        observations, masks = split_masks(stored)
        return with_masks(self._normalizer.normalize_obs(observations), masks)

    def normalize_reward(self, stored: np.ndarray) -> np.ndarray:
        return stored if self._normalizer is None else self._normalizer.normalize_reward(stored)


def _reshapes(env: Any, normalizer: VecNormalize) -> bool:
    """Whether a wrapper outside ``normalizer`` may change observations."""
    while env is not normalizer:
        if not isinstance(env, VecMonitor | VecCheckNan | VecVideoRecorder):
            return True
        env = env.venv
    return False
