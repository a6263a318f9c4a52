"""Intrinsic rewards: the interface, the registry and the built-in ones."""

from sb3_derl.data.transitions import Transitions
from sb3_derl.rewards.adaptive import AdaptiveCount
from sb3_derl.rewards.base import IntrinsicReward
from sb3_derl.rewards.combined import Product, Sum
from sb3_derl.rewards.count import Count
from sb3_derl.rewards.curiosity_bottleneck import CuriosityBottleneck
from sb3_derl.rewards.disagreement import Disagreement
from sb3_derl.rewards.e3b import E3B
from sb3_derl.rewards.episodic_count import EpisodicCount
from sb3_derl.rewards.hash_count import HashCount
from sb3_derl.rewards.icm import ICM
from sb3_derl.rewards.ngu import NGU, PseudoCounts
from sb3_derl.rewards.noveld import NovelD
from sb3_derl.rewards.re3 import RE3
from sb3_derl.rewards.registry import make_reward, register_reward
from sb3_derl.rewards.ride import RIDE
from sb3_derl.rewards.rnd import RND
from sb3_derl.rewards.scaled import ScaledReward

__all__ = [
    "E3B",
    "ICM",
    "NGU",
    "RE3",
    "RIDE",
    "RND",
    "AdaptiveCount",
    "Count",
    "CuriosityBottleneck",
    "Disagreement",
    "EpisodicCount",
    "HashCount",
    "IntrinsicReward",
    "NovelD",
    "Product",
    "PseudoCounts",
    "ScaledReward",
    "Sum",
    "Transitions",
    "make_reward",
    "register_reward",
]

register_reward("count", Count)
register_reward("hash_count", HashCount)
register_reward("icm", ICM)
register_reward("rnd", RND)
register_reward("ride", RIDE)
register_reward("curiosity_bottleneck", CuriosityBottleneck)
register_reward("episodic_count", EpisodicCount)
register_reward("noveld", NovelD)
register_reward("e3b", E3B)
register_reward("re3", RE3)
register_reward("disagreement", Disagreement)
register_reward("pseudo_counts", PseudoCounts)
register_reward("ngu", NGU)
register_reward("adaptive_count", AdaptiveCount)
register_reward("sum", Sum)
register_reward("product", Product)

# A saved model may name one of these classes. It does so by this public path, so that the code can move.
for _exported in map(globals().get, __all__):
    if isinstance(_exported, type):
        _exported.__module__ = __name__
