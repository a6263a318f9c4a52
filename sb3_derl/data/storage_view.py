"""Steps that are kept for later, under ``VecNormalize``."""

from dataclasses import replace

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize

from sb3_derl.common.arrays import Observations, leaves
from sb3_derl.common.masks import split_masks, with_masks
from sb3_derl.common.spaces import parts
from sb3_derl.data.transitions import Transitions


class StorageView:
    """Normalised values go stale as the statistics move, so steps are stored raw and normalised when replayed.

    Where another wrapper changes observations after ``VecNormalize``, as a frame stack does, they are stored as the
    agent saw them.
    """

    def __init__(self, normalizer: VecNormalize | None, observation_space: spaces.Space) -> None:
        self.follow(normalizer, observation_space)

    def follow(self, normalizer: VecNormalize | None, space: spaces.Space, latest: Observations = None) -> None:
        """``space`` is the agent's, and ``latest`` is what it sees now."""
        self._normalizer = normalizer
        self._is_raw = normalizer is not None and normalizer.norm_obs and _passes_through(normalizer, space, latest)
        self.space = normalizer.venv.observation_space if normalizer is not None and self._is_raw else space
        #: Whether what is stored is what a reward sees.
        self.is_for_rewards = self._is_raw or normalizer is None or not normalizer.norm_obs

    def steps(self, seen: Transitions, raw: Transitions) -> Transitions:
        """What to store."""
        if self._normalizer is None:
            return seen
        if not self._is_raw:
            return replace(seen, rewards=raw.rewards)
        before = with_masks(raw.observations, split_masks(seen.observations)[1])
        after = with_masks(raw.next_observations, split_masks(seen.next_observations)[1])
        return replace(raw, observations=before, actions=seen.actions, next_observations=after)

    def normalize_obs(self, stored: Observations) -> Observations:
        if self._normalizer is None or not self._is_raw:
            return stored
        observations, masks = split_masks(stored)
        return with_masks(self._normalizer.normalize_obs(observations), masks)

    def normalize_reward(self, stored: np.ndarray) -> np.ndarray:
        return stored if self._normalizer is None else self._normalizer.normalize_reward(stored)


def _passes_through(normalizer: VecNormalize, space: spaces.Space, latest: Observations) -> bool:
    """Whether the agent sees just what ``normalizer`` gives."""
    own, agents = (leaves(parts(one)) for one in (normalizer.observation_space, space))
    if [part.shape for part in own] != [part.shape for part in agents]:
        return False
    if latest is None:
        return True
    normalized = normalizer.normalize_obs(normalizer.old_obs)
    return all(np.allclose(a, b, atol=1e-4) for a, b in zip(leaves(normalized), leaves(latest), strict=True))
