"""Whether failed runs of `field-drawn` are solved once their advice is followed, twice at most.

Usage: python benchmarks/following_advice.py SWEEP_FOLDER COUNT

It takes the first COUNT failed runs that are not from pictures, and pastes the first line that trains a model and needs
neither `inputs` nor `eval_env`. A new model trains for as long as the sweep would train it.
"""

import re
import sys
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_derl import DeDQN, DePPO, DeSAC, diagnose
from sb3_derl.experiments.results import load_results

TASK = "field/Drawn-v0"
CLASSES = {cls.__name__: cls for cls in (PPO, DePPO, DeDQN, DeSAC)}
DEMONSTRATIONS = 10


def demonstration(task: Any, seed: int) -> dict[str, list]:
    observations, steps = [task.reset(seed=seed)[0]], []
    while not steps or not any(steps[-1][2:]):
        observation, *outcome, _ = task.step(action := task.scripted_action())
        observations.append(observation)
        steps.append((action, *outcome))
    columns = map(list, zip(*steps, strict=True))
    return dict(
        zip(("actions", "rewards", "terminations", "truncations"), columns, strict=True), observations=observations
    )


def follow(model: Any, draw: int) -> Any:
    """The model after it has taken its advice, or None if there is no line to paste."""
    found = diagnose(model)
    codes = [line.partition(": ")[2] for line in found.advice.splitlines()]
    code = next((code for code in codes if re.match(r"model( = |\.)(?!.*(inputs|eval_env|predict))", code)), None)
    print(f"  {found.verdict}: {code}", flush=True)
    if code is None:
        return None
    is_sac = "DeSAC(" in code or isinstance(model, DeSAC)
    env = make_vec_env(TASK, 1 if is_sac else 4, seed=draw, env_kwargs={"task_seed": draw})
    task = gym.make(TASK, task_seed=draw).unwrapped
    names = {**CLASSES, "model": model, "env": env, "episodes": [demonstration(task, i) for i in range(DEMONSTRATIONS)]}
    exec(code, names)
    return model if names["model"] is model else names["model"].learn(60_000 if is_sac else 200_000)


def main(folder: Path, count: int) -> None:
    runs = load_results(folder).done
    failed = runs[(runs.score < 1) & (runs["part.view"] != "picture")].sort_values("seed", kind="stable")[:count]
    solved = 0
    for run in failed.itertuples():
        print(f"{run.method} on draw {run.seed} scores {run.final_return:.2f}", flush=True)
        settings = {"env_kwargs": {"task_seed": run.seed}, "seed": run.seed}
        path = next((folder / "runs" / run.run).glob("*/*/field-Drawn-v0.zip"))
        model = CLASSES[run.method].load(path, make_vec_env(TASK, 1 if run.method == "DeSAC" else 4, **settings))
        model.tensorboard_log = None  # or it would write into the sweep's folder
        for _ in range(2):
            if (model := follow(model, run.seed)) is None:
                break
            scoring = make_vec_env(TASK, 10, seed=10**9, env_kwargs={"task_seed": run.seed, "for_scoring": True})
            share = evaluate_policy(model, scoring, 100)[0]
            print(f"  then scores {share:.2f}, at {model.num_timesteps:,} steps", flush=True)
            if share >= run.mark:
                solved += 1
                break
    print(f"{solved} of {len(failed)} are solved")


if __name__ == "__main__":
    th.set_num_threads(1)
    main(Path(sys.argv[1]), int(sys.argv[2]))
