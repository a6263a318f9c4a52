"""DeA2C with its defaults on DeepSea 20, where a random agent finds the treasure once in a million episodes."""

import sys

import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_derl import DeA2C

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 400_000
torch.set_num_threads(1)  # small networks gain nothing from more

model = DeA2C("MlpPolicy", make_vec_env("DeepSea-20-v0", n_envs=4), seed=0, device="cpu", tensorboard_log="tb")
model.learn(steps, log_interval=10, progress_bar=True)

env = make_vec_env("DeepSea-20-v0")
print(f"Return reached: {evaluate_policy(model, env)[0]:.2f}")
print(f"Optimum:        {env.get_attr('optimal_return')[0]:.2f}")
print("To see the curves: .venv/bin/tensorboard --logdir tb")
