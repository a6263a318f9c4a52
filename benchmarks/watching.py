"""The share of a run's time that the curves and maps of exploration take, with TensorBoard on.

It is timed inside the run, since two runs differ by more than that.
"""

import tempfile
import time

from speed import PPO, DeA2C, DePPO, DeSAC, make_vec_env

from sb3_derl import ExplorationCallback
from sb3_derl.diagnostics.watch import Watch


def share(cls: type, task: str, n_envs: int, steps: int) -> float:
    spent = [0.0]

    def timed(method):
        def call(*args, **kwargs):
            start = time.perf_counter()
            result = method(*args, **kwargs)
            spent[0] += time.perf_counter() - start
            return result

        return call

    with tempfile.TemporaryDirectory() as folder:
        model = cls("MlpPolicy", make_vec_env(task, n_envs), seed=0, device="cpu", tensorboard_log=folder)
        callback = None if isinstance(getattr(model, "exploration_state", None), Watch) else ExplorationCallback()
        owner = callback or model.exploration_state
        for name in ("on_step", "on_training_end") if callback else ("add", "peek", "record"):
            setattr(owner, name, timed(getattr(owner, name)))
        start = time.perf_counter()
        model.learn(steps, callback)
        return spent[0] / (time.perf_counter() - start)


if __name__ == "__main__":
    print("| Run | Share of its time |\n|---|---|")
    for case in [
        (DeA2C, "DeepSea-14-v0", 4, 200_000),
        (DePPO, "CartPole-v1", 4, 100_000),
        (DePPO, "field/MultiRoom-v0", 4, 30_000),
        (DeSAC, "Pendulum-v1", 1, 3_000),
        (PPO, "MountainCar-v0", 4, 24_000),
    ]:
        print(f"| {case[0].__name__}, {case[1]}, {case[3]:,} steps | {share(*case):.1%} |", flush=True)
