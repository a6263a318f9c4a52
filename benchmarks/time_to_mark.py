"""The CPU seconds of training, on one thread and seed 0, until a method reaches a field task's mark.

It is checked 40 times within the task's budget, on 20 greedy episodes, which are not timed. A stock algorithm that
the field benchmark records as failing is not run again. Usage: python benchmarks/time_to_mark.py [METHOD ...]
"""

import sys
from pathlib import Path

import pandas as pd
import yaml
from speed import A2C, PPO, SAC, DeA2C, DePPO, DeSAC, IntrinsicRewardCallback, cpu_seconds, make_vec_env, trainer
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_derl.zoo.configs import SHIPPED

CHECKS, EPISODES = 40, 20
METHODS = {
    "discrete": {"DeA2C": DeA2C, "A2C": A2C, "DePPO": DePPO, "PPO + auto": PPO, "PPO": PPO},
    "continuous": {"DeSAC": DeSAC, "SAC": SAC},
}
TASKS = {
    "discrete": ("CartPole", "CliffWalking", "MountainCar"),
    "continuous": ("Pendulum", "MountainCarContinuous", "UMaze"),
}


def seconds_to_mark(kind: str, method: str, task: str) -> str:
    entry = yaml.safe_load((SHIPPED / f"sweeps/field-{kind}.yml").read_text())["envs"][task]
    recorded = pd.read_csv(Path(__file__).parents[1] / "docs/data/field.csv").query("env == @task & method == @method")
    if method in ("PPO", "SAC") and recorded.final_return.max() < entry["mark"]:
        return "never"
    env, judge = make_vec_env(task, 4 if kind == "discrete" else 1, seed=0), make_vec_env(task, EPISODES, seed=999)
    model = METHODS[kind][method](entry.get("hyperparams", {}).get("policy", "MlpPolicy"), env, seed=0, device="cpu")
    train, seconds = trainer(model, IntrinsicRewardCallback() if "+" in method else None), 0.0
    while model.num_timesteps < entry["n_timesteps"]:
        seconds += cpu_seconds(train, entry["n_timesteps"] // CHECKS)
        if evaluate_policy(model, judge, EPISODES)[0] >= entry["mark"]:
            return f"{seconds:.1f}"
    return "never"


if __name__ == "__main__":
    for kind, tasks in TASKS.items():
        print("\n| Method |", *(f"{task} |" for task in tasks), "\n|---|---|---|---|")
        for method in (method for method in METHODS[kind] if method in (sys.argv[1:] or [method])):
            print(f"| {method} |", *(f"{seconds_to_mark(kind, method, f'field/{t}-v0')} |" for t in tasks), flush=True)
