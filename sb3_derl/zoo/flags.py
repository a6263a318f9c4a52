"""rl-zoo's flags, as people type them."""

import argparse
import importlib
from pathlib import Path
from typing import Any

import rl_zoo3.utils
from rl_zoo3 import ALGOS

from sb3_derl.common.checks import choice
from sb3_derl.common.flags import Parser, flag_type, whole_number
from sb3_derl.zoo.hyperparams import env_id

_YAML_WORDS = {"true": True, "false": False, "null": None}


def _model_file(path: str) -> str:
    if path and not (path.endswith(".zip") and Path(path).is_file()):
        raise ValueError(f"{path} is not an existing .zip file")
    return path


_CHANGES: dict[str, dict[str, Any]] = {
    "--algo": {"type": flag_type(lambda name: choice("algorithm", name, ALGOS))},
    "--conf-file": {"help": "A YAML or Python file, a module, or a shipped preset such as paper/dea2c-count"},
    "--folder": {"default": "logs"},  # where `train` writes; rl-zoo's default would download a model
    "--hyperparams": {
        "help": "Change hyperparameters, as in learning_rate:0.01. A dotted key reaches a nested value, as in "
        "explorer_kwargs.ent_coef:0.1. intrinsic_reward:rnd gives any algorithm a bonus"
    },
    "--trained-agent": {
        "type": flag_type(_model_file),
        "help": "A saved model to go on from. Without -conf, its run's settings go on too",
    },
    **{name: {"type": whole_number(1)} for name in ("--eval-episodes", "--n-eval-envs", "--n-envs", "--n-trials")},
}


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


class ZooParser(Parser):
    """Takes the flags that rl-zoo declares, and is forgiving about letter case in names and about ``1e5``."""

    def add_argument(self, *names: Any, **options: Any) -> Any:
        if options.get("action") is rl_zoo3.utils.StoreDict:
            options["action"] = _Settings
        if options.get("type") is int:
            options["type"] = whole_number()
        if "--optimize-hyperparameters" in names:
            names = (*names, "--optimize")
        for name in names:
            options |= _CHANGES.get(name, {})
        if "type" in options and options.get("default") not in (None, "", -1, []) and "efault" not in options["help"]:
            options["help"] += " (default: %(default)s)"
        return super().add_argument(*names, **options)

    def parse_args(self, *args: Any, **kwargs: Any) -> Any:
        parsed = super().parse_args(*args, **kwargs)
        for package in parsed.gym_packages:
            importlib.import_module(package)
        parsed.env = type(parsed.env)(env_id(getattr(parsed.env, "gym_id", parsed.env)))
        return parsed
