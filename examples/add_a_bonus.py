"""An ordinary SB3 script, with its own environment, VecNormalize and EvalCallback. One line adds the bonus."""

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_derl import IntrinsicRewardCallback


class Ladder(gym.Env):
    """One action climbs a rung, and the other two fall to the ground. Only the top pays."""

    rungs = 10
    observation_space = gym.spaces.Box(0, rungs, (1,), np.float32)
    action_space = gym.spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.rung = self.steps = 0
        return np.float32([0]), {}

    def step(self, action):
        self.rung = self.rung + 1 if action == 2 else 0
        self.steps += 1
        at_top = self.rung == self.rungs
        return np.float32([self.rung]), float(at_top), at_top, self.steps == 20, {}


env = VecNormalize(make_vec_env(Ladder, n_envs=8), norm_reward=False)
eval_env = VecNormalize(make_vec_env(Ladder), training=False, norm_reward=False)
evaluation = EvalCallback(eval_env, eval_freq=256, n_eval_episodes=1)

bonus = IntrinsicRewardCallback("count", intrinsic_coef=0.1)  # the new line

PPO("MlpPolicy", env, n_steps=64, seed=0, device="cpu").learn(8_192, callback=[bonus, evaluation])
print(f"Final return: {evaluation.last_mean_reward:.2f}")
