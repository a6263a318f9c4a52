"""What a diagnosis needs to know about the model, so that its advice fits."""

import ast
import inspect
from functools import partial
from typing import Any

from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.type_aliases import TrainFreq
from stable_baselines3.common.utils import ConstantSchedule, FloatSchedule
from torch import nn

from sb3_derl.common.arrays import leaves
from sb3_derl.common.extractors import PatchExtractor
from sb3_derl.common.overrides import is_from_a_library
from sb3_derl.common.spaces import is_picture, parts

#: A model fills these in for itself, so what the script gave cannot be read from it.
_FILLED_IN = ("device", "target_entropy", "explorer_class", "explorer_kwargs", "rollout_buffer_class")


def facts_of(model: Any) -> dict[str, Any]:
    """Of a stock algorithm, or of ours."""
    space, actions = model.observation_space, model.action_space
    has_pictures = any(map(is_picture, leaves(parts(space))))
    kind = "MultiInput" if isinstance(space, spaces.Dict) else "Cnn" if has_pictures else "Mlp"
    is_recurrent = hasattr(model.policy, "lstm_actor")
    policy = f"{kind}{'Lstm' * is_recurrent}Policy"
    algorithm = next(filter(is_from_a_library, type(model).__mro__))
    return {
        "algorithm": algorithm.__name__,
        "arguments": _arguments(model, algorithm),
        "policy_kwargs": _policy_kwargs(model),
        "policy": policy,
        "own_policy": {} if is_from_a_library(type(model.policy)) else {policy: "model.policy_class"},
        "has_pictures": has_pictures,
        "has_replay": "buffer_size" in vars(model),
        "replaying": None if is_recurrent else {spaces.Box: "DeSAC", spaces.Discrete: "DeDQN"}.get(type(actions)),
        "has_goals": {"achieved_goal", "desired_goal"} <= set(getattr(space, "spaces", ())),
        "uses_masks": bool(vars(model).get("use_masking")) or "Maskable" in type(model.policy).__name__,
        "learning_rate": model.lr_schedule(1),
    }


def _arguments(model: Any, algorithm: type) -> dict[str, str]:
    """The arguments that are not the defaults, as Python source."""
    defaults = {name: own.default for name, own in inspect.signature(algorithm).parameters.items()}
    if hasattr(model, "main_class") and defaults["learning_rate"] == "auto":
        defaults["learning_rate"] = model.main_class.config_class.usual_rate
    given = {}
    for name in defaults.keys() & vars(model).keys() - {"policy", "env", "policy_kwargs", *_FILLED_IN}:
        value = vars(model)[name]
        if isinstance(value, FloatSchedule) and isinstance(value.value_schedule, ConstantSchedule):
            value = value(1)
        if isinstance(value, TrainFreq):
            value = value.frequency if value.unit.value == "step" else (value.frequency, value.unit.value)
        if value not in (defaults[name], {}):
            given[name] = _source(value, f"model.{name}")
    buffer = vars(model).get("replay_buffer_class")
    if buffer is not HerReplayBuffer and is_from_a_library(buffer):  # SB3 chose it
        given = {name: source for name, source in given.items() if not name.startswith("replay_buffer")}
    return {name: given[name] for name in defaults if name in given}


def _policy_kwargs(model: Any) -> dict[str, str]:
    """As Python source, without what SB3 puts there, and what is our default anyway."""
    return {
        name: _source(value, f'model.policy_kwargs["{name}"]')
        for name, value in model.policy_kwargs.items()
        if not (name == "use_sde" or isinstance(value, partial) or value in (nn.ReLU, PatchExtractor, {}, []))
        and not (name.startswith("optimizer") and "RMSprop" in str(model.policy_kwargs.get("optimizer_class")))
    }


def _source(value: Any, attribute: str) -> str:
    """A literal, or else where the model holds it."""
    try:
        ast.literal_eval(repr(value))
    except (ValueError, SyntaxError):
        return attribute
    return repr(value)
