"""Small saved files of every kind, and what they must still say when opened.

A release with a new format adds a folder, and never changes an old one: `python -m tests.saved.samples tests/saved/2`.
"""

import contextlib
import json
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import LinearSchedule

from sb3_derl import (
    ConvExtractor,
    DeA2C,
    DeDQN,
    DePPO,
    DualValuePPO,
    IntrinsicRewardCallback,
    PooledExtractor,
    VecIntrinsicReward,
)
from sb3_derl.cli import main
from sb3_derl.rewards import NovelD
from tests.helpers import REWARDS

STEPS = 240
MODELS = {"dea2c": DeA2C, "deppo": DePPO, "dedqn": DeDQN, "dual_value_ppo": DualValuePPO, "ppo": PPO}
SMALL = {"net_arch": [4], "embedding_dim": 2}
COUNTS = ("count", "hash_count", "episodic_count", "adaptive_count")
EVERY_REWARD = {"rewards": [name if name in COUNTS else {"name": name, **SMALL} for name in REWARDS], "update_every": 8}
SWEEP = """\
envs: [DeepSea-10-v0]
methods:
  DeA2C:
    algo: dea2c
    hyperparams: {policy_kwargs: {net_arch: [2]}, explorer_kwargs.policy_kwargs: {net_arch: [2]}}
seeds: [0, 1]
n_episodes: 32
n_evaluations: 2
n_eval_episodes: 1
"""


def env_for(name):
    if name == "dual_value_ppo":
        return make_vec_env(lambda: gym.make("TreasureHunt-v0", resolution=11), 2, seed=0)
    return make_vec_env(lambda: gym.make("Hallway-v0", left=3, right=2), 2, seed=0)


def callback_for(name):
    return IntrinsicRewardCallback() if name == "ppo" else None


def _train(name):
    small = {"policy_kwargs": {"net_arch": [4]}, "n_steps": 8}
    minibatches = {**small, "batch_size": 8}
    convolutions = {"features_extractor_class": ConvExtractor, "features_extractor_kwargs": {"channels": [2]}}
    settings = {
        "dea2c": {**small, "explorer_kwargs": small, "learning_rate": LinearSchedule(1e-2, 1e-3, 1.0)},
        "deppo": {
            **minibatches,
            "explorer_class": PPO,
            "explorer_kwargs": minibatches,
            "intrinsic_reward": "sum",
            "intrinsic_reward_kwargs": EVERY_REWARD,
        },
        "dedqn": {
            **small,
            "explorer_kwargs": small,
            "buffer_size": 100,
            "prioritized_replay": True,
            "intrinsic_reward": NovelD,
            "intrinsic_reward_kwargs": SMALL,
        },
        "dual_value_ppo": {
            **minibatches,
            "policy_kwargs": {"net_arch": [4], **convolutions},
            "intrinsic_reward": "curiosity_bottleneck",
            "intrinsic_reward_kwargs": {**SMALL, "features_extractor_class": PooledExtractor},
        },
        "ppo": minibatches,
    }[name]
    policy = "CnnPolicy" if name == "dual_value_ppo" else "MlpPolicy"
    return MODELS[name](policy, env_for(name), seed=0, device="cpu", **settings).learn(STEPS, callback_for(name))


def numbers(value):
    """The count and the total size of all the numbers in some state, however it is nested or named."""
    if isinstance(value, dict):
        value = [item for key, item in value.items() if key != "rng"]
    if isinstance(value, list | tuple):
        return [sum(column) for column in zip([0, 0], *map(numbers, value), strict=True)]
    if value is None or isinstance(value, str | bytes):
        return [0, 0]
    tensor = th.as_tensor(value.copy() if hasattr(value, "copy") else value).double()
    return [tensor.numel(), tensor.abs().sum().item()]


def facts(model, memory_names=("best_episodes", "frontier", "bonus_scale")):
    """What a model knows."""
    found = {"steps": [model.num_timesteps, model._n_updates], "learners": numbers(model.get_parameters())}
    if type(model) is PPO:
        callback = IntrinsicRewardCallback()
        callback.init_callback(model)
        return {**found, "reward": numbers(callback.reward_module.state_dict())}
    memories = [memory.state_dict() for name, memory in model._memories().items() if name in memory_names]
    return {**found, "reward": numbers(model.reward_module.state_dict()), "memories": numbers(memories)}


def write(folder):
    folder.mkdir(parents=True)
    expected = {}
    with contextlib.chdir(folder):
        for name in MODELS:
            model = _train(name)
            model.save(name)
            expected[name] = facts(model)
            if name == "dedqn":
                model.save_replay_buffer("replay")
                expected["replay"] = numbers(model.exploiter.replay.state())

        wrapper = VecIntrinsicReward(env_for("wrapper"), "icm", SMALL, "lin_0.5", total_timesteps=1000, device="cpu")
        PPO("MlpPolicy", wrapper, n_steps=40, batch_size=80, n_epochs=1, seed=0, device="cpu").learn(STEPS)
        wrapper.save("wrapper")
        expected["wrapper"] = numbers(wrapper.reward_module.state_dict())

        Path("sweep.yml").write_text(SWEEP)
        assert main(["sweep", "sweep.yml", "--out", "sweep"]) == 0
        shutil.rmtree(next(Path("sweep/runs").glob("*seed-1*")))  # left for the test to do
        (run,) = Path("sweep/runs").iterdir()
        shutil.rmtree(run / "tb")
        for pattern in (".lock", "log.txt", "*.monitor.csv", "best_model.zip"):
            for path in Path("sweep").rglob(pattern):
                path.unlink()
        expected["sweep"] = json.loads((run / "result.json").read_text())["returns"]
        Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
