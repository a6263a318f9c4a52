"""A reward's settings and state, from any format to today's. Today's pass through as they are."""

from typing import Any

import numpy as np

from sb3_derl.common.extractors import FlatFloatsExtractor

#: Saved networks that do not fit their settings were built under an earlier default, and fit after one of these, tried
#: in turn. Up to format 3, ``curiosity_bottleneck`` saw the newest frame alone. Format 1 flattened float images.
EARLIER_NETWORKS: tuple[dict[str, Any], ...] = (
    {"newest_frame": True},
    {"newest_frame": False, "features_extractor_class": FlatFloatsExtractor},
    {"newest_frame": True},
)


def reward_settings(settings: dict[str, Any], state: dict[str, Any] | None) -> dict[str, Any]:
    """The arguments of a model or a wrapper, whose reward was saved as ``state``."""
    if state is None:
        return settings
    reward, kwargs = settings["intrinsic_reward"], settings["intrinsic_reward_kwargs"] or {}
    if state["auto"] and state["name"] != "adaptive_count":  # "auto" could stand for count or rnd, up to format 3
        reward, kwargs = state["name"], {**state["auto"][1], **kwargs}
    return {**settings, "intrinsic_reward": reward, "intrinsic_reward_kwargs": kwargs or None}


def reward_state(state: dict[str, Any]) -> dict[str, Any]:
    """The state of a ``RewardRunner``, or of a plugin, which also has the weight of its bonus."""
    state = {**state, "state": _with_activations(state["state"])}
    if "auto_weight" in state:  # a plugin's, in format 2
        del state["payments"]
        old = state.pop("auto_weight")
        state["bonus_scale"] = {
            "centre": old["centre"],
            "_steps": old["_steps"],
            "_variance": old["_spread"],
            "_largest_variance": old["_most_spread"],
            "_largest_return": old["_unit"] * max(old["_costs"], abs(old["_paid"])),
        }
    if "bonus_scale" in state:
        state["bonus_scale"] = bonus_scale(state["bonus_scale"])
        state.setdefault("returns", [])  # up to format 3, none were kept
    return state


def _with_activations(state: Any) -> Any:
    """Up to format 3, the convolutions of a Curiosity-Bottleneck ended in a ReLU. It may be one part of a sum."""
    if not isinstance(state, dict) or "bonus_totals" not in state:  # only the built-in rewards have these
        return state
    if "head.weight" in state.get("networks", {}):
        return {"activation": "relu", **state}
    return {name: _with_activations(part) for name, part in state.items()}


def bonus_scale(state: dict[str, Any]) -> dict[str, Any]:
    """The state of a ``BonusScale``. The weight and the centre stay as they were.

    Format 3 kept the largest return ever. It now stands for the span before this one, and is forgotten with that.
    """
    if "_largest_return" not in state:
        return state
    return {
        "steps": state["_steps"],
        "centre": state["centre"],
        "variances": [state["_variance"], 0.0, state["_largest_variance"]],
        "bonus_totals": np.zeros(3),
        "rewards": {"before": [0.0, 0.0], "now": [0.0, 0.0], "steps": 0},
        "largest_returns": [state["_largest_return"], 0.0],
        "prize": {"size": 0.0, "age": 0, "has_recurred": False},
    }
