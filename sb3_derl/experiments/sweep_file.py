"""Reads a sweep file into the runs that it asks for."""

import importlib
import itertools
import json
import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import gymnasium as gym
import rl_zoo3
from rl_zoo3 import ALGOS

from sb3_derl.common.checks import check_keys, choice, integer, mapping, merged, number, read_numbers, switch
from sb3_derl.zoo.configs import SHIPPED, find_yaml, read_yaml
from sb3_derl.zoo.hyperparams import entry_for, env_id, resolve
from sb3_derl.zoo.registration import OUR_ALGOS, register

MAX_RUNS = 10_000
_BUDGETS = ("n_episodes", "n_timesteps")
_COUNTS = {"n_evaluations": 100_000, "n_eval_episodes": 100_000, "n_final_episodes": 100_000, "stop_at_mark": 100_000}
_TASK_KEYS = (*_BUDGETS, *_COUNTS, "deterministic", "hyperparams", "eval_env_kwargs", "seed_argument")
_SHARED_KEYS = (*_TASK_KEYS, "envs", "seeds", "grid", "conf")
_DEFAULTS = {"conf": None, "seeds": [0], "n_evaluations": 100, "n_eval_episodes": 8}


@dataclass(frozen=True)
class Run:
    method: str
    point: dict[str, Any]  # its place on the grid
    settings: dict[str, Any]  # all that decides its result
    drawn: dict[str, Any] = field(default_factory=dict)  # a drawn task's parts and mark


class SweepFile:
    """A sweep's methods and tasks, with those of any file that it extends."""

    def __init__(self, path: Path) -> None:
        self._path = path
        content = _content(path, ())
        self._packages = [str(name) for name in _listed("gym_packages", content.pop("gym_packages", None) or [], 0)]
        for package in self._packages:
            importlib.import_module(package)
        register()
        #: Summaries of runs that need not be done again.
        self.recorded: list[Path] = content.pop("recorded", [])
        #: For each task that gives them, a random policy's return and the one that counts as solved.
        self.marks: dict[str, dict[str, float]] = {}
        self._tasks: dict[str, dict[str, Any]] = {}
        listed = mapping("methods", content.pop("methods", None))
        if not listed:
            raise ValueError(f"{path} lists no methods")
        if isinstance(content.get("envs"), dict):
            self._read_tasks(content["envs"])
            content["envs"] = list(content["envs"])
        self._shared = content
        self.methods = {str(label): _method(str(label), own, content) for label, own in listed.items()}
        for method in self.methods.values():
            if method["tuned"]:
                method["envs"] = [env for env in method["envs"] if self._tuned(method["algo"], env)]
        self.envs = list(dict.fromkeys(env for method in self.methods.values() for env in method["envs"]))
        #: The tasks that run unless ``--envs`` names others.
        self.default_envs = [env for env in self.envs if self._tasks.get(env, {}).get("by_default", True)]
        #: The methods that run unless ``--methods`` names others.
        self.default_methods = [label for label, method in self.methods.items() if method["by_default"]]
        if not self.default_methods:
            raise ValueError(f"{path} gives every method by_default: false")

    def _tuned(self, algo: str, env: str) -> dict[str, Any]:
        """rl-zoo's own settings for a task, if it has any. The task has its budget and its wrappers already."""
        entries = read_yaml(Path(rl_zoo3.__file__).parent / "hyperparams" / f"{algo}.yml")
        entry = entries.get(self._tasks.get(env, {}).get("zoo_id", env), {})
        return {key: value for key, value in entry.items() if key not in ("n_timesteps", "env_wrapper", "frame_stack")}

    def _mark(self, env: str) -> float:
        if env not in self.marks:
            raise ValueError("stop_at_mark needs the task's mark")
        return self.marks[env]["mark"]

    def _read_tasks(self, tasks: dict[str, Any]) -> None:
        for name, own in tasks.items():
            env, own = env_id(name), mapping(f"task {name!r}", own)
            check_keys(f"key in task {name!r}", own, [*_TASK_KEYS, "mark", "random", "zoo_id", "by_default", "drawn"])
            for key in ("by_default", "drawn"):
                switch(key, own.get(key))
            if own.get("drawn") and not {"seed_argument", "mark"} <= own.keys():
                raise ValueError(f"{env} is drawn, so it needs a seed_argument and a mark")
            if own.keys() & {"mark", "random"}:
                marks = {key: number(f"{key} of {env}", read_numbers(own.pop(key, None))) for key in ("random", "mark")}
                if marks["mark"] <= marks["random"]:
                    raise ValueError(f"The mark of {env} must be above its random return, unlike {marks}")
                self.marks[env] = marks
            self._tasks[env] = own

    def runs(self, seeds: Sequence[int] | None = None, budget: float = 1.0) -> list[Run]:
        """Every run, on ``seeds`` rather than the file's, and for a share of each one's steps."""
        axes = [(m["envs"], seeds or m["seeds"], *m["grid"].values()) for m in self.methods.values()]
        if (count := sum(math.prod(map(len, lists)) for lists in axes)) > MAX_RUNS:
            raise ValueError(f"{self._path} asks for {count:,} runs, and the limit is {MAX_RUNS:,}")
        runs = []
        for label, method in self.methods.items():
            for env in method["envs"]:
                try:
                    tuned = (
                        {"hyperparams": {"n_envs": 1, **self._tuned(method["algo"], env)}} if method["tuned"] else {}
                    )
                    plan = _layered(self._shared, self._tasks.get(env, {}), tuned, method["own"])
                    entry = {} if method["conf"] is False else entry_for(method["algo"], env, method["conf"])
                    for values in itertools.product(*method["grid"].values()):
                        point = dict(zip(method["grid"], values, strict=True))
                        settings = _settings(method["algo"], plan, env, entry, point, budget)
                        settings["gym_packages"] = self._packages
                        if "stop_at_mark" in settings:
                            settings["mark"] = self._mark(env)
                        names_policy = any("policy" in own for own in (entry, *plan["hyperparams"], point))
                        for seed in seeds or method["seeds"]:
                            run = Run(label, point, _seeded(settings, seed, plan.get("seed_argument")))
                            if plan.get("drawn"):
                                run = _as_drawn(run, plan["seed_argument"], names_policy)
                            if _has_parts(run, method["only"]):
                                runs.append(run)
                except (ValueError, TypeError) as error:
                    raise ValueError(f"{self._path}: method {label!r} on {env}: {error}") from error
        return runs


