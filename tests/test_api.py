"""The public API, pinned in api.txt, which `python -m tests.test_api > tests/api.txt` writes."""

import argparse
import inspect
import re
from pathlib import Path

import gymnasium as gym
import pytest
from stable_baselines3.common.base_class import BaseAlgorithm

import sb3_derl
import sb3_derl_envs
from sb3_derl import rewards
from sb3_derl.algorithms.explorers import EXPLORERS
from sb3_derl.cli.parser import make_parser
from sb3_derl.rewards.registry import _REWARDS
from sb3_derl.zoo.configs import SHIPPED

#: Shared between our own classes, and no promise to users.
INTERNAL = {"main_class"}
#: Attributes that a built model has, as its stock algorithm does.
OF_THE_STOCK_CLASS = ("lr_schedule", "q_net", "q_net_target", "actor", "critic", "critic_target", "log_ent_coef")
OF_THE_STOCK_CLASS += ("ent_coef_tensor",)


def is_ours(value):
    return getattr(value, "__module__", "").startswith("sb3_derl")


def signature(function):
    own = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values() if p.name != "self"]
    return str(inspect.Signature(own))


def constructor(cls):
    """Positional arguments in their order, then keywords with their defaults, through any ``**kwargs``."""
    positional, keywords = [], {}
    for base in filter(is_ours, cls.__mro__):
        if "__init__" in vars(base):
            own = list(inspect.signature(base.__init__).parameters.values())[1:]
            named = [p.replace(annotation=p.empty) for p in own if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
            for parameter in named:
                if parameter.name not in keywords and parameter.kind == parameter.POSITIONAL_OR_KEYWORD:
                    positional.append(parameter.name)
                keywords.setdefault(parameter.name, parameter)
            if all(p.kind != p.VAR_KEYWORD for p in own):
                break
    yield from (f"(argument {index}: {keywords.pop(name)})" for index, name in enumerate(positional, 1))
    yield from (f"({parameter})" for parameter in keywords.values())


def members(cls):
    for name, member in inspect.getmembers(cls, lambda member: callable(member) or isinstance(member, property)):
        if not name.startswith("_") and name not in INTERNAL and is_ours(getattr(member, "fget", member)):
            yield f".{name}" + ("" if isinstance(member, property) else signature(member))


def model_facts(cls):
    """The attributes that a model adds to SB3's, and the defaults that its signature does not show."""
    env = "Pendulum-v1" if cls.__name__ == "DeSAC" else "Hallway-v0"
    model = cls("MlpPolicy", env)
    yield f"(policy_kwargs={model.policy_kwargs!r})"
    fixed = cls("MlpPolicy", env, ent_coef=0.1) if cls.__name__ == "DeSAC" else model
    yield from (f".{name}" for name in OF_THE_STOCK_CLASS if hasattr(model, name) or hasattr(fixed, name))
    for kind in ("a2c", "ppo", "sac" if env == "Pendulum-v1" else "dqn") if hasattr(model, "explorer") else ():
        if kind in EXPLORERS:
            explorer = cls("MlpPolicy", env, explorer_class=kind).explorer_kwargs
            yield from (f"({kind} explorer: {name}={value!r})" for name, value in explorer.items())


def api():
    for module in (sb3_derl, rewards, sb3_derl_envs):
        for name in module.__all__:
            value = getattr(module, name)
            parts = [*constructor(value), *members(value)] if isinstance(value, type) else [signature(value)]
            if isinstance(value, type) and issubclass(value, BaseAlgorithm):
                parts += model_facts(value)
            yield from (f"{module.__name__}.{name}{part}" for part in parts)
    yield from (f"reward {name}: {cls.__name__}" for name, cls in _REWARDS.items() if is_ours(cls))
    for name, spec in gym.registry.items():
        if str(spec.entry_point).startswith("sb3_derl_envs"):
            yield f"environment {name}: {spec.entry_point} {spec.kwargs}, limit {spec.max_episode_steps}"
    yield from (f"shipped {path.relative_to(SHIPPED).as_posix()}" for path in SHIPPED.rglob("*.yml"))
    for command, parser in subcommands().items():
        yield f"sb3-derl {command}"
        for flag in parser._actions[1:]:
            names = " ".join(flag.option_strings) or flag.metavar
            yield f"sb3-derl {command} {names}: {'required' if flag.required else flag.default}"


def subcommands():
    return next(action for action in make_parser()._actions if isinstance(action, argparse._SubParsersAction)).choices


def test_the_api_is_the_pinned_one():
    assert sorted(api()) == Path(__file__).with_name("api.txt").read_text().splitlines()


@pytest.mark.parametrize("module", [sb3_derl, rewards, sb3_derl_envs], ids=lambda module: module.__name__)
def test_every_constructor_lists_types_and_documents_its_arguments(module):
    for cls in (getattr(module, name) for name in module.__all__):
        if isinstance(cls, type):
            parameters = inspect.signature(cls).parameters.values()
            assert re.findall(r":param (\w+):", cls.__doc__) == [p.name for p in parameters], cls
            assert all(p.annotation is not p.empty for p in parameters), cls
            assert cls is sb3_derl_envs.Distract or not any("*" in str(p) for p in parameters), cls


def test_every_flag_has_help():
    assert [flag.dest for parser in subcommands().values() for flag in parser._actions if not flag.help] == []


if __name__ == "__main__":
    print(*sorted(api()), sep="\n")
