"""Small saved files of every kind, and what they must still say when opened.

A release with a new format adds a folder, and never changes an old one: `python -m tests.saved.samples tests/saved/5`.
"""

import contextlib
import json
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import torch as th
from stable_baselines3 import PPO, SAC, HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.utils import LinearSchedule

from sb3_derl import (
    ConvExtractor,
    DeA2C,
    DeDQN,
    DePPO,
    DeSAC,
    DualValuePPO,
    ExplorationCallback,
    IntrinsicRewardCallback,
    PatchExtractor,
    PooledExtractor,
    VecIntrinsicReward,
    diagnose,
    record_episode,
)
from sb3_derl.cli import main
from sb3_derl.rewards import NovelD
from sb3_derl.saving.files import FORMAT_VERSION
from sb3_derl.saving.replay_file import replay_state
from sb3_derl_envs.demonstrators import scripted
from tests.helpers import REWARDS

STEPS = 240
RIGHT = 2  # in the hallway
MODELS = {"dea2c": DeA2C, "deppo": DePPO, "dedqn": DeDQN, "dual_value_ppo": DualValuePPO, "ppo": PPO}
MODELS |= {"desac": DeSAC, "desac_her": DeSAC, "masked": DePPO, "watched_sac": SAC}
MODELS |= {"recurrent": DePPO, "pictures": DePPO}
MODELS |= {"cloned": DePPO, "desac_goals": DeSAC, "replayed_sac": SAC}
#: The files of replay buffers, and whose they are.
REPLAYS = {"replay": "dedqn", "desac_replay": "desac", "her_replay": "desac_her", "fresh_replay": "watched_sac"}
REPLAYS |= {"goals_replay": "desac_goals", "automatic_replay": "replayed_sac"}
SMALL = {"net_arch": [4], "embedding_dim": 2}
COUNTS = ("count", "hash_count", "episodic_count", "adaptive_count")
EVERY_REWARD = {"rewards": [name if name in COUNTS else {"name": name, **SMALL} for name in REWARDS], "update_every": 8}
SWEEP = """\
envs: {DeepSea-10-v0: {random: 0, mark: 0.9}}
methods:
  DeA2C:
    algo: dea2c
    hyperparams: {policy_kwargs: {net_arch: [2]}, explorer_kwargs.policy_kwargs: {net_arch: [2]}}
seeds: [0, 1]
n_episodes: 32
n_evaluations: 2
n_eval_episodes: 1
"""


class NoWaiting(gym.Wrapper):
    def action_masks(self):
        return [True, False, True]


def env_for(name):
    if name == "desac_goals":
        return make_vec_env("Push-v0", 2, seed=0)
    if name in ("desac", "watched_sac", "replayed_sac"):
        return make_vec_env("Pendulum-v1", 2, seed=0, env_kwargs={"max_episode_steps": 20})
    if name == "desac_her":
        return make_vec_env(lambda: BitFlippingEnv(4, continuous=True), 2, seed=0)
    if name == "masked":
        return make_vec_env(lambda: NoWaiting(gym.make("Hallway-v0", left=3, right=2)), 2, seed=0)
    if name in ("dual_value_ppo", "pictures"):
        return make_vec_env(lambda: gym.make("TreasureHunt-v0", resolution=11), 2, seed=0)
    return make_vec_env(lambda: gym.make("Hallway-v0", left=3, right=2), 2, seed=0)


def callback_for(name):
    if name == "watched_sac":
        return [IntrinsicRewardCallback("count", {"bins": 4}, fresh_bonus=True), ExplorationCallback()]
    if name == "replayed_sac":
        return IntrinsicRewardCallback("auto", {"update_every": 8})
    return IntrinsicRewardCallback() if name == "ppo" else None


