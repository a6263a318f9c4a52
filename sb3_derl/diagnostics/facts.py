"""What a diagnosis needs to know about the model, so that its advice fits."""

from typing import Any

from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_derl.common.arrays import leaves
from sb3_derl.common.spaces import is_picture, parts


def facts_of(model: Any) -> dict[str, Any]:
    """Of a stock algorithm, or of ours."""
    space, actions = model.observation_space, model.action_space
    has_pictures = any(map(is_picture, leaves(parts(space))))
    has_goals = isinstance(space, spaces.Dict) and {"achieved_goal", "desired_goal"} <= space.spaces.keys()
    uses_her = isinstance(model, OffPolicyAlgorithm) and issubclass(
        model.replay_buffer_class or object, HerReplayBuffer
    )
    kind = "MultiInput" if isinstance(space, spaces.Dict) else "Cnn" if has_pictures else "Mlp"
    is_recurrent = hasattr(model.policy, "lstm_actor")
    has_box_actions = isinstance(actions, spaces.Box)
    return {
        "algorithm": type(model).__name__,
        "counterpart": "DeSAC" if has_box_actions and not (is_recurrent or has_pictures) else "DePPO",
        "policy": f"{kind}{'Lstm' * is_recurrent}Policy",
        "is_recurrent": is_recurrent,
        "has_pictures": has_pictures,
        "has_box_actions": has_box_actions,
        "could_use_her": has_goals and not uses_her and isinstance(actions, spaces.Box | spaces.Discrete),
        "uses_masks": bool(vars(model).get("use_masking")) or "Maskable" in type(model.policy).__name__,
        "learning_rate": model.lr_schedule(1),
    }
