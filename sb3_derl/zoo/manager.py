"""rl-zoo's experiment manager, mended where it would train or score something other than what was asked."""

import copy
import shlex
import shutil
from collections import OrderedDict
from contextlib import nullcontext
from pathlib import Path
from pprint import pprint
from typing import Any
from unittest.mock import patch

import gymnasium as gym
from rl_zoo3 import ALGOS, exp_manager
from rl_zoo3.callbacks import TrialEvalCallback
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import ConvertCallback, EveryNTimesteps
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv, VecNormalize, unwrap_vec_wrapper

from sb3_derl.algorithms.decoupled import DecoupledAlgorithm
from sb3_derl.common.checks import check_arguments, check_keys, check_switches, choice, mapping, number, parameters
from sb3_derl.data.demonstrations import read
from sb3_derl.plugins import ExplorationCallback, IntrinsicRewardCallback, VecIntrinsicReward
from sb3_derl.zoo.demonstrations import demonstrations
from sb3_derl.zoo.files import STATISTICS, WRAPPER
from sb3_derl.zoo.hyperparams import REWARD_KEYS, entry_for, evaluate, listed, name_and_settings, resolve, with_objects
from sb3_derl.zoo.interrupts import StopOnSignal, ignoring_the_terminal
from sb3_derl.zoo.registration import OUR_ALGOS
from sb3_derl.zoo.resuming import EarlierRun
from sb3_derl.zoo.workers import Workers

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


def switch_off_bonus(env: VecEnv) -> VecEnv:
    if (wrapper := unwrap_vec_wrapper(env, VecIntrinsicReward)) is not None:
        wrapper.training = False
    return env


class _MaskedTrialEvaluation(TrialEvalCallback, MaskableEvalCallback):
    """rl-zoo's evaluation of a trial, by sb3-contrib's evaluation with masks."""


