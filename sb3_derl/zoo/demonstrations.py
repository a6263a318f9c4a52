"""The YAML key ``demonstrations``: a local Minari dataset, or a policy to record."""

from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym

from sb3_derl.common.checks import check_keys, integer, mapping
from sb3_derl.data.demonstrations import record_episode
from sb3_derl.zoo.hyperparams import evaluate


def demonstrations(source: Any, make_env: Callable[[], gym.Env], seed: int) -> Iterable[Any]:
    """:param source: a dataset's id or folder, or a mapping with ``policy``, ``episodes`` and any ``arguments``."""
    if isinstance(source, str):
        return _dataset(source)
    if not isinstance(source, dict) or "policy" not in source:
        raise ValueError(f"demonstrations must be a Minari dataset's id or folder, or name a policy, not {source!r}")
    check_keys("key in demonstrations", source, ("policy", "episodes", "arguments"))
    count = integer("demonstrations.episodes", source.get("episodes"))
    policy = partial(evaluate(str(source["policy"])), **mapping("demonstrations.arguments", source.get("arguments")))
    with closing(make_env()) as env:
        env.reset(seed=seed)
        env.action_space.seed(seed)
        return [record_episode(env, policy) for _ in range(count)]


def _dataset(name: str) -> Iterable[Any]:
    try:
        import minari
    except ModuleNotFoundError:
        raise ValueError("A dataset of demonstrations needs the `minari` extra: pip install '.[minari]'") from None
    folder = Path(name).expanduser()
    try:
        if folder.is_dir():
            return minari.MinariDataset(folder / "data" if (folder / "data").is_dir() else folder)
        return minari.load_dataset(name)
    except (OSError, ValueError) as error:
        raise ValueError(f"demonstrations: {name} is no local Minari dataset. {error}") from error
