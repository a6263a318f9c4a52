"""Our steps per CPU second over stock SB3's, on one thread.

Both models are built once and warmed up. They then take turns to train for the same number of steps, and each
pair of turns gives a ratio. The limit is the speed of stepping the environments alone. Where sbx is installed, it
gets rows too. Usage: python benchmarks/speed.py [--pairs N] [--defaults] [WORD ...], where words pick rows.
"""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"

import numpy as np
from sb3_contrib import RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_derl import DeA2C, DeDQN, DePPO, DeSAC, IntrinsicRewardCallback
from sb3_derl.learning.config import stock_defaults
from sb3_derl.zoo.hyperparams import entry_for, resolve, with_objects
from sb3_derl.zoo.registration import OUR_ALGOS

TASKS = ("DeepSea-10-v0", "DeepSea-30-v0", "Hallway-10-10-v0")
#: A paper preset's two learners may take 1.5 times as long as one stock A2C.
PRESET = 0.67
EQUAL = {"n_steps": 128, "batch_size": 256, "n_epochs": 4}
#: These two are the stock algorithms' own batches and updates.
EQUAL_DQN = {"batch_size": 32, "train_freq": 4, "gradient_steps": 1, "policy_kwargs": {"net_arch": [64, 64]}}
EQUAL_SAC = {"batch_size": 256, "train_freq": 1, "gradient_steps": 1, "policy_kwargs": {"net_arch": [64, 64]}}
Trainer = partial  # of a model's learn


class Row(NamedTuple):
    name: str
    target: float | None
    steps: int
    ours: Callable[[], Trainer]
    stock: Callable[[], Trainer]


def preset(name: str, task: str) -> dict[str, Any]:
    algo = name.partition("-")[0]
    settings = with_objects(resolve(algo, entry_for(algo, task, f"paper/{name}"), {}))
    return {key: value for key, value in settings.items() if key not in ("n_timesteps", "n_envs", "policy")}


def trainer(model: Any, callback: Any = None) -> Trainer:
    return partial(model.learn, callback=callback, log_interval=None, reset_num_timesteps=False)


def on_task(cls: Any, task: str, settings: dict[str, Any], n_envs: int = 4) -> Trainer:
    return trainer(cls("MlpPolicy", make_vec_env(task, n_envs), seed=0, device="cpu", **settings))


def default_ppo(task: str, reward: str | None) -> Trainer:
    if task == "Pong":
        policy, env = "CnnPolicy", VecFrameStack(make_atari_env("PongNoFrameskip-v4"), 4)
    else:
        policy, env = "MlpPolicy", make_vec_env(task)
    return trainer(PPO(policy, env, seed=0, device="cpu"), reward and IntrinsicRewardCallback(reward))


def bonus_row(task: str, reward: str, target: float) -> Row:
    ours, stock = partial(default_ppo, task, reward), partial(default_ppo, task, None)
    return Row(f"PPO + {reward} / PPO, {task}", target, 2048, ours, stock)


def default_rows() -> Iterator[Row]:
    cases = [
        ("DeA2C", DeA2C, A2C, "DeepSea-14-v0", 4, {"n_steps": 32}, 2.5, 4096),
        ("DePPO", DePPO, PPO, "CartPole-v1", 4, {}, 6, 8192),
        ("DeSAC", DeSAC, SAC, "Pendulum-v1", 1, {}, None, 200),
    ]
    for name, ours, stock, task, n_envs, settings, target, steps in cases:
        models = partial(on_task, ours, task, {}, n_envs), partial(on_task, stock, task, settings, n_envs)
        yield Row(f"{name} / {stock.__name__}, {task}", target, steps, *models)
    yield from (bonus_row(task, "auto", 0.95) for task in ("MountainCar-v0", "field/MultiRoom-v0"))
    for _, _, stock, task, n_envs, _, _, steps in cases[1:] if find_spec("sbx") else ():
        models = (
            partial(on_task, cls, task, {}, n_envs) for cls in (getattr(import_module("sbx"), stock.__name__), stock)
        )
        yield Row(f"sbx's {stock.__name__} / {stock.__name__}, {task}", None, steps, *models)


def with_memory(cls: Any) -> Trainer:
    env = make_vec_env("CartPole-v1", 4)
    return trainer(cls("MlpLstmPolicy", env, policy_kwargs={"lstm_hidden_size": 64}, seed=0, device="cpu", **EQUAL))


def pong_model(cls: Any) -> Any:
    env = VecFrameStack(make_atari_env("PongNoFrameskip-v4", 8), 4)
    return cls("CnnPolicy", env, seed=0, device="cpu", **EQUAL)


