"""rl-zoo's experiment manager, mended where it would train or score something other than what was asked."""

import copy
import shutil
from collections import OrderedDict
from contextlib import nullcontext
from pathlib import Path
from pprint import pprint
from typing import Any
from unittest.mock import patch

from rl_zoo3 import ALGOS, exp_manager
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv, unwrap_vec_wrapper

from sb3_derl.common.checks import check_arguments, check_keys, mapping, parameters
from sb3_derl.plugins import IntrinsicRewardCallback, VecIntrinsicReward
from sb3_derl.zoo.hyperparams import REWARD_KEYS, entry_for, evaluate, resolve, with_objects
from sb3_derl.zoo.interrupts import StopOnSignal, ignoring_ctrl_c
from sb3_derl.zoo.registration import OUR_ALGOS

_ZOO_KEYS = (
    *("n_timesteps", "n_envs", "normalize", "frame_stack", "env_kwargs", "monitor_kwargs"),
    *("env_wrapper", "vec_env_wrapper", "callback", "noise_type", "noise_std"),
)
_SET_BY_FLAGS = {
    "env": "--env",
    "seed": "--seed",
    "verbose": "--verbose",
    "device": "--device",
    "tensorboard_log": "-tb",
}
_WRAPPER_FILE = "intrinsic_reward.pkl"


def switch_off_bonus(env: VecEnv) -> VecEnv:
    if (wrapper := unwrap_vec_wrapper(env, VecIntrinsicReward)) is not None:
        wrapper.training = False
    return env


