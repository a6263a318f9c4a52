"""MiniGrid observations in a form that Stable-Baselines3 learns from."""

import hashlib
import re
from functools import lru_cache
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

_DOOR_STATES = 4  # open, closed and locked; a fully observed grid stores the agent's four directions here
_MENTIONS = 3
_WORDING_INPUTS = 5


class MiniGridOneHot(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """Flatten the agent's view into zeros and ones: each cell's object, colour and state.

    :param env: a MiniGrid or BabyAI environment.
    :param mission: also encode the first three colours and the first three objects that the mission names, without
        which tasks such as Fetch cannot be solved. Except in MiniGrid's own tasks, whose other words mean nothing, the
        rest of the text sets five more inputs. ``"nouns"`` leaves those out, and ``False`` the whole mission.
    """

    def __init__(self, env: gym.Env, mission: bool | str = True) -> None:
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
        if isinstance(mission, str) and mission != "nouns":
            raise ValueError(f"mission must be true, false or 'nouns', not {mission!r}")
        home = type(env.unwrapped).__module__
        has_wording = mission and mission != "nouns" and (not home.startswith("minigrid.") or ".babyai" in home)
        # The wording takes inputs that are otherwise always 0, so that the size stays what saved models expect.
        unnamed = [OBJECT_TO_IDX[name] for name in ("unseen", "empty", "floor", "agent")]
        mentions = self._size - len(OBJECT_TO_IDX) * np.arange(1, _MENTIONS + 1)
        self._spare = np.r_[self._offsets[2::3] + _DOOR_STATES - 1, np.add.outer(mentions, unnamed).ravel()]
        self._has_wording = bool(has_wording)

    def observation(self, observation: dict[str, Any]) -> np.ndarray:
        encoded = np.zeros(self._size, np.uint8)
        encoded[self._offsets + observation["image"].ravel()] = 1
        encoded[self._view_size :] = _mentions(observation["mission"], self._vocabularies)
        if self._has_wording:
            encoded[self._spare[_wording(observation["mission"], self._vocabularies, len(self._spare))]] = 1
        return encoded


@lru_cache(maxsize=1024)
def _wording(mission: str, vocabularies: tuple[tuple[str, ...], ...], n_inputs: int) -> np.ndarray:
    """A few inputs for all that :func:`_mentions` leaves out. Missions that differ only in those nouns share them."""
    words = re.findall(r"[^\s,]+|,", mission)
    for number, vocabulary in enumerate(vocabularies):
        for place in [place for place, word in enumerate(words) if word in vocabulary][:_MENTIONS]:
            words[place] = f"<{number}>"
    digest = hashlib.shake_128(" ".join(words).encode()).digest(4 * n_inputs)
    return np.frombuffer(digest, "<u4").argsort(kind="stable")[:_WORDING_INPUTS]


@lru_cache(maxsize=1024)
def _mentions(mission: str, vocabularies: tuple[tuple[str, ...], ...]) -> np.ndarray:
    words = mission.replace(",", " ").split()
    flags: list[bool] = []
    for vocabulary in vocabularies:
        named = [word for word in words if word in vocabulary] + [""] * _MENTIONS
        flags += [word == known for word in named[:_MENTIONS] for known in vocabulary]
    return np.array(flags, np.uint8)
