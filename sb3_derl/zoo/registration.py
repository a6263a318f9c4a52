"""Our algorithms in rl-zoo's tables, with search spaces for ``--optimize``."""

from functools import partial
from typing import Any

import optuna
from rl_zoo3 import ALGOS
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER

from sb3_derl.algorithms import DeA2C, DeDQN, DePPO, DeSAC, DualValuePPO

OUR_ALGOS: dict[str, Any] = {
    "dea2c": DeA2C,
    "deppo": DePPO,
    "dedqn": DeDQN,
    "desac": DeSAC,
    "dual_value_ppo": DualValuePPO,
}

# A pair is a range on a log scale, and a list is a choice. A dotted name reaches a nested value.
_COMMON = {"learning_rate": (1e-5, 3e-3), "gamma": [0.95, 0.99, 0.995, 0.999]}
_REWARDS = ["auto", "rnd", "noveld", "episodic_count"]
_EXPLORER = {"explorer_kwargs.learning_rate": (1e-4, 3e-3), "explorer_kwargs.ent_coef": (1e-4, 0.5)}
_DECOUPLED = {**_COMMON, "exploiter_share": ["auto", 0.25, 0.5, 0.75]}
_PPO = {"ent_coef": (1e-6, 0.1), "n_epochs": [1, 3, 5, 10], "clip_range": [0.1, 0.2, 0.3]}
_SPACES: dict[str, dict[str, Any]] = {
    "dea2c": {
        **_DECOUPLED,
        **_EXPLORER,
        "ent_coef": (1e-6, 0.1),
        "n_steps": [5, 10, 20, 40, 80],
        "correction": ["importance", "truncated", "vtrace"],
    },
    "deppo": {**_DECOUPLED, **_EXPLORER, **_PPO},
    "dedqn": {**_DECOUPLED, **_EXPLORER, "batch_size": [32, 128, 256, 512], "n_steps": [1, 3, 5], "tau": (1e-3, 1.0)},
    "desac": {**_DECOUPLED, "batch_size": [64, 128, 256], "n_steps": [1, 3, 5], "tau": (1e-3, 0.1)},
    "dual_value_ppo": {**_COMMON, **_PPO, "intrinsic_coef": (1e-2, 1e2), "intrinsic_gamma": [0.9, 0.99, 0.995]},
}


def _sample(algo: str, trial: optuna.Trial, *_: Any, searches_reward: bool = True) -> dict[str, Any]:
    """The first trial changes nothing, so that no search ends below the defaults."""
    if trial.number == 0:
        return {}
    spaces = {**_SPACES[algo], **({"intrinsic_reward": _REWARDS} if searches_reward else {})}
    return {
        name: trial.suggest_categorical(name, space)
        if isinstance(space, list)
        else trial.suggest_float(name, *space, log=True)
        for name, space in spaces.items()
    }


def register() -> None:
    ALGOS.update(OUR_ALGOS)
    for algo in OUR_ALGOS:
        HYPERPARAMS_SAMPLER[algo] = partial(_sample, algo)
        HYPERPARAMS_CONVERTER[algo] = lambda sampled_params: sampled_params  # the manager merges dotted names
