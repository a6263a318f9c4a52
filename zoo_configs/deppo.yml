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

# Every episode has a new layout, so there is no route to go back along and no best episode worth copying.
MiniGrid-DoorKey-8x8-v0: &minigrid
  n_timesteps: 500000
  n_envs: 16
  env_wrapper: sb3_derl_envs.MiniGridOneHot
  policy: MlpPolicy
  policy_kwargs: {net_arch: [128, 64]}
  n_steps: 128
  batch_size: 256
  n_epochs: 4
  learning_rate: 5.0e-4
  normalize_advantage: true
  explorer_class: ppo
  explorer_kwargs:
    policy_kwargs: {net_arch: [128, 64]}
  intrinsic_reward: episodic_count
  intrinsic_reward_kwargs: {center_bonus: true}
  intrinsic_coef: 0.005
  exploiter_divergence_coef: 0.1
  exploiter_share: 0.1
  frontier_share: 0
  repeat_prob: 0
  imitation_coef: 0

MiniGrid-MultiRoom-N4-S5-v0: {<<: *minigrid, n_timesteps: 300000}
