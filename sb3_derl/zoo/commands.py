"""Runs rl-zoo's own ``train`` and ``enjoy``, with our algorithms registered and our manager in place."""

import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import rl_zoo3.enjoy
import rl_zoo3.train

from sb3_derl.zoo.files import STAND_INS
from sb3_derl.zoo.flags import ZooParser
from sb3_derl.zoo.manager import Manager
from sb3_derl.zoo.registration import register
from sb3_derl.zoo.trained import find_model, replay_env


@contextmanager
def _as_command(module: Any, name: str, argv: Sequence[str], **ours: Any) -> Iterator[None]:
    """rl-zoo's commands have no hooks, so for their duration some of their names point to ours."""
    register()
    with ExitStack() as stack:
        stack.enter_context(patch.multiple(module, argparse=SimpleNamespace(ArgumentParser=ZooParser), **ours))
        # rl-zoo writes orig_argv to command.txt.
        stack.enter_context(
            patch.multiple(sys, argv=[f"sb3-derl {name}", *argv], orig_argv=["sb3-derl", name, shlex.join(argv)])
        )
        for stand_in in STAND_INS:
            stack.enter_context(patch.object(*stand_in))
        yield


def train(argv: Sequence[str], manager: Callable[..., Manager] = Manager) -> None:
    with _as_command(rl_zoo3.train, "train", argv, ExperimentManager=manager):
        rl_zoo3.train.train()


def enjoy(argv: Sequence[str]) -> None:
    with _as_command(rl_zoo3.enjoy, "enjoy", argv, create_test_env=replay_env, get_model_path=find_model):
        rl_zoo3.enjoy.enjoy()
