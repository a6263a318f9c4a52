"""Normalising and centring a bonus: the options that all built-in rewards share."""

import copy
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, dataclass_transform

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_derl.common.settings import complete_docstring
from sb3_derl.common.spaces import check_spaces
from sb3_derl.data.transitions import Transitions
from sb3_derl.rewards.base import IntrinsicReward
from sb3_derl.rewards.selection import Selection
from sb3_derl.rewards.statistics import Moments


class ScaledReward(IntrinsicReward):
    """A reward whose :meth:`raw_bonus` can be normalised and centred.

    The statistics for a step cover all steps up to and including it, so batching changes nothing. They leave
    out an odd bonus, one ten times the usual large ones, and ``normalize_bonus`` cuts it to that size.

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
        self._moments = Moments()

    @abstractmethod
    def raw_bonus(self, transitions: Transitions) -> np.ndarray:
        """The bonuses before scaling, under the rules of :meth:`compute`."""

    def compute(self, transitions: Transitions) -> np.ndarray:
        bonus = np.asarray(self.raw_bonus(transitions)).reshape(transitions.rewards.shape)
        if not (self.normalize_bonus or self.center_bonus):
            return bonus.astype(np.float32)
        return self._scaled(bonus, *self._moments.add(bonus).T[..., None])

    def _scaled(self, bonus: np.ndarray, count: Any, total: Any, squares: Any, limit: Any) -> np.ndarray:
        if self.normalize_bonus:
            limit = np.minimum(limit, np.sqrt(squares))  # no value that was counted is beyond either
            bonus = bonus.clip(-limit, limit)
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
    """A lasting part, which can be worked out again at any time, times an episodic part, which is kept.

    It saves named parts rather than attributes, so that the stored format does not follow the code.

    :param inputs: be curious about these alone: keys of a Dict observation, or indices into any other once flattened.
    """

    observation_space: spaces.Space = field(kw_only=False)
    action_space: spaces.Space = field(kw_only=False)
    n_envs: int = field(kw_only=False)
    device: Any = "auto"
    seed: int | None = None
    update_every: Any = None
    normalize_bonus: bool = False
    center_bonus: bool = False
    inputs: Sequence[int] | Sequence[str] | None = None

    def __post_init__(self) -> None:
        check_spaces(self.observation_space, self.action_space)
        self._select = Selection(self.observation_space, self.inputs)
        self.observation_space = self._select.space
        self._kept: np.ndarray | None = None
        every = type(self).update_every if self.update_every is None else self.update_every  # a subclass may set it
        shared = {name: getattr(self, name) for name in ("device", "seed", "normalize_bonus", "center_bonus")}
        ScaledReward.__init__(
            self, self.observation_space, self.action_space, self.n_envs, update_every=every, **shared
        )

    def _lasting(self, transitions: Transitions) -> np.ndarray | float:
        """The part that depends on the steps alone, flat or as ``[steps, n_envs]``. It changes nothing."""
        return 1.0

    def _episodic(self, transitions: Transitions) -> np.ndarray | None:
        """The part that depends on the episode so far, which these steps then join."""
        return None

    def _update(self, transitions: Transitions, returns: np.ndarray | None) -> dict[str, float]:
        return {}

    def raw_bonus(self, transitions: Transitions) -> np.ndarray:
        self._kept = self._episodic(transitions)
        return self._times(transitions, 1.0 if self._kept is None else self._kept)

    def _times(self, transitions: Transitions, episodic: Any) -> np.ndarray:
        lasting = self._lasting(transitions)
        return episodic * (lasting if isinstance(lasting, float) else lasting.reshape(transitions.rewards.shape))

    def compute(self, transitions: Transitions) -> np.ndarray:
        return super().compute(self._select(transitions))

    def update(self, transitions: Transitions, returns: np.ndarray | None = None) -> dict[str, float]:
        return self._update(self._select(transitions), returns)

    @property
    def _has_our_formula(self) -> bool:
        return all(method.__module__.startswith("sb3_derl.") for method in (self.raw_bonus, self.compute))

    def keep(self, bonus: np.ndarray) -> np.ndarray:
        if not self._has_our_formula:
            return super().keep(bonus)
        return (np.ones_like(bonus) if self._kept is None else self._kept.astype(np.float32))[..., None]

    def recompute(self, transitions: Transitions, kept: np.ndarray) -> np.ndarray:
        if not self._has_our_formula:
            return super().recompute(transitions, kept)
        bonus = self._recomputed(self._select(transitions), kept)
        count, total, squares = self._moments.totals
        return self._scaled(bonus, count, total, squares, self._moments.limit) if count else bonus

    def _recomputed(self, transitions: Transitions, kept: np.ndarray) -> np.ndarray:
        return self._times(transitions, kept[..., 0])

    def _parts(self) -> dict[str, Any]:
        """Everything with a ``state_dict``, by its name in saved files."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        return copy.deepcopy({"rng": self.rng.bit_generator.state, "bonus_totals": self._moments.totals, **parts})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        state = copy.deepcopy(state)
        self.rng.bit_generator.state = state["rng"]
        self._moments = Moments(state["bonus_totals"])
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
