"""Runs a subcommand, and turns a mistake into one message."""

import os
import sys
import sysconfig
import traceback
from collections.abc import Sequence
from importlib import import_module

import gymnasium as gym

import sb3_derl
import sb3_derl_envs
from sb3_derl.cli.parser import DEBUG, ZOO_COMMANDS, make_parser

_LONGEST = 1_500  # characters in a line of a message, which may quote any value
# SB3 and rl-zoo refuse bad settings with assertions, torch with RuntimeError, and Python with TypeError.
_MISTAKES = (ValueError, TypeError, RuntimeError, OSError, AssertionError, ImportError, MemoryError, gym.error.Error)


def _run(argv: list[str]) -> None:
    if os.getcwd() not in sys.path:  # as under `python -m`, so that YAML can name the user's own modules
        sys.path.append(os.getcwd())
    if argv and argv[0] in ZOO_COMMANDS:
        getattr(import_module("sb3_derl.zoo.commands"), argv[0])(argv[1:])
    else:
        options = vars(make_parser().parse_args(argv))
        name = options.pop("command")
        getattr(import_module(f"sb3_derl.experiments.{name}"), name)(**options)


def _message(error: BaseException) -> str:
    """What went wrong, and where, if the user's own code had a part in it."""
    lines = (str(error) or type(error).__name__).split("\n")
    message = "\n".join(
        line if len(line) <= _LONGEST else f"{line[: _LONGEST - 300]} ... {line[-300:]}" for line in lines
    )
    if isinstance(error, MemoryError):
        message = f"Out of memory. Is n_steps, n_envs, buffer_size or an observation too large? {message}"
    not_theirs = ("<", *sb3_derl.__path__, *sb3_derl_envs.__path__, *map(sysconfig.get_path, ("stdlib", "purelib")))
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(not_theirs):
            return f"{message} (at {frame.filename}, line {frame.lineno}; {DEBUG}=1 shows the traceback)"
    return message


def main(argv: Sequence[str] | None = None) -> int:
    """Run ``sb3-derl`` with these arguments, and return its exit status."""
    try:
        _run(list(sys.argv[1:] if argv is None else argv))
    except KeyboardInterrupt:
        print("sb3-derl: interrupted", file=sys.stderr)
        return 130
    except _MISTAKES as error:
        if os.environ.get(DEBUG):
            traceback.print_exc()
        print(f"sb3-derl: error: {_message(error)}", file=sys.stderr)
        return 1
    return 0
