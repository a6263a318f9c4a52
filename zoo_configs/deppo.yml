# DePPO needs no tuning for a task, so this sets only how to run it.
default: &default
  n_timesteps: 500000
  n_envs: 4
  policy: MlpPolicy

atari:
  <<: *default
  n_timesteps: 10000000
  n_envs: 16
  policy: CnnPolicy
  env_wrapper: stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4

MiniGrid-DoorKey-8x8-v0: &minigrid
  <<: *default
  env_wrapper: sb3_derl_envs.MiniGridOneHot

MiniGrid-MultiRoom-N4-S5-v0: *minigrid
