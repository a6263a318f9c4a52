"""One run of a sweep: an ordinary rl-zoo run, and a summary of it for reports."""

import contextlib
import io
import json
import math
import os
import tempfile
import time
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate_with_masks
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import KVWriter
from stable_baselines3.common.vec_env import sync_envs_normalization

from sb3_derl.zoo.commands import train
from sb3_derl.zoo.manager import Manager

_PACKAGES = ("sb3-derl", "stable-baselines3", "sb3-contrib", "rl_zoo3", "torch", "gymnasium", "numpy")
_CURVES = ("decoupling/importance_weight_mean", "decoupling/kl", "rollout/ep_rew_mean")
_FINAL_ENVS = 10
_FRESH_SEEDS = 10**9  # added to a run's seed, it gives ones that the run has not trained on


class _Curves(KVWriter):
    def __init__(self) -> None:
        self.points: dict[str, list[tuple[int, float]]] = defaultdict(list)

    def write(self, key_values: dict[str, Any], key_excluded: Any, step: int = 0) -> None:
        for key in _CURVES:
            if key in key_values and math.isfinite(key_values[key]):
                self.points[key].append((step, float(key_values[key])))


class _FirstSuccess(BaseCallback):
    """The steps until a training episode first ends with ``info["is_success"]``."""

    def __init__(self) -> None:
        super().__init__()
        #: Empty if the task does not tell of successes. Its value is None until there is one.
        self.result: dict[str, int | None] = {}

    def _on_step(self) -> bool:
        if self.result.get("first_success") is None:
            for done, info in zip(self.locals.get("dones", ()), self.locals.get("infos", ()), strict=True):
                if done and "is_success" in info and self.result.get("first_success") is None:
                    self.result["first_success"] = self.num_timesteps if info["is_success"] else None
        return True


class _EvaluateEvenly(BaseCallback):
    """Logs and evaluates at the same shares of every run, however many environments it has."""

    def __init__(self, evaluation: EvalCallback, total: int, settings: dict[str, Any]) -> None:
        super().__init__()
        self.evaluation, self.curves = evaluation, _Curves()
        self._settings = settings
        count = settings["n_evaluations"]
        self._due = [math.ceil(total * index / count) for index in range(count, 0, -1)]
        self.steps: list[int] = []
        self.returns: list[float] = []
        self.seconds: list[float] = []
        self._start = time.process_time()

    @property
    def cpu_seconds(self) -> float:
        """The time spent on training, without that of the evaluations."""
        return round(time.process_time() - self._start, 1)

    @property
    def has_reached_mark(self) -> bool:
        """Whether the last ``stop_at_mark`` evaluations were all at the task's mark."""
        in_a_row = self._settings.get("stop_at_mark", math.inf)
        return len(self.returns) >= in_a_row and bool(min(self.returns[-in_a_row:]) >= self._settings["mark"])

    def _init_callback(self) -> None:
        self.evaluation.eval_freq = 1
        self.evaluation.init_callback(self.model)
        self.logger.output_formats.append(self.curves)

    def _on_step(self) -> bool:
        if self._due and self.num_timesteps >= self._due[-1]:
            self.model.dump_logs()
            before = time.process_time()
            self.evaluation.on_step()
            self._start += time.process_time() - before
            while self._due and self.num_timesteps >= self._due[-1]:
                self.steps.append(self._due.pop())
                self.returns.append(self.evaluation.last_mean_reward)
                self.seconds.append(self.cpu_seconds)
            return not self.has_reached_mark
        return True


def _train(settings: dict[str, Any], folder: Path, manager: type[Manager], *flags: str) -> None:
    conf = folder / "hyperparams.yml"
    # JSON is YAML too, and quotes all text, so none is taken for a number.
    conf.write_text(json.dumps({settings["env"]: settings["hyperparams"]}, indent=2, ensure_ascii=False), "utf-8")
    argv = ["--algo", settings["algo"], "--env", settings["env"], "--seed", str(settings["seed"]), "-conf", str(conf)]
    argv += ["-f", str(folder), "--verbose", "0", "--eval-episodes", str(settings["n_eval_episodes"]), *flags]
    if changes := settings.get("eval_env_kwargs"):
        argv += ["--eval-env-kwargs", *(f"{name}:{value!r}" for name, value in changes.items())]
    train([*argv, "--gym-packages", "sb3_derl_envs", *settings["gym_packages"]], manager)


def check(settings: dict[str, Any], device: str) -> None:
    """Raise what setting up this run would raise, without training."""

    class Checker(Manager):
        def hyperparameters_optimization(self) -> None:
            self.check_model()

    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        _train(settings, Path(folder), Checker, "--device", device, "--optimize")  # so rl-zoo builds no model itself


def _final_return(manager: Manager, model: BaseAlgorithm, n_episodes: int, deterministic: bool) -> float:
    """The mean return on episodes that neither training nor an earlier evaluation has seen."""
    manager.seed = (manager.seed + _FRESH_SEEDS) % (2**32 - _FINAL_ENVS)
    with contextlib.closing(manager.create_envs(min(n_episodes, _FINAL_ENVS), eval_env=True)) as env:
        if model.env is not None and model.get_vec_normalize_env() is not None:
            sync_envs_normalization(model.env, env)
        evaluate: Any = evaluate_with_masks if getattr(model, "use_masking", False) else evaluate_policy
        return float(evaluate(model, env, n_episodes, deterministic)[0])


def run(settings: dict[str, Any], folder: Path, device: str) -> dict[str, Any]:
    result: dict[str, Any] = {"versions": {package: version(package) for package in _PACKAGES}}

    class Recording(Manager):
        def learn(self, model: BaseAlgorithm) -> None:
            evaluation = self.callbacks.pop()
            assert isinstance(evaluation, EvalCallback)
            if settings["deterministic"] is not None:
                evaluation.deterministic = settings["deterministic"]
            for bound in ("worst_return", "optimal_return"):
                known = evaluation.eval_env.has_attr(bound)
                result[bound] = float(evaluation.eval_env.get_attr(bound)[0]) if known else None
            evenly = _EvaluateEvenly(evaluation, self.n_timesteps, settings)
            first_success = _FirstSuccess()
            self.callbacks += [first_success, evenly]
            super().learn(model)
            result.update(first_success.result)
            result.update(steps=evenly.steps, returns=evenly.returns, curves=evenly.curves.points)
            result.update(timesteps=model.num_timesteps, cpu_seconds=evenly.cpu_seconds, seconds=evenly.seconds)
            if "stop_at_mark" in settings:
                result["has_reached_mark"] = evenly.has_reached_mark
            if names := list(self.monitor_kwargs.get("info_keywords", ())):
                episodes = pd.concat(
                    pd.read_csv(path, skiprows=1) for path in Path(self.save_path).glob("*.monitor.csv")
                )
                result["monitored"] = episodes[names].mean(numeric_only=True).to_dict()
            if count := settings.get("n_final_episodes"):
                result["final_return"] = _final_return(self, model, count, evaluation.deterministic)

    _train(settings, folder, Recording, "--device", device, "-tb", os.fspath(folder / "tb"), "--log-interval", "-2")
    return result
