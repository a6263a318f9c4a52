"""The interface of an intrinsic reward."""

import copy
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.utils import get_device

from sb3_derl.common.checks import integer
from sb3_derl.common.spaces import check_spaces
from sb3_derl.data.transitions import Transitions

_TRANSITIONS_PER_UPDATE = 256
_SET_BY_THE_HOST = {"observation_space", "action_space", "n_envs", "device", "seed", "update_every"}


class IntrinsicReward(ABC):
    """A bonus for each transition. A subclass needs only :meth:`compute`.

    :param observation_space: the environments'. The host supplies the first three arguments.
    :param action_space: the environments'.
    :param n_envs: the number of parallel environments.
    :param device: where any networks live.
    :param seed: seeds ``self.rng``. Draw from that, so as to leave the agent's random numbers alone.
    :param update_every: the number of vector steps between calls of :meth:`update`. By default, as many
        as make 256 transitions.
    """

    update_every: int
    #: The numbers that :meth:`keep` gives for each step.
    n_kept = 1

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        n_envs: int,
        *,
        device: th.device | str = "auto",
        seed: int | None = None,
        update_every: int | None = None,
    ) -> None:
        check_spaces(observation_space, action_space)
        self.observation_space = observation_space
        self.action_space = action_space
        self.n_envs = integer("n_envs", n_envs)
        self.device = get_device(device)
        self.seed = seed
        self.rng = np.random.default_rng(seed)
        if update_every is None:
            update_every = getattr(self, "update_every", None) or max(_TRANSITIONS_PER_UPDATE // self.n_envs, 1)
        self.update_every = integer("update_every", update_every)

    @abstractmethod
    def compute(self, transitions: Transitions) -> np.ndarray:
        """The bonuses, shaped ``[steps, n_envs]``.

        It may count, but takes no gradient step. It gives the same numbers for a batch as for its steps
        one by one: hosts use both.
        """

    def update(self, transitions: Transitions, returns: np.ndarray | None = None) -> dict[str, float]:
        """Train on the last ``update_every`` steps, and return the losses to log.

        :param returns: each step's discounted task rewards, up to the end of its episode or of these steps.
        """
        return {}

    def keep(self, bonus: np.ndarray) -> np.ndarray:
        """What a replay stores beside the steps that :meth:`compute` has just scored: ``[steps, n_envs, n_kept]``."""
        return bonus[..., None]

    def recompute(self, transitions: Transitions, kept: np.ndarray) -> np.ndarray:
        """The bonuses that replayed steps would get now. By default, those that they got.

        The steps are unrelated, and come as ``[steps, 1]``. It must count nothing.
        """
        return kept[..., 0]

    def reset(self) -> None:  # noqa: B027
        """Forget the episodes in progress: the environments were reset before those ended."""

    def state_dict(self) -> dict[str, Any]:
        """What a saved model keeps. By default, every attribute that the subclass set."""
        return {
            name: copy.deepcopy(value.state_dict() if hasattr(value, "state_dict") else value)
            for name, value in vars(self).items()
            if name not in _SET_BY_THE_HOST
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Carry on from what :meth:`state_dict` returned."""
        for name, value in copy.deepcopy(state).items():
            current: Any = getattr(self, name, None)
            if hasattr(current, "load_state_dict"):
                current.load_state_dict(value)
            else:
                setattr(self, name, value.to(self.device) if isinstance(value, th.Tensor) else value)
