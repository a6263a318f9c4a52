"""Sorting a constructor's arguments: ours, a learner's, and those with no meaning here."""

import inspect
import warnings
from collections.abc import Iterable
from typing import Any

from stable_baselines3 import DQN
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_derl.common.checks import check_keys, mapping, merged

#: Stock arguments that belong to the whole model rather than to a learner, with their defaults.
MODEL_ARGUMENTS = {"stats_window_size": 100, "tensorboard_log": None, "verbose": 0, "seed": None, "device": "auto"}

_MEANINGLESS = {
    **dict.fromkeys(
        ("exploration_fraction", "exploration_initial_eps", "exploration_final_eps"), "the explorer does the exploring"
    ),
    **dict.fromkeys(("rollout_buffer_class", "rollout_buffer_kwargs"), "rollouts do not go through SB3's buffer"),
    **dict.fromkeys(
        ("replay_buffer_class", "replay_buffer_kwargs", "optimize_memory_usage"),
        "replay is set by n_steps and prioritized_replay",
    ),
}


def stock_defaults(stock: type) -> dict[str, Any]:
    """The arguments of a stock algorithm after ``policy`` and ``env``, in order."""
    return {name: parameter.default for name, parameter in list(inspect.signature(stock).parameters.items())[2:]}


def by_name(stock: type, args: tuple, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Name positional arguments as the stock algorithm would."""
    named = inspect.signature(stock).bind_partial(None, None, *args).arguments
    named = {name: value for name, value in named.items() if name not in ("policy", "env")}
    if repeated := named.keys() & kwargs.keys():
        raise TypeError(f"Got multiple values for argument {min(repeated)!r}")
    return {**named, **kwargs}


def learner_settings(
    stock: type, policy: Any, defaults: dict[str, Any], given: dict[str, Any], kind: str, also_valid: Iterable[str] = ()
) -> dict[str, Any]:
    """Every setting of a learner: ``given``, over our ``defaults``, over SB3's."""
    known = {k: v for k, v in stock_defaults(stock).items() if k not in (*MODEL_ARGUMENTS, "_init_setup_model")}
    base = DQNPolicy if stock is DQN else ActorCriticPolicy
    is_usable = isinstance(policy, type) and issubclass(policy, base) and not hasattr(policy, "_process_sequence")
    if not (isinstance(policy, str) or is_usable):
        raise ValueError(f"policy must be a name, or a subclass of {base.__name__} that is not recurrent, not {policy}")
    check_keys(kind, given, [*known, *also_valid])
    if ignored := [f"{name} ({_MEANINGLESS[name]})" for name in given if name in _MEANINGLESS]:
        warnings.warn(f"Ignoring what has no meaning here: {'; '.join(ignored)}", stacklevel=5)
    given = {**given, "policy_kwargs": mapping("policy_kwargs", given.get("policy_kwargs"))}
    if "rms_prop_eps" in given:
        given.setdefault("use_rms_prop", True)
    if not isinstance(policy, str) and not policy.__module__.startswith("stable_baselines3."):
        defaults = {**defaults, "policy_kwargs": {}}  # a class of the user's own may fix these itself
    settings = merged(merged(known, defaults), given)
    return {name: value for name, value in settings.items() if name not in _MEANINGLESS}
