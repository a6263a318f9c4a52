"""Reads a sweep file into the runs that it asks for."""

import importlib
import itertools
import json
import math
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import gymnasium as gym
from rl_zoo3 import ALGOS

from sb3_derl.common.checks import check_keys, choice, integer, mapping, read_numbers
from sb3_derl.zoo.configs import read_yaml
from sb3_derl.zoo.hyperparams import entry_for, env_id, resolve
from sb3_derl.zoo.registration import register

MAX_RUNS = 10_000
_BUDGETS = ("n_episodes", "n_timesteps")
_SHARED_KEYS = ("envs", "seeds", "grid", *_BUDGETS, "n_evaluations", "n_eval_episodes", "deterministic")
_DEFAULTS = {"seeds": [0], "n_evaluations": 100, "n_eval_episodes": 8}


@dataclass(frozen=True)
class Run:
    method: str
    point: dict[str, Any]  # its place on the grid
    settings: dict[str, Any]  # all that decides its result


def read_sweep(path: Path) -> list[Run]:
    content = read_yaml(path)
    check_keys(f"key in {path.name}", content, [*_SHARED_KEYS, "methods", "gym_packages"])
    packages = [str(name) for name in _listed("gym_packages", content.pop("gym_packages", None) or [], 0)]
    for package in packages:
        importlib.import_module(package)
    register()
    listed = mapping("methods", content.pop("methods", None))
    if not listed:
        raise ValueError(f"{path} lists no methods")
    methods = {str(label): _method(str(label), method, content) for label, method in listed.items()}

    count = sum(math.prod(map(len, (m["envs"], m["seeds"], *m["grid"].values()))) for m in methods.values())
    if count > MAX_RUNS:
        raise ValueError(f"{path} asks for {count:,} runs, and the limit is {MAX_RUNS:,}")
    runs = []
    for label, method in methods.items():
        for env in method["envs"]:
            try:
                entry = entry_for(method["algo"], env, method["conf"] and _beside(path, str(method["conf"])))
                for values in itertools.product(*method["grid"].values()):
                    point = dict(zip(method["grid"], values, strict=True))
                    settings = {**_settings(method, env, entry, point), "gym_packages": packages}
                    runs += [Run(label, point, {**settings, "seed": seed}) for seed in method["seeds"]]
            except (ValueError, TypeError) as error:
                raise ValueError(f"Method {label!r} on {env}: {error}") from error
    return runs


def _beside(sweep: Path, conf: str) -> str:
    return str(sweep.parent / conf) if (sweep.parent / conf).is_file() else conf


def _listed(name: str, value: Any, at_least: int = 1) -> list[Any]:
    values = value if isinstance(value, list) else [value]
    if (value is None and name == "envs") or len(values) < at_least:
        raise ValueError(f"{name} must list at least one value")
    if len({repr(item) for item in values}) < len(values):
        raise ValueError(f"{name} lists a value twice: {values}")
    return values


def _method(label: str, own: Any, shared: dict[str, Any]) -> dict[str, Any]:
    """A method's settings, over those that the whole file sets."""
    own = mapping(f"method {label!r}", own)
    check_keys(f"key in method {label!r}", own, [*_SHARED_KEYS, "algo", "conf", "hyperparams"])
    if "algo" not in own:
        raise ValueError(f"Method {label!r} needs an algo")
    if own.keys() & set(_BUDGETS):
        shared = {key: value for key, value in shared.items() if key not in _BUDGETS}
    method = {"conf": None, **_DEFAULTS, **shared, **own}
    if all(key in method for key in _BUDGETS):
        raise ValueError("Give n_episodes or n_timesteps, not both")
    if not isinstance(method.get("deterministic"), bool | None):
        raise ValueError(f"deterministic must be true or false, not {method['deterministic']!r}")
    if not isinstance(method["seeds"], list):  # `seeds: 3` could mean three seeds, or the seed 3
        raise ValueError(f"seeds must be a list, such as [0, 1, 2], not {method['seeds']!r}")
    for key in method.keys() & {*_BUDGETS, "n_evaluations", "n_eval_episodes"}:
        method[key] = integer(key, read_numbers(method[key]))
    return {
        **method,
        "algo": choice("algorithm", method["algo"], ALGOS),
        "envs": _listed("envs", [env_id(env) for env in _listed("envs", method.get("envs"))]),
        "seeds": [integer("seeds", seed, 0, 2**32 - 1) for seed in _listed("seeds", read_numbers(method["seeds"]))],
        "grid": {str(k): _listed(f"grid.{k}", v) for k, v in mapping("grid", method.get("grid")).items()},
        "hyperparams": mapping("hyperparams", method.get("hyperparams")),
    }


def _settings(method: dict[str, Any], env: str, entry: dict[str, Any], point: dict[str, Any]) -> dict[str, Any]:
    algo = method["algo"]
    if "n_timesteps" in method:
        entry = {**entry, "n_timesteps": method["n_timesteps"]}
    hyperparams = resolve(algo, resolve(algo, entry, method["hyperparams"]), point)
    if "n_episodes" in method:
        length = _episode_length(env, json.dumps(mapping("env_kwargs", hyperparams.get("env_kwargs"))))
        hyperparams["n_timesteps"] = method["n_episodes"] * length
    if "n_timesteps" not in hyperparams:
        raise ValueError("say how long to train, with n_episodes or n_timesteps")
    evaluation = {key: method.get(key) for key in ("n_evaluations", "n_eval_episodes", "deterministic")}
    return json.loads(json.dumps({"algo": algo, "env": env, "hyperparams": hyperparams, **evaluation}))


@cache
def _episode_length(env: str, env_kwargs: str) -> int:
    with closing(gym.make(env, **json.loads(env_kwargs))) as instance:
        if not instance.has_wrapper_attr("episode_length"):
            raise ValueError("n_episodes needs an environment with a fixed `episode_length`. Use n_timesteps.")
        return int(instance.get_wrapper_attr("episode_length"))