def _content(path: Path, extended_by: tuple[Path, ...]) -> dict[str, Any]:
    """The file's keys, over those of the file that it extends. Names of other files become paths."""
    if path.resolve() in extended_by:
        raise ValueError(f"{path} extends itself")
    content = read_yaml(path)
    check_keys(f"key in {path.name}", content, [*_SHARED_KEYS, "methods", "gym_packages", "extends", "recorded"])
    for holder in (content, *mapping("methods", content.get("methods")).values()):
        if isinstance(holder, dict) and holder.get("conf"):
            holder["conf"] = _beside(path, holder["conf"])
    if "recorded" in content:
        content["recorded"] = [_summary(path, name) for name in _listed("recorded", content["recorded"] or [], 0)]
    if "extends" not in content:
        return content
    base_path = find_yaml(_beside(path, content.pop("extends")), "sweep to extend", SHIPPED / "sweeps")
    base = _content(base_path, (*extended_by, path.resolve()))
    if isinstance(base.get("envs"), dict) and not isinstance(content.get("envs", {}), dict):
        tasks = {env_id(name): own for name, own in base["envs"].items()}
        content["envs"] = {env: tasks.get(env) for env in map(env_id, _listed("envs", content["envs"]))}
    joined = {key: merged(*(mapping(key, c.get(key)) for c in (base, content))) for key in ("methods", "hyperparams")}
    return {**base, **content, **joined}


def _beside(sweep: Path, name: Any) -> str:
    return str(sweep.parent / str(name)) if (sweep.parent / str(name)).is_file() else str(name)


def _summary(sweep: Path, name: Any) -> Path:
    shipped = {path.stem: path for path in (SHIPPED / "recorded").glob("*.json")}
    path = Path(_beside(sweep, name))
    return path if path.is_file() else shipped[choice("file or shipped summary", name, shipped)]


def _listed(name: str, value: Any, at_least: int = 1) -> list[Any]:
    values = value if isinstance(value, list) else [value]
    if (value is None and name == "envs") or len(values) < at_least:
        raise ValueError(f"{name} must list at least one value")
    if len({repr(item) for item in values}) < len(values):
        raise ValueError(f"{name} lists a value twice: {values}")
    return values


def _method(label: str, own: Any, shared: dict[str, Any]) -> dict[str, Any]:
    """What a method runs, and where."""
    own = mapping(f"method {label!r}", own)
    check_keys(f"key in method {label!r}", own, [*_SHARED_KEYS, "algo", "tuned", "release", "only", "by_default"])
    if "algo" not in own:
        raise ValueError(f"Method {label!r} needs an algo")
    if isinstance(own.get("envs"), dict):
        raise ValueError(f"Method {label!r} may list its envs, but their settings go under the file's envs")
    method = {**_DEFAULTS, **shared, **own}
    if not isinstance(method["seeds"], list):  # `seeds: 3` could mean three seeds, or the seed 3
        raise ValueError(f"seeds must be a list, such as [0, 1, 2], not {method['seeds']!r}")
    algo, tuned = choice("algorithm", method["algo"], ALGOS), switch("tuned", own.get("tuned"))
    if tuned and algo in OUR_ALGOS:
        raise ValueError(f"Method {label!r} cannot be tuned: rl-zoo has no settings for {algo}")
    return {
        "own": own,
        "tuned": tuned,
        "by_default": switch("by_default", own.get("by_default", True)),
        "only": mapping("only", own.get("only")),
        "conf": method["conf"],
        "algo": algo,
        "envs": _listed("envs", [env_id(env) for env in _listed("envs", method.get("envs"))]),
        "seeds": [integer("seeds", seed, 0, 2**32 - 1) for seed in _listed("seeds", read_numbers(method["seeds"]))],
        "grid": {str(k): _listed(f"grid.{k}", v) for k, v in mapping("grid", method.get("grid")).items()},
    }


