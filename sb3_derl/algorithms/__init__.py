"""The decoupled algorithms, and PPO with two value heads."""

from sb3_derl.algorithms.dea2c import DeA2C
from sb3_derl.algorithms.dedqn import DeDQN
from sb3_derl.algorithms.deppo import DePPO
from sb3_derl.algorithms.desac import DeSAC
from sb3_derl.algorithms.dual_value_ppo import DualValuePPO

__all__ = ["DeA2C", "DeDQN", "DePPO", "DeSAC", "DualValuePPO"]
