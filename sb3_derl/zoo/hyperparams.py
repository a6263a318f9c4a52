"""From what people write in YAML or on the command line to what an algorithm takes."""

import copy
import importlib
import inspect
import re
import runpy
from functools import cache
from pathlib import Path
from typing import Any

import gymnasium as gym
import rl_zoo3
from rl_zoo3 import exp_manager
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.torch_layers import CombinedExtractor, NatureCNN
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecNormalize

import sb3_derl
from sb3_derl import rewards
from sb3_derl.common.checks import choice, integer, mapping, merged, number, read_numbers
from sb3_derl.rewards.registry import is_no_reward
from sb3_derl.zoo.configs import SHIPPED, find_yaml, is_python, read_yaml
from sb3_derl.zoo.registration import OUR_ALGOS

REWARD_KEYS = ("intrinsic_reward", "intrinsic_reward_kwargs", "intrinsic_coef", "extrinsic_coef")
_PLUGINS = {"callback": "IntrinsicRewardCallback", "vec_env_wrapper": "VecIntrinsicReward"}
# These reach other people's code, where 1.0 and 1, or "1" and 1, may differ.
_LEFT_ALONE = ("env_kwargs", "env_wrapper", "monitor_kwargs")
# Within these, so does text that looks like a number. Our YAML reader has turned each unquoted one into a number.
_TEXT_LEFT_ALONE = ("features_extractor_kwargs", "replay_buffer_kwargs", "lstm_kwargs", "intrinsic_reward_kwargs")
_SCHEDULES = ("learning_rate", "clip_range", "clip_range_vf", "intrinsic_coef", "extrinsic_coef")


def env_id(name: Any) -> str:
    try:
        return choice("environment", name, gym.registry)
    except ValueError as error:
        raise ValueError(
            f"{error} Name the module of your own in --gym-packages; Atari needs the `atari` extra."
        ) from None


def entry_for(algo: str, env: str, conf: str | None) -> dict[str, Any]:
    """The hyperparameters that ``conf`` gives ``env``. Without it: ours for ``algo``, or else rl-zoo's."""
    if conf is None:
        ours = SHIPPED / f"{algo}.yml"
        if ours.exists() and (algo in OUR_ALGOS or env in read_yaml(ours)):
            conf = str(ours)
        else:
            conf = str(Path(rl_zoo3.__file__).parent / "hyperparams" / f"{algo}.yml")
    if is_python(conf):
        names = runpy.run_path(conf) if conf.endswith(".py") else vars(importlib.import_module(conf))
        entries = mapping(f"`hyperparams` in {conf}", names.get("hyperparams"))
    else:
        entries = read_yaml(find_yaml(conf, "file or preset"))

    by_lower_case = {str(key).lower(): key for key in entries}
    for key in (env, *(["atari"] if exp_manager.ExperimentManager.is_atari(env) else []), "default"):
        if key.lower() in by_lower_case:
            return mapping(f"{key} in {conf}", entries[key if key in entries else by_lower_case[key.lower()]])
    raise ValueError(f"{conf} has no entry for {env}, and none named default")


