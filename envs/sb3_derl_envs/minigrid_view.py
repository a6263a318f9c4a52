"""MiniGrid observations in a form that Stable-Baselines3 learns from."""

from functools import lru_cache
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

_DOOR_STATES = 4  # open, closed and locked; a fully observed grid stores the agent's four directions here
_MENTIONS = 3


class MiniGridOneHot(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """Flatten the agent's view into zeros and ones: each cell's object, colour and state.

    :param env: a MiniGrid or BabyAI environment.
    :param mission: also encode the first three colours and the first three objects that the mission names.
        Tasks such as Fetch and GoToDoor cannot be solved without them.
    """

    def __init__(self, env: gym.Env, mission: bool = True) -> None:
        from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX

        gym.utils.RecordConstructorArgs.__init__(self, mission=mission)
        gym.ObservationWrapper.__init__(self, env)
        space = env.observation_space
        if not isinstance(space, spaces.Dict) or not {"image", "mission"} <= space.spaces.keys():
            raise ValueError(f"MiniGridOneHot needs MiniGrid's own observations, an image and a mission, not {space}")
        cells = spaces.flatdim(space["image"]) // 3
        widths = np.tile([len(OBJECT_TO_IDX), len(COLOR_TO_IDX), _DOOR_STATES], cells)
        self._offsets = widths.cumsum() - widths
        self._view_size = int(widths.sum())
        self._vocabularies = (tuple(COLOR_TO_IDX), tuple(OBJECT_TO_IDX)) if mission else ()
        self._size = self._view_size + _MENTIONS * sum(map(len, self._vocabularies))
        self.observation_space = spaces.Box(0, 1, (self._size,), np.uint8)

    def observation(self, observation: dict[str, Any]) -> np.ndarray:
        encoded = np.zeros(self._size, np.uint8)
        encoded[self._offsets + observation["image"].ravel()] = 1
        encoded[self._view_size :] = _mentions(observation["mission"], self._vocabularies)
        return encoded


@lru_cache(maxsize=1024)
def _mentions(mission: str, vocabularies: tuple[tuple[str, ...], ...]) -> np.ndarray:
    words = mission.replace(",", " ").split()
    flags: list[bool] = []
    for vocabulary in vocabularies:
        named = [word for word in words if word in vocabulary] + [""] * _MENTIONS
        flags += [word == known for word in named[:_MENTIONS] for known in vocabulary]
    return np.array(flags, np.uint8)
