"""The YAML key ``demonstrations``: a local Minari dataset, or a policy to record."""

from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_derl.common.arrays import each
from sb3_derl.common.checks import check_keys, integer, mapping
from sb3_derl.data.demonstrations import FIELDS
from sb3_derl.zoo.hyperparams import evaluate

_LONGEST_EPISODE = 100_000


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
        return [record(env, policy) for _ in range(count)]


def record(env: gym.Env, policy: Callable[[gym.Env, Any], Any]) -> dict[str, Any]:
    """One episode, in Minari's layout."""
    observations = [each(np.array, env.reset()[0])]
    steps: list[tuple] = []
    while len(steps) < _LONGEST_EPISODE:
        action = np.array(policy(env, observations[-1]))[()]
        observation, reward, terminated, truncated, _ = env.step(action)
        observations.append(each(np.array, observation))
        steps.append((action, reward, terminated, truncated))
        if terminated or truncated:
            break
    return dict(zip(FIELDS, (observations, *zip(*steps, strict=True)), strict=True))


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
