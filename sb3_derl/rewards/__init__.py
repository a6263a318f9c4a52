"""Intrinsic rewards: the interface, the registry and the built-in ones."""

from sb3_derl.common.transitions import Transitions
from sb3_derl.rewards.base import IntrinsicReward
from sb3_derl.rewards.combined import Product, Sum
from sb3_derl.rewards.count import Count
from sb3_derl.rewards.curiosity_bottleneck import CuriosityBottleneck
from sb3_derl.rewards.e3b import E3B
from sb3_derl.rewards.episodic_count import EpisodicCount
from sb3_derl.rewards.hash_count import HashCount
from sb3_derl.rewards.icm import ICM
from sb3_derl.rewards.noveld import NovelD
from sb3_derl.rewards.registry import make_reward, register_reward
from sb3_derl.rewards.ride import RIDE
from sb3_derl.rewards.rnd import RND
from sb3_derl.rewards.scaled import ScaledReward

__all__ = [
    "E3B",
    "ICM",
    "RIDE",
    "RND",
    "Count",
    "CuriosityBottleneck",
    "EpisodicCount",
    "HashCount",
    "IntrinsicReward",
    "NovelD",
    "Product",
    "ScaledReward",
    "Sum",
    "Transitions",
    "make_reward",
    "register_reward",
]

for _name, _cls in {
    "count": Count,
    "hash_count": HashCount,
    "icm": ICM,
    "rnd": RND,
    "ride": RIDE,
    "curiosity_bottleneck": CuriosityBottleneck,
    "episodic_count": EpisodicCount,
    "noveld": NovelD,
    "e3b": E3B,
    "sum": Sum,
    "product": Product,
}.items():
    register_reward(_name, _cls)

# A saved model may name one of these classes. It does so by this public path, so that the code can move.
for _cls in (globals()[_name] for _name in __all__):
    if isinstance(_cls, type):
        _cls.__module__ = __name__
