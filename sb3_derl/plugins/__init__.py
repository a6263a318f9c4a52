"""Intrinsic rewards for stock SB3 algorithms."""

from sb3_derl.plugins.callback import IntrinsicRewardCallback
from sb3_derl.plugins.exploration_callback import ExplorationCallback
from sb3_derl.plugins.wrapper import VecIntrinsicReward

__all__ = ["ExplorationCallback", "IntrinsicRewardCallback", "VecIntrinsicReward"]
