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

from sb3_derl.algorithms.base import Algorithm
from sb3_derl.zoo.files import standing_in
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
        stack.enter_context(standing_in())
        yield


def train(argv: Sequence[str], manager: Callable[..., Manager] = Manager) -> None:
    with _as_command(rl_zoo3.train, "train", argv, ExperimentManager=manager):
        rl_zoo3.train.train()


def enjoy(argv: Sequence[str]) -> None:
    envs, predict = [], Algorithm.predict

    def remembered_env(*args: Any, **kwargs: Any) -> Any:
        envs.append(replay_env(*args, **kwargs))
        return envs[-1]

    def with_masks(model: Algorithm, *args: Any, **kwargs: Any) -> Any:
        masks = envs[-1].env_method("action_masks") if vars(model).get("use_masking") else None
        return predict(model, *args, **kwargs, action_masks=masks)  # type: ignore[misc]

    with _as_command(rl_zoo3.enjoy, "enjoy", argv, create_test_env=remembered_env, get_model_path=find_model):
        with patch.object(Algorithm, "predict", with_masks):
            rl_zoo3.enjoy.enjoy()
