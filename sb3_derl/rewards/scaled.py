"""Normalising and centring a bonus: the options that all built-in rewards share."""

import copy
from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, dataclass_transform

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_derl.common.settings import complete_docstring
from sb3_derl.data.transitions import Transitions
from sb3_derl.rewards.base import IntrinsicReward


class ScaledReward(IntrinsicReward):
    """A reward whose :meth:`raw_bonus` can be normalised and centred.

    The statistics for a step cover all steps up to and including it, so batching changes nothing.

    :param normalize_bonus: divide by the bonus's running root mean square. Unlike the standard deviation,
        that is not near 0 for a constant bonus or a single sample.
    :param center_bonus: subtract its running mean, so that a longer episode earns nothing in itself.
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        n_envs: int,
        *,
        device: th.device | str = "auto",
        seed: int | None = None,
        update_every: int | None = None,
        normalize_bonus: bool = False,
        center_bonus: bool = False,
    ) -> None:
        super().__init__(observation_space, action_space, n_envs, device=device, seed=seed, update_every=update_every)
        self.normalize_bonus = normalize_bonus
        self.center_bonus = center_bonus
        self._totals = np.zeros(3)  # the number of bonuses, their sum, and the sum of their squares

    @abstractmethod
    def raw_bonus(self, transitions: Transitions) -> np.ndarray:
        """The bonuses before scaling, under the rules of :meth:`compute`."""

    def compute(self, transitions: Transitions) -> np.ndarray:
        bonus = np.asarray(self.raw_bonus(transitions)).reshape(transitions.rewards.shape)
        if self.normalize_bonus or self.center_bonus:
            bonus = bonus.astype(np.float64)
            totals = self._totals + np.stack([np.ones_like(bonus), bonus, bonus**2], axis=-1).sum(axis=1).cumsum(axis=0)
            self._totals = totals[-1]
            count, total, squares = totals.T[..., None]
            if self.center_bonus:
                bonus = bonus - total / count
            if self.normalize_bonus:
                bonus = bonus / np.maximum(np.sqrt(squares / count), 1e-12)
        return bonus.astype(np.float32)


complete_docstring(ScaledReward)


@dataclass_transform(kw_only_default=True, field_specifiers=(field,))
class _Declared(ScaledReward):
    """Makes each of our own subclasses a dataclass, so that its constructor lists what it inherits too."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__module__.startswith("sb3_derl."):
            dataclass(cls, eq=False, repr=False, kw_only=True)
            complete_docstring(cls)


class BuiltInReward(_Declared):
    """Saves named parts rather than attributes, so that the stored format does not follow the code."""

    observation_space: spaces.Space = field(kw_only=False)
    action_space: spaces.Space = field(kw_only=False)
    n_envs: int = field(kw_only=False)
    device: Any = "auto"
    seed: int | None = None
    update_every: Any = None
    normalize_bonus: bool = False
    center_bonus: bool = False

    def __post_init__(self) -> None:
        every = type(self).update_every if self.update_every is None else self.update_every  # a subclass may set it
        shared = {name: getattr(self, name) for name in ("device", "seed", "normalize_bonus", "center_bonus")}
        ScaledReward.__init__(
            self, self.observation_space, self.action_space, self.n_envs, update_every=every, **shared
        )

    def _parts(self) -> dict[str, Any]:
        """Everything with a ``state_dict``, by its name in saved files."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        return copy.deepcopy({"rng": self.rng.bit_generator.state, "bonus_totals": self._totals, **parts})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        state = copy.deepcopy(state)
        self.rng.bit_generator.state = state["rng"]
        self._totals = state["bonus_totals"]
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
