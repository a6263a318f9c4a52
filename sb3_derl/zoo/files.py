"""The files of an rl-zoo run: written atomically, and refused by name when damaged."""

import glob
import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import rl_zoo3.utils
import yaml
from stable_baselines3.common import base_class, off_policy_algorithm, save_util, utils
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_derl.saving.files import atomic_write, reading

CONFIG = "config.yml"
STATISTICS = "vecnormalize.pkl"
WRAPPER = "intrinsic_reward.pkl"


def settings_folder(model_file: str) -> Path | None:
    """Where the run that saved this model keeps the three files above. It is named after the run's environment."""
    found = [path.parent for path in Path(model_file).parent.glob(f"*/{CONFIG}") if path.with_name("args.yml").exists()]
    return found[0] if len(found) == 1 else None


def read_settings(path: Path) -> dict[str, Any]:
    """``config.yml`` or ``args.yml``, which rl-zoo writes with Python's tags."""
    with reading(path, "", "run's settings") as file:
        return dict(yaml.unsafe_load(file).items())


def _atomically(save: Callable[..., None], suffix: str) -> Callable[..., None]:
    def save_atomically(path: Any, *args: Any, **kwargs: Any) -> None:
        with atomic_write(path, suffix) as file:
            save(file, *args, **kwargs)

    return save_atomically


def _load_model(path: Any, *args: Any, **kwargs: Any) -> Any:
    with reading(path, ".zip", "model") as file:
        data, *tensors = save_util.load_from_zip_file(file, *args, **kwargs)
    if data and "format_version" in data:
        raise ValueError(f"{path} holds a {data['kind']}: name that algorithm in --algo")
    return data, *tensors


def _load_replay_buffer(path: Any, *_: Any) -> Any:
    with reading(path, ".pkl", "replay buffer") as file:
        return pickle.load(file)


def _save_statistics(normalizer: VecNormalize, path: str) -> None:
    with atomic_write(path) as file:
        pickle.dump(normalizer, file)


def _load_statistics(path: Any, venv: VecEnv) -> VecNormalize:
    with reading(path, "", "VecNormalize") as file:
        normalizer = pickle.load(file)
    normalizer.set_venv(venv)
    return normalizer


def _in_folder(pattern: str) -> list[str]:
    """rl-zoo and SB3 look for runs with a pattern whose folder may hold brackets."""
    folder, name = os.path.split(pattern)
    return glob.glob(os.path.join(glob.escape(folder), name))


_GLOB = SimpleNamespace(glob=_in_folder, escape=glob.escape)
#: What stands in for SB3's own reading and writing while a command runs: the owner, the name, and ours.
_STAND_INS: list[tuple[Any, str, Any]] = [
    (rl_zoo3.utils, "glob", _GLOB),
    (utils, "glob", _GLOB),
    (base_class, "save_to_zip_file", _atomically(save_util.save_to_zip_file, ".zip")),
    (base_class, "load_from_zip_file", _load_model),
    (off_policy_algorithm, "save_to_pkl", _atomically(save_util.save_to_pkl, ".pkl")),
    (off_policy_algorithm, "load_from_pkl", _load_replay_buffer),
    (VecNormalize, "save", _save_statistics),
    (VecNormalize, "load", _load_statistics),
]


@contextmanager
def standing_in() -> Iterator[None]:
    with ExitStack() as stack:
        for stand_in in _STAND_INS:
            stack.enter_context(patch.object(*stand_in))
        yield