def _train(name):
    small = {"policy_kwargs": {"net_arch": [4]}, "n_steps": 8}
    minibatches = {**small, "batch_size": 8}
    replaying = {"policy_kwargs": {"net_arch": [4]}, "buffer_size": 100, "batch_size": 8, "train_freq": 8}
    often = {"intrinsic_reward_kwargs": {"update_every": 8}}
    soft = {**replaying, **often, "explorer_kwargs": {"policy_kwargs": {"net_arch": [4]}, "batch_size": 8}}
    convolutions = {"features_extractor_class": ConvExtractor, "features_extractor_kwargs": {"channels": [2]}}
    memory = {"net_arch": [4], "lstm_hidden_size": 2}
    patches = {"features_extractor_class": PatchExtractor, "features_extractor_kwargs": {"features_dim": 2}}
    settings = {
        "dea2c": {**small, **often, "explorer_kwargs": small, "learning_rate": LinearSchedule(1e-2, 1e-3, 1.0)},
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
            "intrinsic_reward_kwargs": {**SMALL, "prior": "mixture", "features_extractor_class": PooledExtractor},
        },
        "ppo": minibatches,
        "desac": soft,
        "desac_her": {**soft, "replay_buffer_class": HerReplayBuffer},
        "masked": {**minibatches, **often, "explorer_kwargs": minibatches, "use_masking": True},
        "watched_sac": replaying,
        "recurrent": {**minibatches, **often, "policy_kwargs": memory, "explorer_kwargs": minibatches},
        "cloned": {**minibatches, **often, "explorer_kwargs": minibatches},
        "desac_goals": soft,
        "replayed_sac": replaying,
        "pictures": {**minibatches, **often, "policy_kwargs": patches, "explorer_kwargs": minibatches},
    }[name]
    policies = {"dual_value_ppo": "CnnPolicy", "pictures": "CnnPolicy", "desac_her": "MultiInputPolicy"}
    policies |= {"recurrent": "MlpLstmPolicy", "desac_goals": "MultiInputPolicy"}
    model = MODELS[name](policies.get(name, "MlpPolicy"), env_for(name), seed=0, device="cpu", **settings)
    if demonstrator := {"cloned": lambda env, observation: RIGHT, "desac_goals": scripted}.get(name):
        env = env_for(name).envs[0]
        env.reset(seed=0)
        model.add_demonstrations([record_episode(env, demonstrator) for _ in range(2)])
    return model.learn(STEPS, callback_for(name))


def numbers(value):
    """The count and the total size of all the numbers in some state, however it is nested or named."""
    if isinstance(value, dict):
        value = [item for key, item in value.items() if key not in ("rng", "format_version")]
    if isinstance(value, list | tuple):
        return [sum(column) for column in zip([0, 0], *map(numbers, value), strict=True)]
    if value is None or isinstance(value, str | bytes):
        return [0, 0]
    if isinstance(value, int) and value >= 2**32:  # a state's key, whose size would hide all other numbers
        value %= 1000
    tensor = th.as_tensor(value.copy() if hasattr(value, "copy") else value).double()
    return [tensor.numel(), tensor.abs().nan_to_num(posinf=0).sum().item()]


def facts(model, version, name):
    """What a model knows, of all that files of that format held."""
    found = {"steps": [model.num_timesteps, model._n_updates], "learners": numbers(model.get_parameters())}
    if version > 1 and hasattr(model, "exploration_state"):
        state = model.exploration_state
        found["watched"] = numbers(state if isinstance(state, dict) else state.state_dict())
    if type(model) in (PPO, SAC):
        callback = callback_for(name)[0] if name == "watched_sac" else callback_for(name)
        callback.init_callback(model)
        return {**found, "reward": numbers(callback.reward_module.state_dict())}
    found["memories"] = numbers([memory.state_dict() for memory in model._memories().values()])
    found["scales"] = numbers([learner.state_dict() for learner in model._parts.learners.values()])
    return {**found, "reward": numbers(model.reward_module.state_dict())}


def replay_facts(model):
    if type(model) is SAC:
        return numbers([model.replay_buffer.rewards, model.replay_buffer.intrinsic_reward_kept])
    state = replay_state(model._method.replay)
    if buffer := state.pop("buffer", None):
        state["buffer"] = [buffer.observations, buffer.actions, buffer.rewards, buffer.ep_length]
    return numbers(state)


def write(folder):
    folder.mkdir(parents=True)
    expected = {}
    with contextlib.chdir(folder):
        for name in MODELS:
            model = _train(name)
            model.save(name)
            expected[name] = facts(model, FORMAT_VERSION, name)
            for file in (file for file, owner in REPLAYS.items() if owner == name):
                model.save_replay_buffer(file)
                expected[file] = replay_facts(model)
            if name in ("desac", "watched_sac"):
                expected[f"{name}_verdict"] = diagnose(model).verdict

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