def on_frames(cls: Any, reward: str | None = None) -> Trainer:
    return trainer(pong_model(cls), reward and IntrinsicRewardCallback(reward))


def equal_rows() -> Iterator[Row]:
    """Both sides have the same rollouts, batches and updates. Our explorers have their defaults."""
    models = (partial(on_task, cls, "CartPole-v1", EQUAL) for cls in (DePPO, PPO))
    yield Row("DePPO / PPO at equal settings, CartPole", 3, 4096, *models)
    models = (partial(on_task, cls, "CartPole-v1", EQUAL_DQN, 1) for cls in (DeDQN, DQN))
    yield Row("DeDQN / DQN at equal settings, CartPole", 1.3, 2048, *models)
    ours = partial(on_task, DeSAC, "Pendulum-v1", {**EQUAL_SAC, "policy_delay": 1}, 1)
    yield Row(
        "DeSAC / SAC at equal settings, Pendulum", 1.3, 200, ours, partial(on_task, SAC, "Pendulum-v1", EQUAL_SAC, 1)
    )
    models = (partial(with_memory, cls) for cls in (DePPO, RecurrentPPO))
    yield Row("DePPO / RecurrentPPO at equal settings, CartPole", 2, 2048, *models)
    yield Row("DePPO / PPO at equal settings, Pong", 1.5, 2048, partial(on_frames, DePPO), partial(on_frames, PPO))
    models = (partial(on_frames, PPO, reward) for reward in ("auto", None))
    yield Row("PPO + auto / PPO at equal settings, Pong", 0.9, 2048, *models)


def other_rows() -> Iterator[Row]:
    for task, targets in [("MountainCar-v0", (0.95, 0.97, 0.92, 0.92)), ("Pong", (0.95, 0.85, 0.8, 0.8))]:
        yield from (bonus_row(task, *pair) for pair in zip(("count", "rnd", "icm", "ride"), targets, strict=True))
    for task in TASKS:
        for name, steps in [("dea2c-count", 2000), ("dea2c-icm", 1200), ("dedqn-count", 1200)]:
            ours = partial(on_task, OUR_ALGOS[name.partition("-")[0]], task, preset(name, task))
            yield Row(f"{name} / A2C, {task}", PRESET, steps, ours, partial(on_task, A2C, task, preset("a2c", task)))
        settings = preset("deppo-count", task)
        shared = {key: value for key, value in settings.items() if key in stock_defaults(PPO)}
        ours = partial(on_task, DePPO, task, settings)
        yield Row(f"deppo-count / PPO, {task}", 1.3, 200, ours, partial(on_task, PPO, task, shared))


def cpu_seconds(train: Trainer, steps: int) -> float:
    start = time.process_time()
    train(steps)
    return time.process_time() - start


def limit(train: Trainer, steps: int) -> float:
    """The steps per CPU second of a model's environments, with random actions."""
    env = train.func.__self__.get_env()
    actions = np.array([[env.action_space.sample() for _ in range(env.num_envs)] for _ in range(max(steps, 2048))])
    start = time.process_time()
    for action in actions:
        env.step(action)
    return len(actions) * env.num_envs / (time.process_time() - start)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the rows whose names hold all of these")
    parser.add_argument("--pairs", type=int, help="pairs of turns (default: 9; on Pong 3, with no warm-up)")
    parser.add_argument("--defaults", action="store_true", help="leave out the other rewards and the presets")
    args = parser.parse_args()
    missed = 0
    print("| Ours / baseline | Ratio | Range | Target | Steps/s | Share of the limit |\n|---|---|---|---|---|---|")
    for row in [*equal_rows(), *default_rows(), *(() if args.defaults else other_rows())]:
        if not all(word in row.name for word in args.words):
            continue
        slow = "Pong" in row.name  # a turn takes half a minute
        ours, stock = row.ours(), row.stock()
        if not slow:
            ours(row.steps), stock(row.steps)
        pairs = args.pairs or (3 if slow else 9)
        times = [(cpu_seconds(ours, row.steps), cpu_seconds(stock, row.steps)) for _ in range(pairs)]
        ratios = [theirs / own for own, theirs in times]
        ratio, speed = statistics.median(ratios), row.steps / statistics.median(own for own, _ in times)
        missed += (is_missed := ratio < (row.target or 0))
        verdict, share = f"{row.target or ''}{' (missed)' * is_missed}", speed / limit(stock, row.steps)
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"| {row.name} | {ratio:.2f} | {spread} | {verdict} | {speed:,.0f} | {share:.1%} |", flush=True)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