class Manager(exp_manager.ExperimentManager):
    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        conf = self.args.conf_file
        self._earlier = earlier = EarlierRun(self.trained_agent, conf) if self.continue_training else None
        if earlier and earlier.folder and earlier.folder.name == self.env_name and not conf:
            entry = earlier.settings
        else:
            entry = entry_for(self.algo, self.env_name.gym_id, conf)
        if self.storage and self.study_name and self.trial_id is not None:
            entry = resolve(self.algo, entry, self.load_trial(self.storage, self.study_name, self.trial_id))
        hyperparams = resolve(self.algo, entry, self.custom_hyperparams or {})
        if self.n_timesteps > 0:
            hyperparams["n_timesteps"] = self.n_timesteps
        self._check(hyperparams)
        self._masks = hyperparams.get("use_masking") is True
        if earlier:
            earlier.check_normalization(hyperparams.get("normalize") not in (None, False))

        self.env_kwargs = {**mapping("env_kwargs", hyperparams.pop("env_kwargs", None)), **self.env_kwargs}
        self.eval_env_kwargs = {**self.env_kwargs, **(self._eval_env_kwargs_args or {})}
        if self.env_kwargs:
            hyperparams["env_kwargs"] = self.args.env_kwargs = self.env_kwargs  # `enjoy` prefers the saved flags
        if self.verbose:
            pprint(hyperparams)
        saved = OrderedDict(sorted(hyperparams.items()))
        self._demonstrations = hyperparams.pop("demonstrations", None)
        return with_objects(hyperparams), saved

    def _check(self, hyperparams: dict[str, Any]) -> None:
        cls = ALGOS[self.algo]
        valid = {*parameters(cls)[0], *_ZOO_KEYS, *REWARD_KEYS}
        if issubclass(cls, DecoupledAlgorithm):
            valid.add("demonstrations")
        check_keys(f"{self.algo} hyperparameter", hyperparams, valid)
        for key in hyperparams.keys() & _SET_BY_FLAGS:
            raise ValueError(f"{key} is not a hyperparameter: set it with {_SET_BY_FLAGS[key]}")
        if self.algo not in OUR_ALGOS:  # ours check their own
            check_switches(hyperparams, cls)
            for key, default in parameters(cls)[0].items():
                value = hyperparams.get(key)
                if type(default) in (int, float) and isinstance(value, str) and not value.startswith("lin_"):
                    number(key, value)
        if "n_timesteps" not in hyperparams:
            raise ValueError("Say how long to train: n_timesteps in the YAML, or -n")

    @staticmethod
    def _preprocess_schedules(hyperparams: dict[str, Any]) -> dict[str, Any]:
        plain = {key: value for key, value in hyperparams.items() if key == "delta_std"}
        return {**hyperparams, **exp_manager.ExperimentManager._preprocess_schedules(plain)}

    def _preprocess_hyperparams(self, hyperparams: dict[str, Any]) -> Any:
        if isinstance(policy := hyperparams["policy"], str) and "." in policy:
            evaluate(policy)  # rl-zoo would meet a mistyped class with a traceback
        else:
            hyperparams["policy"] = choice("policy", policy, ALGOS[self.algo].policy_aliases)
        if isinstance(hyperparams.get("monitor_kwargs"), str):
            hyperparams["monitor_kwargs"] = with_objects(hyperparams["monitor_kwargs"], "monitor_kwargs")
        if "info_keywords" in (monitor := hyperparams.get("monitor_kwargs") or {}):  # YAML has no tuples
            hyperparams["monitor_kwargs"] = {**monitor, "info_keywords": tuple(monitor["info_keywords"])}
        for key in ("env_wrapper", "vec_env_wrapper", "callback"):
            for name, settings in map(name_and_settings, listed(hyperparams, key)):
                if isinstance(name, str):
                    check_arguments(f"{name} argument", settings, evaluate(name))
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
                self._demonstrate(result[0])
                is_run = True
            return result
        finally:
            if is_new and not is_run:  # the folder of a refused run, or of a search, would pass for the latest run
                shutil.rmtree(self.save_path, ignore_errors=True)

    def create_callbacks(self) -> None:
        with patch.object(exp_manager, "EvalCallback", MaskableEvalCallback) if self._masks else nullcontext():
            super().create_callbacks()

    def _start_rewards(self, model: BaseAlgorithm) -> None:
        for callback in self.callbacks:
            if isinstance(callback, IntrinsicRewardCallback):
                callback.init_callback(model)

    def _demonstrate(self, model: Any) -> None:
        """A model that goes on from a file has its demonstrations already."""
        is_saved = self._earlier and self._earlier.settings.get("demonstrations") == self._demonstrations
        if self._demonstrations is not None and not is_saved:
            model.add_demonstrations(demonstrations(self._demonstrations, self._single_env, self.seed + self.n_envs))

    def _single_env(self) -> gym.Env:
        env = gym.make(self.env_name.gym_id, **self.env_kwargs)
        return self.env_wrapper(env) if self.env_wrapper else env

    def create_envs(self, n_envs: int, eval_env: bool = False, no_log: bool = False) -> VecEnv:
        # Workers inherit this, so that a Ctrl-C or a closed terminal leaves them running until the model is saved.
        if self.vec_env_class is SubprocVecEnv:
            self.vec_env_class = Workers
        with ignoring_the_terminal() if self.vec_env_class is Workers else nullcontext():
            env = super().create_envs(n_envs, eval_env, no_log)
        if eval_env:
            return switch_off_bonus(env)
        wrapper = unwrap_vec_wrapper(env, VecIntrinsicReward)
        if wrapper is not None and self._earlier and (saved := self._earlier.file(WRAPPER)):
            wrapper.load_reward(saved)
        return env

    def _maybe_normalize(self, env: VecEnv, eval_env: bool) -> VecEnv:
        """rl-zoo looks for statistics under this environment's name, even with no model to go on from."""
        if self._earlier and (statistics := self._earlier.file(STATISTICS)):
            normalizer = VecNormalize.load(str(statistics), env)
            if eval_env:
                normalizer.training = normalizer.norm_reward = False
            return normalizer
        for_evaluation = {"training": False, "norm_reward": False} if eval_env else {}
        return VecNormalize(env, **{**self.normalize_kwargs, **for_evaluation}) if self.normalize else env

    def _load_pretrained_agent(self, hyperparams: dict[str, Any], env: VecEnv) -> BaseAlgorithm:
        assert self._earlier is not None
        policy_kwargs = hyperparams.get("policy_kwargs")
        model = super()._load_pretrained_agent(hyperparams, env)
        self._earlier.check_networks(model, policy_kwargs)
        return model

    def learn(self, model: BaseAlgorithm) -> None:
        assert model.env is not None
        if (wrapper := unwrap_vec_wrapper(model.env, VecIntrinsicReward)) is not None:
            self.callbacks.append(wrapper.logging_callback())
        if self.save_freq > 0:  # rl-zoo's checkpoints hold only the model
            save = ConvertCallback(lambda *_: self._save_wrappers(model))
            self.callbacks.append(EveryNTimesteps(self.save_freq * self.n_envs, save))
        is_watched = any(isinstance(callback, ExplorationCallback) for callback in self.callbacks)
        if isinstance(model, OnPolicyAlgorithm | OffPolicyAlgorithm) and not (is_watched or self.algo in OUR_ALGOS):
            self.callbacks.append(ExplorationCallback())
        stop = StopOnSignal()
        self.callbacks.append(stop)
        go_on = f"To go on, repeat the command with -i {shlex.quote(f'{self.save_path}/{self.env_name}.zip')}"
        with stop.listening():
            try:
                super().learn(model)
            except Exception:
                if model.num_timesteps:
                    self._save(model)
                    print(f"Training failed. {go_on}")
                else:  # an empty run would pass for the latest
                    shutil.rmtree(self.save_path, ignore_errors=True)
                raise
            self._save(model)
        if stop.received:
            print(f"Interrupted. {go_on}")
            raise SystemExit(128 + stop.received)

    def _save(self, model: BaseAlgorithm) -> None:
        super().save_trained_model(model)
        self._save_wrappers(model)

    def _save_wrappers(self, model: BaseAlgorithm) -> bool:
        assert model.env is not None
        if self.normalize and (normalizer := model.get_vec_normalize_env()) is not None:
            normalizer.save(f"{self.params_path}/{STATISTICS}")
        if (wrapper := unwrap_vec_wrapper(model.env, VecIntrinsicReward)) is not None:
            wrapper.save(f"{self.params_path}/{WRAPPER}")
        return True  # as a callback, it lets training go on

    def save_trained_model(self, model: BaseAlgorithm) -> None:
        """:meth:`learn` has saved it, while a signal could not cut that short."""

    def hyperparameters_optimization(self) -> None:
        # Optuna takes a ValueError for a bad trial, so mistakes in the settings must come out before it starts.
        self.check_model()
        if self.algo not in OUR_ALGOS:
            return super().hyperparameters_optimization()
        sample: Any = exp_manager.HYPERPARAMS_SAMPLER[self.algo]
        # A reward that the user has chosen, or has given settings, stays.
        searches_reward = not self._hyperparams.keys() & {"intrinsic_reward", "intrinsic_reward_kwargs"}

        def sample_and_merge(*args: Any) -> dict[str, Any]:
            return resolve(self.algo, self._hyperparams, sample(*args, searches_reward=searches_reward))

        def build(cls: Any = ALGOS[self.algo], **arguments: Any) -> BaseAlgorithm:
            self._demonstrate(model := cls(**arguments))
            return model

        evaluation = _MaskedTrialEvaluation if self._masks else TrialEvalCallback
        with patch.dict(exp_manager.HYPERPARAMS_SAMPLER, {self.algo: sample_and_merge}):
            with patch.object(exp_manager, "TrialEvalCallback", evaluation), patch.dict(ALGOS, {self.algo: build}):
                return super().hyperparameters_optimization()

    def check_model(self) -> None:
        """Build the model and start its callbacks, without training."""
        env = self.create_envs(1 if self.algo == "ars" else self.n_envs, no_log=True)
        try:
            model = ALGOS[self.algo](env=env, device=self.device, **copy.deepcopy(self._hyperparams))
            self._start_rewards(model)
            if self._demonstrations is not None:
                episodes = demonstrations(self._demonstrations, self._single_env, self.seed)
                read(episodes, model.env, model.observation_space, model.action_space)
        finally:
            env.close()
