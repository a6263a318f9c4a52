"""A finished run's model and environment, as ``enjoy`` would set them up."""

import importlib
from pathlib import Path
from typing import Any

import rl_zoo3
from rl_zoo3 import ALGOS, exp_manager
from rl_zoo3.utils import get_model_path
from stable_baselines3.common.vec_env import VecEnv

from sb3_derl.common.checks import choice
from sb3_derl.zoo.files import read_settings, standing_in
from sb3_derl.zoo.hyperparams import env_id, with_objects
from sb3_derl.zoo.manager import switch_off_bonus
from sb3_derl.zoo.registration import register


def find_model(exp_id: int, folder: str, algo: str, env: Any, *which: Any) -> tuple[str, str, str]:
    """rl-zoo's ``get_model_path``, for a run whose settings can be read."""
    try:
        name, model_path, run_folder = get_model_path(exp_id, folder, algo, env, *which)
    except AssertionError:
        run = f"run {exp_id}" if exp_id > 0 else "run"
        raise ValueError(f"{folder} has no {run} of {algo} on {env}. Check -f, --algo and --env.") from None
    for path in Path(run_folder, env).glob("*.yml"):
        read_settings(path)
    return name, model_path, run_folder


def replay_env(env: str, hyperparams: dict[str, Any], **kwargs: Any) -> VecEnv:
    """rl-zoo's ``create_test_env``, with the task's own rewards."""
    wrappers = with_objects({key: hyperparams[key] for key in hyperparams.keys() & {"vec_env_wrapper"}})
    try:
        return switch_off_bonus(rl_zoo3.create_test_env(env, hyperparams={**hyperparams, **wrappers}, **kwargs))
    except TypeError as error:
        if "argument 'render_mode'" in str(error):
            raise ValueError(f"{env} takes no render_mode. Pass --no-render.") from error
        raise


def load_trained(
    algo: str, env: str, folder: str, exp_id: int, load_best: bool, seed: int, gym_packages: list[str]
) -> tuple[Any, VecEnv]:
    register()
    for package in gym_packages:
        importlib.import_module(package)
    algo, name = choice("algorithm", algo, ALGOS), exp_manager.EnvironmentName(env_id(env))
    with standing_in():
        _, model_path, run_folder = find_model(exp_id, folder, algo, name, load_best)
    hyperparams, stats = rl_zoo3.get_saved_hyperparams(str(Path(run_folder, name)), test_mode=True)
    options = {"stats_path": stats, "seed": seed, "should_render": False, "env_kwargs": hyperparams.get("env_kwargs")}
    model = ALGOS[algo].load(model_path, custom_objects={"buffer_size": 1}, seed=seed)
    return model, replay_env(name.gym_id, hyperparams=hyperparams, **options)
