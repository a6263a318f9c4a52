"""Peak memory against the stock algorithm's, and how time and memory grow with ten times the work.

Each case runs in a new process, on one thread.
"""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

from speed import A2C, OUR_ALGOS, PPO, DePPO, DeSAC, make_vec_env, pong_model, preset

STEPS = 10_000
#: On Pong, the first episodes end between the first two of these.
FRAME_STEPS = (3_072, 10_240, 30_720, 102_400)


def timed(model: Any, steps: int) -> dict[str, float]:
    """The CPU seconds for each of so many more steps, and the process's peak memory."""
    before, start = model.num_timesteps, time.process_time()
    model.learn(steps, log_interval=None, reset_num_timesteps=False)
    step = (time.process_time() - start) / (model.num_timesteps - before)
    return {"step": step, "peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}


def measure(method: str, task: str, n_envs: int, steps: int, env_kwargs: dict) -> dict[str, float]:
    algo = method.partition("-")[0]
    settings = {} if method == "dea2c" else preset(method, task.replace("DeepSea-v0", "DeepSea-10-v0"))
    env = make_vec_env(task, n_envs, env_kwargs=env_kwargs)
    return timed(OUR_ALGOS.get(algo, A2C)("MlpPolicy", env, seed=0, device="cpu", **settings), steps)


def measure_replay(size: int) -> dict[str, float]:
    """DeSAC, once its replay is full."""
    model = DeSAC("MlpPolicy", make_vec_env("Pendulum-v1", 8), buffer_size=size, learning_starts=size, seed=0)
    model.learn(size, log_interval=None)
    return timed(model, STEPS)


def measure_sequences(length: int) -> dict[str, float]:
    """Recurrent DePPO, whose episodes and training sequences all have that length."""
    env = make_vec_env("Pendulum-v1", 4, env_kwargs={"max_episode_steps": length})
    return timed(DePPO("MlpLstmPolicy", env, n_steps=length, batch_size=2 * length, seed=0, device="cpu"), 2 * STEPS)


def measure_frames(is_stock: bool, lengths: list[int]) -> list[dict[str, float]]:
    """One run, measured when it reaches each of these lengths."""
    model = pong_model(PPO if is_stock else DePPO)
    return [timed(model, steps - model.num_timesteps) for steps in lengths]


def apart(function: Callable, *arguments: Any) -> Any:
    case = json.dumps([function.__name__, *arguments])
    return json.loads(subprocess.run([sys.executable, __file__, case], check=True, capture_output=True).stdout)


def run(method: str, task: str = "DeepSea-v0", n_envs: int = 4, steps: int = STEPS, **env_kwargs: int) -> dict:
    return apart(measure, method, task, n_envs, steps, env_kwargs)


def main() -> None:
    print("| Peak memory over stock A2C's | DeepSea-30-v0 | Hallway-30-30-v0 |\n|---|---|---|")
    tasks = ("DeepSea-30-v0", "Hallway-30-30-v0")
    stock = [run("a2c", task, steps=2000)["peak"] for task in tasks]
    for method in ("dea2c-count", "dea2c-icm", "dea2c"):
        peaks = [run(method, task, steps=2000)["peak"] for task in tasks]
        print(f"| {method} |", *(f"{ours / theirs:.2f} |" for ours, theirs in zip(peaks, stock, strict=True)))

    (stock_frames,) = apart(measure_frames, True, FRAME_STEPS[:1])  # PPO's buffer is whole from the start
    frames = apart(measure_frames, False, FRAME_STEPS)
    print("\n| Steps on Pong | DePPO's peak memory over PPO's |\n|---|---|")
    for steps, own in zip(FRAME_STEPS, frames, strict=True):
        print(f"| {steps:,} | {own['peak'] / stock_frames['peak']:.2f} |")

    print("\n| Ten times the | Time per step | Peak memory |\n|---|---|---|")
    usual = run("dea2c")
    for name, (smaller, larger) in {
        "steps": (usual, run("dea2c", steps=10 * STEPS)),
        "environments": (usual, run("dea2c", n_envs=40)),
        "observation size": (usual, run("dea2c", size=32)),
        "replay size": (apart(measure_replay, 2 * STEPS), apart(measure_replay, 20 * STEPS)),
        "sequence length": (apart(measure_sequences, 128), apart(measure_sequences, 1280)),
        f"steps, on frames, from {FRAME_STEPS[0]:,}": (frames[0], frames[2]),
        f"steps, on frames, from {FRAME_STEPS[1]:,}": (frames[1], frames[3]),
    }.items():
        print(f"| {name} | {larger['step'] / smaller['step']:.2f} | {larger['peak'] / smaller['peak']:.2f} |")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        function, *arguments = json.loads(sys.argv[1])
        print(json.dumps(globals()[function](*arguments)))
    else:
        main()