class Manager(exp_manager.ExperimentManager):
    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        entry = entry_for(self.algo, self.env_name.gym_id, self.args.conf_file)
        if self.storage and self.study_name and self.trial_id is not None:
            entry = resolve(self.algo, entry, self.load_trial(self.storage, self.study_name, self.trial_id))
        hyperparams = resolve(self.algo, entry, self.custom_hyperparams or {})
        if self.n_timesteps > 0:
            hyperparams["n_timesteps"] = self.n_timesteps
        self._check(hyperparams)

        self.env_kwargs = {**mapping("env_kwargs", hyperparams.pop("env_kwargs", None)), **self.env_kwargs}
        self.eval_env_kwargs = {**self.env_kwargs, **(self._eval_env_kwargs_args or {})}
        if self.env_kwargs:
            hyperparams["env_kwargs"] = self.args.env_kwargs = self.env_kwargs  # `enjoy` prefers the saved flags
        if self.verbose:
            pprint(hyperparams)
        return with_objects(hyperparams), OrderedDict(sorted(hyperparams.items()))

    def _check(self, hyperparams: dict[str, Any]) -> None:
        cls = ALGOS[self.algo]
        valid = {*parameters(cls)[0], *_ZOO_KEYS, *REWARD_KEYS}
        if self.algo in OUR_ALGOS:
            valid |= parameters(OUR_ALGOS[self.algo]._main_class.stock)[0]
        check_keys(f"{self.algo} hyperparameter", hyperparams, valid)
        for key in hyperparams.keys() & _SET_BY_FLAGS:
            raise ValueError(f"{key} is not a hyperparameter: set it with {_SET_BY_FLAGS[key]}")
        if "n_timesteps" not in hyperparams:
            raise ValueError("Say how long to train: n_timesteps in the YAML, or -n")

    @staticmethod
    def _preprocess_schedules(hyperparams: dict[str, Any]) -> dict[str, Any]:
        plain = {key: value for key, value in hyperparams.items() if key == "delta_std"}
        return {**hyperparams, **exp_manager.ExperimentManager._preprocess_schedules(plain)}

    def _preprocess_hyperparams(self, hyperparams: dict[str, Any]) -> Any:
        if isinstance(policy := hyperparams["policy"], str) and "." in policy:
            evaluate(policy)  # rl-zoo would meet a mistyped class with a traceback
        for key in ("env_wrapper", "vec_env_wrapper", "callback"):
            listed = hyperparams.get(key) or []
            for item in listed if isinstance(listed, list) else [listed]:
                for name, settings in (item if isinstance(item, dict) else {item: None}).items():
                    if isinstance(name, str):
                        check_arguments(f"{name} argument", mapping(name, settings), evaluate(name))
        hyperparams, env_wrapper, *rest = super()._preprocess_hyperparams(hyperparams)
        if env_wrapper is None and self.is_minigrid(self.env_name.gym_id):
            raise ValueError(
                "A raw MiniGrid environment cannot be trained on. Set env_wrapper: sb3_derl_envs.MiniGridOneHot"
            )
        return hyperparams, env_wrapper, *rest

    def setup_experiment(self) -> Any:
        is_new, is_run = not Path(self.save_path).exists(), False
        try:
            result = super().setup_experiment()
            if result is not None:
                self._start_rewards(result[0])
                is_run = True
            return result
        finally:
            if is_new and not is_run:  # the folder of a refused run, or of a search, would pass for the latest run
                shutil.rmtree(self.save_path, ignore_errors=True)

    def _start_rewards(self, model: BaseAlgorithm) -> None:
        for callback in self.callbacks:
            if isinstance(callback, IntrinsicRewardCallback):
                callback.init_callback(model)

    def create_envs(self, n_envs: int, eval_env: bool = False, no_log: bool = False) -> VecEnv:
        # Workers inherit this, so that a Ctrl-C in the terminal leaves them running until the model is saved.
        with ignoring_ctrl_c() if self.vec_env_class is SubprocVecEnv else nullcontext():
            env = super().create_envs(n_envs, eval_env, no_log)
        if eval_env:
            return switch_off_bonus(env)
        wrapper = unwrap_vec_wrapper(env, VecIntrinsicReward)
        saved = Path(self.trained_agent).parent / self.env_name / _WRAPPER_FILE
        if wrapper is not None and self.continue_training and saved.exists():
            wrapper._load_reward(saved)
        return env

    def learn(self, model: BaseAlgorithm) -> None:
        assert model.env is not None
        if (wrapper := unwrap_vec_wrapper(model.env, VecIntrinsicReward)) is not None:
            self.callbacks.append(wrapper.logging_callback())
        self._stop = StopOnSignal()
        self.callbacks.append(self._stop)
        with self._stop.listening():
            super().learn(model)
            self._save(model)
        if self._stop.received:
            print(f"Interrupted. To go on, repeat the command with -i {self.save_path}/{self.env_name}.zip")
            raise SystemExit(128 + self._stop.received)

    def _save(self, model: BaseAlgorithm) -> None:
        assert model.env is not None
        super().save_trained_model(model)
        if (wrapper := unwrap_vec_wrapper(model.env, VecIntrinsicReward)) is not None:
            wrapper.save(Path(self.params_path) / _WRAPPER_FILE)

    def save_trained_model(self, model: BaseAlgorithm) -> None:
        """:meth:`learn` has saved it, while a signal could not cut that short."""

    def hyperparameters_optimization(self) -> None:
        # Optuna takes a ValueError for a bad trial, so mistakes in the settings must come out before it starts.
        self.check_model()
        if self.algo in OUR_ALGOS:
            sample = exp_manager.HYPERPARAMS_SAMPLER[self.algo]

            def sample_and_merge(*args: Any) -> dict[str, Any]:
                return resolve(self.algo, self._hyperparams, sample(*args))

            with patch.dict(exp_manager.HYPERPARAMS_SAMPLER, {self.algo: sample_and_merge}):
                return super().hyperparameters_optimization()
        return super().hyperparameters_optimization()

    def check_model(self) -> None:
        """Build the model and start its callbacks, without training."""
        env = self.create_envs(1 if self.algo == "ars" else self.n_envs, no_log=True)
        try:
            self._start_rewards(ALGOS[self.algo](env=env, device=self.device, **copy.deepcopy(self._hyperparams)))
        finally:
            env.close()
