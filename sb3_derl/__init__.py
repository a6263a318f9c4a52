"""Exploration for Stable-Baselines3: intrinsic rewards and Decoupled RL."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import sb3_derl_envs  # noqa: F401  (registers the environments)

if TYPE_CHECKING:
    from sb3_derl.algorithms import DeA2C, DeDQN, DePPO, DeSAC, DualValuePPO
    from sb3_derl.common.extractors import ConvExtractor, PatchExtractor, PooledExtractor
    from sb3_derl.data.demonstrations import record_episode
    from sb3_derl.diagnostics.diagnosis import Diagnosis, diagnose
    from sb3_derl.plugins import ExplorationCallback, IntrinsicRewardCallback, VecIntrinsicReward

__version__ = "2.0.0"
__all__ = [
    "ConvExtractor",
    "DeA2C",
    "DeDQN",
    "DePPO",
    "DeSAC",
    "Diagnosis",
    "DualValuePPO",
    "ExplorationCallback",
    "IntrinsicRewardCallback",
    "PatchExtractor",
    "PooledExtractor",
    "VecIntrinsicReward",
    "diagnose",
    "record_episode",
]

# Imported on first use, so that `sb3-derl --help` does not wait for torch.
_HOMES = {
    "ConvExtractor": "common.extractors",
    "DeA2C": "algorithms",
    "DeDQN": "algorithms",
    "DePPO": "algorithms",
    "DeSAC": "algorithms",
    "Diagnosis": "diagnostics.diagnosis",
    "DualValuePPO": "algorithms",
    "ExplorationCallback": "plugins",
    "IntrinsicRewardCallback": "plugins",
    "PatchExtractor": "common.extractors",
    "PooledExtractor": "common.extractors",
    "VecIntrinsicReward": "plugins",
    "diagnose": "diagnostics.diagnosis",
    "record_episode": "data.demonstrations",
}


def __getattr__(name: str) -> Any:
    if name == "rewards":
        return import_module("sb3_derl.rewards")
    if name not in _HOMES:
        raise AttributeError(f"module 'sb3_derl' has no attribute {name!r}")
    return getattr(import_module(f"sb3_derl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
