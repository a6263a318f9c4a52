"""Rewards by name."""

import copy
import operator
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch as th
from gymnasium import Env, spaces
from stable_baselines3.common.vec_env import VecEnv

from sb3_derl.common.checks import canonical, check_arguments, choice
from sb3_derl.rewards.base import IntrinsicReward

#: A registered name, ``"auto"``, or a class.
RewardChoice = str | type[IntrinsicReward]

_REWARDS: dict[str, type[IntrinsicReward]] = {}


def register_reward(name: str, cls: type[IntrinsicReward]) -> None:
    """Make ``cls`` available as ``name``. Letter case, and ``-`` or ``_``, make no difference."""
    if not (isinstance(cls, type) and issubclass(cls, IntrinsicReward)):
        raise ValueError(f"Only a subclass of IntrinsicReward can be registered, not {cls!r}")
    taken = _REWARDS.get(canonical(name), cls)
    # A notebook that runs a cell again defines a new class of the same name.
    if canonical(name) == "auto" or (taken.__module__, taken.__qualname__) != (cls.__module__, cls.__qualname__):
        raise ValueError(f"The reward name {name!r} is taken")
    _REWARDS[canonical(name)] = cls


def is_no_reward(reward: object) -> bool:
    return reward is None or (isinstance(reward, str) and canonical(reward) in ("none", "null"))


def checked_reward(reward: Any) -> RewardChoice:
    """A reward's registered name, or its class if it has none."""
    if isinstance(reward, str):
        return choice("intrinsic reward", reward, [*_REWARDS, "auto"])
    if not (isinstance(reward, type) and issubclass(reward, IntrinsicReward)):
        raise ValueError(f"intrinsic_reward must be a name or a subclass of IntrinsicReward, not {reward!r}")
    return reward


def is_built_in(reward: RewardChoice) -> bool:
    reward = checked_reward(reward)
    return reward == "auto" or (_REWARDS[reward] if isinstance(reward, str) else reward).__module__.startswith(
        "sb3_derl."
    )


def auto_choice(observation_space: spaces.Space) -> tuple[str, dict[str, Any]]:
    """The name and the settings that ``"auto"`` stands for."""
    keys = set(observation_space.spaces) if isinstance(observation_space, spaces.Dict) else set()
    if keys >= {"achieved_goal", "desired_goal"}:  # a goal that the environment sets is nothing that the agent found
        return "adaptive_count", {"inputs": sorted(keys - {"desired_goal"})}
    return "adaptive_count", {}


def resolve(
    reward: RewardChoice, kwargs: dict[str, Any], auto: tuple[str, dict[str, Any]]
) -> tuple[type[IntrinsicReward], dict[str, Any]]:
    """The class and the settings that a choice stands for, with a copy of each that the reward could train."""
    reward = checked_reward(reward)
    if reward == "auto":
        reward, kwargs = auto[0], {**auto[1], **kwargs}
    cls = _REWARDS[reward] if isinstance(reward, str) else reward
    check_arguments(f"{name_of(cls)} setting", kwargs, cls)
    return cls, _with_copies(kwargs, {})


def _with_copies(value: Any, memo: dict[int, Any], depth: int = 5) -> Any:
    """``value`` with a copy in the place of each network, optimizer or estimator. All else is shared."""
    if not depth or isinstance(value, type | ModuleType | FunctionType | MethodType | Env | VecEnv):
        return value
    if isinstance(value, th.Tensor) or any(hasattr(type(value), name) for name in ("state_dict", "fit")):
        return copy.deepcopy(value, memo)  # one memo, so that a network and its optimizer stay a pair
    if type(value) in (list, tuple):
        items = [_with_copies(item, memo, depth - 1) for item in value]
        return value if all(map(operator.is_, items, value)) else type(value)(items)
    members = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    copies = {name: own for name, old in members.items() if (own := _with_copies(old, memo, depth - 1)) is not old}
    if copies:
        value = copy.copy(value)
        (value if isinstance(value, dict) else vars(value)).update(copies)
    return value


def name_of(cls: type[IntrinsicReward]) -> str:
    """What logs and saved files call a reward. A user's class may be registered in one process and not another."""
    names = (name for name, registered in _REWARDS.items() if registered is cls)
    return next(names, cls.__name__) if cls.__module__.startswith("sb3_derl.") else cls.__name__


def make_reward(
    name: RewardChoice, observation_space: spaces.Space, action_space: spaces.Space, n_envs: int, **kwargs: Any
) -> IntrinsicReward:
    """Build a reward from its name or class. ``kwargs`` go to its constructor."""
    cls, kwargs = resolve(name, kwargs, auto_choice(observation_space))
    return cls(observation_space, action_space, n_envs, **kwargs)
