"""``predict`` with action masks, as sb3-contrib's MaskablePPO has it."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_derl.common.arrays import as_array, each, leaves
from sb3_derl.common.masks import checked_masks, with_masks
from sb3_derl.learning.networks.base import Network


def predict_with_masks(
    network: Network, observation: Any, state: Any, episode_start: np.ndarray | None, deterministic: bool, masks: Any
) -> tuple[np.ndarray, Any]:
    space = network.policy.action_space
    if isinstance(space, spaces.Box):
        raise ValueError("action_masks cannot apply to Box actions")
    network.policy.set_training_mode(False)
    tensors, is_batch = network.policy.obs_to_tensor(observation)
    observations = each(as_array, tensors)
    masks = checked_masks(masks, space, len(leaves(observations)[0]))
    actions, state = network.predict(with_masks(observations, masks), deterministic, state, episode_start)
    actions = actions.reshape(-1, *space.shape)
    return actions if is_batch else actions.squeeze(axis=0), state
