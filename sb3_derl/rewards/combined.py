"""Sums and products of rewards."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from sb3_derl.common.checks import number
from sb3_derl.data.transitions import Transitions
from sb3_derl.rewards.registry import checked_reward, make_reward, name_of
from sb3_derl.rewards.scaled import BuiltInReward


class _Combination(BuiltInReward):
    """Several rewards as one. They all train on the combination's ``update_every``.

    :param rewards: each a name, a class, or a dict of ``name``, an optional ``weight``, and its settings.
    """

    rewards: Sequence[Any] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        rewards = self.rewards
        if not isinstance(rewards, list | tuple) or not rewards:
            raise ValueError(f"rewards must list the rewards to combine, as in ['rnd', 'count'], not {rewards!r}")
        self.rewards = []
        self.weights: list[float] = []
        for entry in rewards:
            settings = dict(entry) if isinstance(entry, dict) else {"name": entry}
            if "name" not in settings:
                raise ValueError(f"Each of the rewards to combine needs a name, which {entry!r} lacks")
            if checked_reward(settings["name"]) == "auto":  # a saved file records that choice for the whole only
                raise ValueError("Name each of the rewards to combine: 'auto' cannot be one of them")
            if "update_every" in settings:
                raise ValueError("Combined rewards train together: set update_every beside `rewards`, not inside it")
            self.weights.append(number("weight", settings.pop("weight", 1.0)))
            settings = {"device": self.device, "seed": int(self.rng.integers(2**63)), **settings}
            space, actions = self.observation_space, self.action_space
            self.rewards.append(make_reward(settings.pop("name"), space, actions, self.n_envs, **settings))
        self.n_kept = sum(reward.n_kept for reward in self.rewards)

    @abstractmethod
    def _combined(self, terms: np.ndarray) -> np.ndarray: ...

    def raw_bonus(self, transitions: Transitions) -> np.ndarray:
        self._bonuses = [np.asarray(reward.compute(transitions)) for reward in self.rewards]
        return self._combined(np.array(self.weights)[:, None, None] * self._bonuses)

    def keep(self, bonus: np.ndarray) -> np.ndarray:
        return np.concatenate([reward.keep(own) for reward, own in zip(self.rewards, self._bonuses, strict=True)], -1)

    def _recomputed(self, transitions: Transitions, kept: np.ndarray) -> np.ndarray:
        parts = np.split(kept, np.cumsum([reward.n_kept for reward in self.rewards])[:-1], axis=-1)
        bonuses = [reward.recompute(transitions, own) for reward, own in zip(self.rewards, parts, strict=True)]
        return self._combined(np.array(self.weights)[:, None, None] * bonuses)

    def _update(self, transitions: Transitions, returns: np.ndarray | None) -> dict[str, float]:
        return {
            f"{name}_{loss}": value
            for name, reward in zip(self._names(), self.rewards, strict=True)
            for loss, value in reward.update(transitions, returns).items()
        }

    def _names(self) -> list[str]:
        return [f"{index}_{name_of(type(reward))}" for index, reward in enumerate(self.rewards)]

    def reset(self) -> None:
        for reward in self.rewards:
            reward.reset()

    def _parts(self) -> dict[str, Any]:
        return {str(index): reward for index, reward in enumerate(self.rewards)}


class Sum(_Combination):
    """The weighted sum of ``rewards``."""

    def _combined(self, terms: np.ndarray) -> np.ndarray:
        return terms.sum(axis=0)


class Product(_Combination):
    """The product of ``rewards``: commonly a lifetime bonus, gated by an episodic one."""

    def _combined(self, terms: np.ndarray) -> np.ndarray:
        return terms.prod(axis=0)
