"""What the explorer is paid."""

from typing import NamedTuple

import numpy as np

from sb3_derl.common.checks import scheduled
from sb3_derl.data.transitions import Transitions
from sb3_derl.exploration.config import DecouplingConfig
from sb3_derl.rewards.bonus_scale import BonusScale


class RewardWeights(NamedTuple):
    """The explorer's reward is ``extrinsic * reward + intrinsic * (bonus - centre)``."""

    intrinsic: float
    extrinsic: float
    centre: float = 0.0


class RewardMix:
    """Gives ``intrinsic_coef`` and ``extrinsic_coef`` their present values."""

    def __init__(self, config: DecouplingConfig) -> None:
        self._config = config
        self.scale = BonusScale()

    def observe(self, steps: Transitions, rewards: np.ndarray, bonus: np.ndarray, gamma: float) -> None:
        """``rewards`` are those of the raw ``steps`` as the agent got them, and ``gamma`` is the explorer's."""
        if self._config.intrinsic_coef == "auto":
            self.scale.observe(steps, rewards, bonus, gamma)

    def restart(self) -> None:
        self.scale.restart()

    def weights(self, progress_remaining: float) -> RewardWeights:
        config = self._config
        if config.extrinsic_coef == "auto":
            extrinsic = 0.0 if config.is_pure_curiosity else 1.0
        else:
            extrinsic = scheduled("extrinsic_coef", config.extrinsic_coef, progress_remaining)
        if config.intrinsic_coef == "auto":
            return RewardWeights(self.scale.weight() if extrinsic else 1.0, extrinsic, self.scale.centre)
        return RewardWeights(scheduled("intrinsic_coef", config.intrinsic_coef, progress_remaining), extrinsic)
