"""Runs rl-zoo's own ``train`` and ``enjoy``, with our algorithms registered and our manager in place."""

import argparse
import importlib
import math
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any, NoReturn
from unittest.mock import patch

import rl_zoo3.enjoy
import rl_zoo3.train
from rl_zoo3 import ALGOS
from stable_baselines3.common import base_class, off_policy_algorithm, save_util
from stable_baselines3.common.vec_env import VecNormalize

from sb3_derl.common.checks import choice, integer, read_numbers
from sb3_derl.common.storage import atomic_write, reading
from sb3_derl.zoo.hyperparams import env_id
from sb3_derl.zoo.manager import Manager
from sb3_derl.zoo.registration import register
from sb3_derl.zoo.trained import replay_env

_YAML_WORDS = {"true": True, "false": False, "null": None}


class _Settings(argparse.Action):
    """rl-zoo's ``key:value`` flags. A value that is not Python is text, so ``rnd`` needs no inner quotes."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        settings = dict(getattr(namespace, self.dest) or {})
        for item in values:
            key, colon, text = item.partition(":")
            if not colon:
                raise ValueError(f"{option_string} takes key:value, not {item!r}")
            try:
                value = _YAML_WORDS[text] if text in _YAML_WORDS else eval(text, vars(rl_zoo3.utils).copy())
                settings[key] = text if callable(value) and text.isidentifier() else value
            except Exception:
                settings[key] = text
        setattr(namespace, self.dest, settings)


class _Parser(argparse.ArgumentParser):
    """rl-zoo's parser, forgiving about letter case in names and about ``1e5``."""

    def add_argument(self, *names: Any, **options: Any) -> Any:
        if "--algo" in names:
            options["type"] = _algo
        elif "--optimize-hyperparameters" in names:
            names = (*names, "--optimize")
        elif "--conf-file" in names:
            options["help"] = "A YAML or Python file, a module, or a shipped preset such as paper/dea2c-count"
        elif "--folder" in names:
            options["default"] = "logs"  # where `train` writes; rl-zoo's default would download a model
        elif options.get("action") is rl_zoo3.utils.StoreDict:
            options["action"] = _Settings
        elif options.get("type") is int:
            options["type"] = whole_number
        return super().add_argument(*names, **options)

    def parse_args(self, *args: Any, **kwargs: Any) -> Any:
        parsed = super().parse_args(*args, **kwargs)
        for package in parsed.gym_packages:
            importlib.import_module(package)
        parsed.env = type(parsed.env)(env_id(getattr(parsed.env, "gym_id", parsed.env)))
        return parsed

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See {self.prog} --help.")


def _algo(name: str) -> str:
    try:
        return choice("algorithm", name, ALGOS)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error).rstrip(".")) from None


def whole_number(text: str) -> int:
    return integer(text, read_numbers(text), -math.inf)


def _atomically(save: Callable[..., None], suffix: str) -> Callable[..., None]:
    def save_atomically(path: Any, *args: Any, **kwargs: Any) -> None:
        with atomic_write(path, suffix) as file:
            save(file, *args, **kwargs)

    return save_atomically


def _save_normalizer(self: VecNormalize, path: str) -> None:
    with atomic_write(path) as file:
        pickle.dump(self, file)


def _load_by_name(path: Any, *args: Any, **kwargs: Any) -> Any:
    with reading(path, ".zip", "model") as file:
        return save_util.load_from_zip_file(file, *args, **kwargs)


@contextmanager
def _as_command(module: Any, name: str, argv: Sequence[str]) -> Iterator[None]:
    """rl-zoo's commands have no hooks, so for their duration some of their names point to ours."""
    register()
    with ExitStack() as stack:
        for owner, attribute, replacement in [
            (sys, "argv", [f"sb3-derl {name}", *argv]),
            (module, "argparse", SimpleNamespace(ArgumentParser=_Parser)),
            (base_class, "save_to_zip_file", _atomically(save_util.save_to_zip_file, ".zip")),
            (base_class, "load_from_zip_file", _load_by_name),
            (off_policy_algorithm, "save_to_pkl", _atomically(save_util.save_to_pkl, ".pkl")),
            (VecNormalize, "save", _save_normalizer),
        ]:
            stack.enter_context(patch.object(owner, attribute, replacement))
        yield


def train(argv: Sequence[str], manager: Callable[..., Manager] = Manager) -> None:
    with _as_command(rl_zoo3.train, "train", argv), patch.object(rl_zoo3.train, "ExperimentManager", manager):
        rl_zoo3.train.train()


def enjoy(argv: Sequence[str]) -> None:
    with _as_command(rl_zoo3.enjoy, "enjoy", argv), patch.object(rl_zoo3.enjoy, "create_test_env", replay_env):
        rl_zoo3.enjoy.enjoy()
