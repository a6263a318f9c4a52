"""The CPU seconds of training, on one thread, until a task is solved: our defaults beside the stock algorithm.

Both sides are evaluated after every fiftieth of the task's budget, on 10 greedy episodes that are not timed. A run has
reached the mark at the third evaluation in a row that is at it. A run that never does counts as infinitely slow.
Usage: python benchmarks/time_to_mark.py [--seeds SEED ...] [WORD ...], where words pick rows.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import contextlib
import io
import json
import math
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import rl_zoo3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv, sync_envs_normalization

from sb3_derl.zoo.commands import train
from sb3_derl.zoo.configs import read_yaml
from sb3_derl.zoo.manager import Manager

EVALUATIONS, EPISODES, IN_A_ROW = 50, 10, 3
NAMES = {"ppo": "PPO", "sac": "SAC", "deppo": "DePPO", "desac": "DeSAC"}


class Row(NamedTuple):
    task: str
    mark: float
    budget: int
    stock: str
    is_tuned: bool = True

    @property
    def name(self) -> str:
        return (
            f"{NAMES[f'de{self.stock}']} / {'tuned' if self.is_tuned else 'default'} {NAMES[self.stock]}, {self.task}"
        )


ROWS = (
    Row("CartPole-v1", 475, 200_000, "ppo"),
    Row("Acrobot-v1", -100, 200_000, "ppo"),
    Row("MountainCar-v0", -130, 200_000, "ppo"),
    Row("LunarLander-v3", 200, 600_000, "ppo"),
    Row("Pendulum-v1", -200, 30_000, "sac"),
    Row("MountainCarContinuous-v0", 90, 30_000, "sac"),
    Row("Pendulum-v1", -200, 30_000, "sac", is_tuned=False),
    Row("field/BallInCup-v0", 850, 50_000, "sac", is_tuned=False),
)
#: The least geometric mean of the tuned rows' ratios, and the least ratio of each tuned and each other row.
TARGET_MEAN, TARGET_TUNED, TARGET_DEFAULT = 5, 1, 3


class StopAtTheMark(BaseCallback):
    def __init__(self, row: Row, env: VecEnv) -> None:
        super().__init__()
        self._row, self._env = row, env
        self._returns: list[float] = []
        self.seconds = math.inf

    def _on_training_start(self) -> None:
        self._start = time.process_time()

    def _on_step(self) -> bool:
        if self.num_timesteps * EVALUATIONS < (len(self._returns) + 1) * self._row.budget:
            return True
        now = time.process_time()
        if self.model.get_vec_normalize_env() is not None:
            sync_envs_normalization(self.training_env, self._env)
        self._returns.append(evaluate_policy(self.model, self._env, EPISODES)[0])
        if len(self._returns) >= IN_A_ROW and min(self._returns[-IN_A_ROW:]) >= self._row.mark:
            self.seconds = now - self._start
            return False
        self._start += time.process_time() - now
        return True


def hyperparams(row: Row, algo: str) -> dict[str, Any]:
    """A tuned run may go on for rl-zoo's steps where those are more than the budget."""
    if algo == row.stock and row.is_tuned:
        tuned = read_yaml(Path(rl_zoo3.__file__).parent / "hyperparams" / f"{algo}.yml")[row.task]
        return {**tuned, "n_timesteps": max(tuned["n_timesteps"], row.budget)}
    return {"policy": "MlpPolicy", "n_envs": 4 if row.stock == "ppo" else 1, "n_timesteps": row.budget}


def seconds_to_mark(row: Row, algo: str, seed: int) -> float:
    """rl-zoo builds the environments and the model, so that its settings mean what they mean there."""
    stops = []

    class Timed(Manager):
        def learn(self, model: BaseAlgorithm) -> None:
            self.seed += 10**6  # episodes that training does not see
            with contextlib.closing(self.create_envs(EPISODES, eval_env=True)) as env:
                stops.append(StopAtTheMark(row, env))
                model.learn(self.n_timesteps, stops[0], log_interval=None)

    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        conf = Path(folder, "hyperparams.yml")
        conf.write_text(json.dumps({row.task: hyperparams(row, algo)}))
        argv = ["--algo", algo, "--env", row.task, "--seed", str(seed), "-conf", str(conf), "-f", folder]
        train([*argv, "--device", "cpu", "--verbose", "0", "--eval-freq", "-1"], Timed)
    return stops[0].seconds


def listed(times: list[float]) -> str:
    return ", ".join("never" if math.isinf(seconds) else f"{seconds:.1f}" for seconds in times)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the rows whose names hold all of these")
    parser.add_argument("--seeds", nargs="+", type=int, default=[100, 101, 102])
    args = parser.parse_args()
    tuned_ratios, is_missed = [], False
    print("| Ours / stock | Our seconds | Theirs | Times quicker, by the medians |\n|---|---|---|---|")
    for row in ROWS:
        if not all(word in row.name for word in args.words):
            continue
        ours = [seconds_to_mark(row, f"de{row.stock}", seed) for seed in args.seeds]
        theirs = [seconds_to_mark(row, row.stock, seed) for seed in args.seeds]
        ratio = statistics.median(theirs) / statistics.median(ours)
        is_missed |= not ratio >= (TARGET_TUNED if row.is_tuned else TARGET_DEFAULT)
        if row.is_tuned:
            tuned_ratios.append(ratio)
        print(f"| {row.name} | {listed(ours)} | {listed(theirs)} | {ratio:.2f} |", flush=True)
    if tuned_ratios:
        mean = math.prod(tuned_ratios) ** (1 / len(tuned_ratios))
        is_missed |= not mean >= TARGET_MEAN
        print(f"| The geometric mean against tuned settings | | | {mean:.2f} |")
    return int(is_missed)


if __name__ == "__main__":
    sys.exit(main())
