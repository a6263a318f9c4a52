"""Which policies an algorithm takes, and our defaults for their networks."""

from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3 import PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from torch import nn

from sb3_derl.common.arrays import leaves
from sb3_derl.common.checks import canonical, choice
from sb3_derl.common.extractors import PatchExtractor
from sb3_derl.common.overrides import is_from_a_library
from sb3_derl.common.spaces import check_spaces, is_picture, parts

#: A policy's name or class.
Policy = str | type[BasePolicy]
RECURRENT_POLICIES = RecurrentPPO.policy_aliases
ACTOR_CRITIC_POLICIES = {**PPO.policy_aliases, **RECURRENT_POLICIES}
#: A layer norm before each ReLU. It is made of torch's own parts, so a file that names it opens without this package.
NORMED_RELU = partial(nn.Sequential, nn.GroupNorm(1, 1, affine=False), nn.ReLU())
_WIDEST_ON_THE_CPU = 256


def is_recurrent(policy: Policy) -> bool:
    if isinstance(policy, str):
        return canonical(policy) in map(canonical, RECURRENT_POLICIES)
    return isinstance(policy, type) and issubclass(policy, RecurrentActorCriticPolicy)


def policy_class(policy: Policy) -> Policy:
    """A stock A2C or PPO knows the recurrent policies only as classes."""
    return RECURRENT_POLICIES.get(policy, policy) if isinstance(policy, str) else policy


def checked_policy(algorithm: type[BaseAlgorithm], policy: Policy) -> Policy:
    if is_recurrent(policy) and "MlpLstmPolicy" not in algorithm.policy_aliases:
        raise ValueError(
            f"{algorithm.__name__} takes no recurrent policy. Use frame stacking, with VecFrameStack, or use DePPO."
        )
    return choice("policy", policy, algorithm.policy_aliases) if isinstance(policy, str) else policy


def takes_our_defaults(policy: Policy) -> bool:
    """A class with a constructor of the user's own may fix the arguments that our defaults would set."""
    return isinstance(policy, str) or is_from_a_library(policy.__init__)


def extractor_defaults(policy: Policy, observation_space: spaces.Space, given: dict[str, Any]) -> dict[str, Any]:
    """Our lean extractor, where SB3 would use its ``NatureCNN`` and the user has said nothing of it."""
    name = policy if isinstance(policy, str) else " ".join(base.__name__ for base in policy.__mro__)
    has_pictures = any(map(is_picture, leaves(parts(observation_space))))
    is_chosen = given.keys() & {"features_extractor_class", "features_extractor_kwargs"}
    if has_pictures and ("Cnn" in name or "MultiInput" in name) and not is_chosen:
        return {"features_extractor_class": PatchExtractor}
    return {}


def actor_critic_defaults(policy: Policy, observation_space: spaces.Space, given: dict[str, Any]) -> dict[str, Any]:
    """ReLU, and Adam with its own epsilon rather than SB3's larger one."""
    defaults = {
        "activation_fn": nn.ReLU,
        "optimizer_kwargs": {},
        **extractor_defaults(policy, observation_space, given),
    }
    if is_recurrent(policy):
        defaults["lstm_hidden_size"] = 64
    if "features_extractor_class" in defaults and not isinstance(observation_space, spaces.Dict):
        defaults["net_arch"] = []  # as after NatureCNN
    return defaults


def is_small(policy: Policy, kwargs: dict[str, Any], space: spaces.Space, widest: int = _WIDEST_ON_THE_CPU) -> bool:
    """Whether the networks are MLPs of at most that width. By default, so small that a GPU would slow them down."""
    sizes = kwargs.get("net_arch") or []
    widths = [width for part in (sizes.values() if isinstance(sizes, dict) else [sizes]) for width in part]
    widths += [kwargs.get("lstm_hidden_size", 256)] if is_recurrent(policy) else []
    is_custom = not takes_our_defaults(policy) or "features_extractor_class" in kwargs
    has_pictures = any(map(is_picture, leaves(parts(space))))
    return not (is_custom or has_pictures) and all(isinstance(width, int) and width <= widest for width in widths)


def check_model_spaces(observation_space: spaces.Space, action_space: spaces.Space) -> None:
    check_spaces(observation_space, action_space)
    for space in (*leaves(parts(observation_space)), action_space):
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) and np.any(space.start):
            raise ValueError(f"SB3's policies need spaces that start at 0, unlike {space}. Shift it in a wrapper.")
