"""A finished run's model and environment, as ``enjoy`` would set them up."""

import importlib
from pathlib import Path
from typing import Any

import rl_zoo3
from rl_zoo3 import ALGOS, exp_manager
from rl_zoo3.utils import get_model_path
from stable_baselines3.common.vec_env import VecEnv

from sb3_derl.common.checks import choice
from sb3_derl.zoo.hyperparams import env_id, with_objects
from sb3_derl.zoo.manager import switch_off_bonus
from sb3_derl.zoo.registration import register


def replay_env(env: str, hyperparams: dict[str, Any], **kwargs: Any) -> VecEnv:
    """rl-zoo's ``create_test_env``, with the task's own rewards."""
    wrappers = with_objects({key: hyperparams[key] for key in hyperparams.keys() & {"vec_env_wrapper"}})
    return switch_off_bonus(rl_zoo3.create_test_env(env, hyperparams={**hyperparams, **wrappers}, **kwargs))


def load_trained(
    algo: str, env: str, folder: str, exp_id: int, load_best: bool, seed: int, gym_packages: list[str]
) -> tuple[Any, VecEnv]:
    register()
    for package in gym_packages:
        importlib.import_module(package)
    algo, name = choice("algorithm", algo, ALGOS), exp_manager.EnvironmentName(env_id(env))
    _, model_path, run_folder = get_model_path(exp_id, folder, algo, name, load_best)
    hyperparams, stats = rl_zoo3.get_saved_hyperparams(str(Path(run_folder, name)), test_mode=True)
    options = {"stats_path": stats, "seed": seed, "should_render": False, "env_kwargs": hyperparams.get("env_kwargs")}
    model = ALGOS[algo].load(model_path, custom_objects={"buffer_size": 1}, seed=seed)
    return model, replay_env(name.gym_id, hyperparams=hyperparams, **options)
