"""What ``intrinsic_coef="auto"`` meant for the plugins of version 1.1."""

from typing import Any

import numpy as np

from sb3_derl.data.transitions import Transitions
from sb3_derl.legacy.auto_weight import AutoWeight
from sb3_derl.legacy.payments import Payments

_SHARE_OF_THE_STAKE = 0.3


class LegacyWeight:
    def __init__(self, n_envs: int, state: dict[str, Any]) -> None:
        self._n_envs = n_envs
        self._weight = AutoWeight(n_envs)
        self._weight.load_state_dict(state["auto_weight"])
        self._payments = Payments(n_envs)
        self._payments.load_state_dict(state["payments"])

    def restart(self) -> None:
        self._payments.restart(self._n_envs)

    def observe(self, raw: Transitions, rewards: np.ndarray, bonus: np.ndarray, gamma: float) -> None:
        self._weight.observe(raw, rewards, bonus, gamma, self._payments.add(raw))

    @property
    def centre(self) -> float:
        return self._weight.centre

    @property
    def weight(self) -> float:
        return self._weight.weight(_SHARE_OF_THE_STAKE, 0.0)

    def state_dict(self) -> dict[str, Any]:
        return {"auto_weight": self._weight.state_dict(), "payments": self._payments.state_dict()}
