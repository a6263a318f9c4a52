"""A model's ``action_noise``, which is added to whatever action was chosen."""

from typing import Any

import numpy as np
from stable_baselines3.common.noise import VectorizedActionNoise

from sb3_derl.common.randomness import Randomness


class ModelNoise:
    def __init__(self, model: Any, random: Randomness) -> None:
        self._model = model
        self._random = random

    def draw(self) -> np.ndarray:
        """In the environment's units. As in SB3, one environment uses the user's own object."""
        model, noise = self._model, self._model.action_noise
        is_vectorized = isinstance(noise, VectorizedActionNoise)
        if (noise.n_envs if is_vectorized else 1) != model.n_envs:
            single = noise.base_noise if is_vectorized else noise
            noise = model.action_noise = VectorizedActionNoise(single, model.n_envs)
        half_width = model.action_space.high / 2 - model.action_space.low / 2
        return (self._random.draw_noise(noise) * half_width).reshape(model.n_envs, -1).astype(np.float32)

    def reset(self, envs: list[int]) -> None:
        """These environments' episodes have ended."""
        noise = self._model.action_noise
        if isinstance(noise, VectorizedActionNoise):
            noise.reset(envs)
        elif noise is not None:
            noise.reset()