def resolve(algo: str, entry: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """``entry`` with ``changes`` merged in, still as plain data.

    A dotted key reaches a nested value, and the four reward keywords reach whichever host holds the reward.
    """
    result = copy.deepcopy({key: value for key, value in entry.items() if key not in REWARD_KEYS})
    settings = [*((key, entry[key]) for key in REWARD_KEYS if key in entry), *changes.items()]
    if algo not in OUR_ALGOS and any(key == "intrinsic_reward" for key, _ in settings) and not _plugin(result):
        result["callback"] = [*listed(result, "callback"), "sb3_derl.IntrinsicRewardCallback"]
    for key, value in settings:
        first, *rest = str(key).split(".")
        if key == "intrinsic_reward" and is_no_reward(value):
            value = None
        for name in reversed(rest):
            value = {name: value}
        holder = result
        if first in REWARD_KEYS and algo not in OUR_ALGOS:
            if not (plugin := _plugin(result)):  # or a grid over the coefficient would give the control a bonus
                raise ValueError(f"{key} is set, but this {algo} has no intrinsic_reward")
            (holder,) = plugin.values()
        holder[first] = _merge(holder.get(first), value)
    _drop_plugin_without_reward(result)
    result = _tidy(result)
    for key in ("n_timesteps", "n_envs", "frame_stack"):
        if key in result:
            result[key] = integer(key, result[key], 1, {"n_envs": 65_536}.get(key, float("inf")))
    return {**result, "policy": result.get("policy") or "MlpPolicy"}


def _merge(old: Any, new: Any) -> Any:
    if type(new) is not dict:
        return new
    if isinstance(old, str) and _is_code(old):
        old = _split_dict_call(old)
    if type(old) is not dict:
        return merged({}, new)
    return {**old, **{key: _merge(old.get(key), value) for key, value in new.items()}}


def _is_code(text: str) -> bool:
    return text.lstrip().startswith(("dict(", "{"))


def _split_dict_call(code: str) -> dict[str, Any]:
    """The dict that ``code`` builds, with its classes named as YAML names them."""

    def plain(value: Any) -> Any:
        if isinstance(value, type):
            return f"{value.__module__}.{value.__qualname__}"
        return {key: plain(item) for key, item in value.items()} if type(value) is dict else value

    return plain(evaluate(code))


def _is_foreign(key: Any) -> bool:
    """Whether a key holds the settings of someone else's environment, wrapper or callback, such as ``my.Logger``."""
    return key in _LEFT_ALONE or ("." in str(key) and not str(key).startswith("sb3_derl"))


@cache
def _number_types() -> dict[str, type]:
    """``int`` or ``float``, for each name that an algorithm, a policy or a part of one declares as a number."""
    ours = [getattr(module, name) for module in (sb3_derl, rewards) for name in module.__all__]
    algorithms = [*rl_zoo3.ALGOS.values(), *ours]
    policies = [policy for cls in algorithms for policy in getattr(cls, "policy_aliases", {}).values()]
    types: dict[str, type] = dict.fromkeys(("net_arch", "pi", "vf", "qf", "update_every", "train_freq"), int)
    for cls in (*algorithms, *policies, NatureCNN, CombinedExtractor, HerReplayBuffer, VecNormalize):
        for name, parameter in inspect.signature(cls).parameters.items():
            if words := {"int", "float"} & set(re.findall(r"\w+", str(parameter.annotation))):
                types.setdefault(name, float if "float" in words else int)
    return types


def _tidy(value: Any, reads_text: bool = True, key: Any = None) -> Any:
    """Numbers as numbers, at any depth. For a known setting, 10.0 and 10 are one value. Other floats stay floats."""
    if type(value) is dict:
        return {
            name: item if _is_foreign(name) else _tidy(item, reads_text and name not in _TEXT_LEFT_ALONE, name)
            for name, item in value.items()
        }
    if type(value) is list:
        return [_tidy(item, reads_text, key if _number_types().get(key) is int else None) for item in value]
    value = read_numbers(value) if reads_text else value
    return int(value) if type(value) is float and value.is_integer() and key in _number_types() else value


def listed(hyperparams: dict[str, Any], key: str) -> list[Any]:
    """The wrappers or callbacks under ``key``, where rl-zoo takes one or a list."""
    items = hyperparams.get(key) or []
    return list(items) if isinstance(items, list) else [items]


def name_and_settings(item: Any) -> tuple[Any, dict[str, Any]]:
    """Read one of those, which is a name or ``{name: settings}``."""
    if not isinstance(item, dict):
        return item, {}
    if len(item) != 1:
        raise ValueError(f"Write one name, with its settings indented beneath it, not {item}")
    ((name, settings),) = item.items()
    return name, mapping(name, settings)


def _plugin_entries(hyperparams: dict[str, Any], key: str) -> list[dict[str, Any]]:
    """The entries of our plugin under ``key``, after rewriting them as ``{name: settings}``."""
    items, found = listed(hyperparams, key), []
    for index, (name, settings) in enumerate(map(name_and_settings, items)):
        if isinstance(name, str) and name.startswith("sb3_derl") and name.endswith(f".{_PLUGINS[key]}"):
            items[index] = {name: settings}
            found.append(items[index])
            hyperparams[key] = items
    return found


def _plugin(hyperparams: dict[str, Any]) -> dict[str, Any] | None:
    """The entry of a stock algorithm's plugin."""
    return next((entry for key in _PLUGINS for entry in _plugin_entries(hyperparams, key)), None)


def _drop_plugin_without_reward(hyperparams: dict[str, Any]) -> None:
    for key in _PLUGINS:
        for entry in _plugin_entries(hyperparams, key):
            if is_no_reward(next(iter(entry.values())).get("intrinsic_reward", "auto")):
                hyperparams[key].remove(entry)


def evaluate(code: str) -> Any:
    """Run Python from a preset, with the names that rl-zoo gives it: ``nn``, ``th`` and others."""
    head = code.strip().partition(".")[0]
    try:
        if head.isidentifier() and head not in vars(exp_manager) and "." in code and "(" not in code:
            return rl_zoo3.utils.get_class_by_name(code.strip())
        return eval(code, {**vars(exp_manager), "sb3_derl": sb3_derl})
    except Exception as error:
        raise ValueError(f"Cannot evaluate {code!r}: {type(error).__name__}: {error}") from error


def with_objects(value: Any, key: str = "") -> Any:
    """Turn the text of schedules, classes and ``dict(...)`` into those things, at any depth."""
    if type(value) is dict:
        return {name: item if _is_foreign(name) else with_objects(item, str(name)) for name, item in value.items()}
    if type(value) is list:
        return [with_objects(item) for item in value]
    if key == "net_arch" and isinstance(value, int | float | str):
        raise ValueError(f"net_arch must list the layers' widths, as in [64, 64], not {value!r}")
    if type(value) is int and _number_types().get(key) is float:
        return float(value)
    if not isinstance(value, str):
        return value
    if key == "normalize" or key.endswith("_kwargs"):
        if not _is_code(value):
            expected = "true, false or a dict" if key == "normalize" else "a dict"
            raise ValueError(f"{key} must be {expected} of names and values, not {value!r}")
        return evaluate(value)
    if key in ("learning_rate", "intrinsic_coef", "extrinsic_coef") and value == "auto":
        return value
    if key in _SCHEDULES and not value.startswith("lin_"):
        raise ValueError(f"{key} must be a number, or a schedule such as lin_0.001, not {value!r}")
    if key in _SCHEDULES:
        return LinearSchedule(number(key, read_numbers(value.removeprefix("lin_"))), 0.0, 1.0)
    if key == "intrinsic_reward" and "." in value:
        return evaluate(value)
    is_class = key == "activation_fn" or (key.endswith("_class") and key != "explorer_class")
    return evaluate(value) if is_class else value