def _layered(*layers: dict[str, Any]) -> dict[str, Any]:
    """The file's settings, then the task's, then the method's."""
    plan: dict[str, Any] = dict(_DEFAULTS)
    for layer in layers:
        if layer.keys() & set(_BUDGETS):
            plan = {key: value for key, value in plan.items() if key not in _BUDGETS}
        plan |= layer
    if all(key in plan for key in _BUDGETS):
        raise ValueError("Give n_episodes or n_timesteps, not both")
    if not isinstance(plan.get("deterministic"), bool | None):
        raise ValueError(f"deterministic must be true or false, not {plan['deterministic']!r}")
    for key in plan.keys() & {*_BUDGETS, *_COUNTS}:
        plan[key] = integer(key, read_numbers(plan[key]), 1, _COUNTS.get(key, math.inf))
    return {**plan, "hyperparams": [mapping("hyperparams", layer.get("hyperparams")) for layer in layers]}


def _settings(
    algo: str, plan: dict[str, Any], env: str, entry: dict[str, Any], point: dict[str, Any], budget: float
) -> dict[str, Any]:
    hyperparams = {**entry, "n_timesteps": plan["n_timesteps"]} if "n_timesteps" in plan else entry
    for changes in (*plan["hyperparams"], point):
        hyperparams = resolve(algo, hyperparams, changes)
    if "n_episodes" in plan:
        length = _episode_length(env, json.dumps(mapping("env_kwargs", hyperparams.get("env_kwargs"))))
        hyperparams["n_timesteps"] = plan["n_episodes"] * length
    if "n_timesteps" not in hyperparams:
        raise ValueError("say how long to train, with n_episodes or n_timesteps")
    hyperparams["n_timesteps"] = max(round(budget * hyperparams["n_timesteps"]), 1)
    evaluation = {key: plan[key] for key in _COUNTS if key in plan} | {"deterministic": plan.get("deterministic")}
    settings = {"algo": algo, "env": env, "hyperparams": hyperparams, **evaluation}
    if plan.get("eval_env_kwargs"):
        settings["eval_env_kwargs"] = mapping("eval_env_kwargs", plan["eval_env_kwargs"])
    if "release" in plan:
        settings["release"] = str(plan["release"])
    return json.loads(json.dumps(settings))


def _seeded(settings: dict[str, Any], seed: int, argument: str | None) -> dict[str, Any]:
    """One seed's settings. The environment gets that seed as ``argument``, so that each seed has its own layout."""
    changes = {"hyperparams": {"env_kwargs": {argument: seed}}} if argument else {}
    return merged(settings, {**changes, "seed": seed})


def _as_drawn(run: Run, argument: str, names_policy: bool) -> Run:
    """A run with its draw's policy and mark. Its parts are the seed's, whatever other arguments a method passes."""
    policy, mark, parts = _draw(run.settings["env"], argument, run.settings["seed"])
    settings = {**run.settings, **({"mark": mark} if "mark" in run.settings else {})}
    if not names_policy:
        settings["hyperparams"] = {**settings["hyperparams"], "policy": policy}
    return Run(run.method, run.point, settings, {"parts": parts, "mark": mark})


@cache
def _draw(env: str, argument: str, seed: int) -> tuple[str, float, dict[str, str]]:
    arguments: dict[str, Any] = {argument: seed}
    with closing(gym.make(env, **arguments)) as instance:
        if missing := [name for name in ("policy", "mark", "parts") if not instance.has_wrapper_attr(name)]:
            raise ValueError(f"a drawn task's environment needs the attributes {', '.join(missing)}")
        get = instance.get_wrapper_attr
        return str(get("policy")), float(get("mark")), {str(part): str(value) for part, value in get("parts").items()}


def _has_parts(run: Run, only: dict[str, Any]) -> bool:
    if only and not run.drawn:
        raise ValueError("`only` needs a drawn task")
    parts = run.drawn.get("parts", {})
    check_keys("part in `only`", only, parts)
    for part, wanted in only.items():
        if not all(isinstance(value, str) for value in _listed(f"only.{part}", wanted)):
            raise ValueError(f"only.{part} must be text, not {wanted!r}. Put it in quotes")
    return all(parts[part] in _listed(part, wanted) for part, wanted in only.items())


@cache
def _episode_length(env: str, env_kwargs: str) -> int:
    with closing(gym.make(env, **json.loads(env_kwargs))) as instance:
        if not instance.has_wrapper_attr("episode_length"):
            raise ValueError("n_episodes needs an environment with a fixed `episode_length`. Use n_timesteps.")
        return int(instance.get_wrapper_attr("episode_length"))
