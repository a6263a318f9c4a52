# Stock PPO with a bonus, for tasks that it does not solve alone. Other tasks use rl-zoo's own file.

MountainCar-v0: &mountain_car
  n_timesteps: 80000
  n_envs: 16
  policy: MlpPolicy
  n_steps: 64
  batch_size: 256
  n_epochs: 6
  learning_rate: 5.0e-3
  ent_coef: 0.01
  vf_coef: 0.05
  callback:
    - sb3_derl.IntrinsicRewardCallback:
        intrinsic_reward: count
        # Centred, because reaching the goal ends the episode, and with it a bonus that is always positive.
        intrinsic_reward_kwargs: {bins: 16, normalize_bonus: true, center_bonus: true}
        intrinsic_coef: lin_3

MountainCarContinuous-v0:
  <<: *mountain_car
  callback:
    - sb3_derl.IntrinsicRewardCallback:
        intrinsic_reward: count
        intrinsic_reward_kwargs: {bins: 16, normalize_bonus: true, center_bonus: true}
        intrinsic_coef: lin_0.5

MiniGrid-DoorKey-8x8-v0: &minigrid
  n_timesteps: 300000
  n_envs: 16
  env_wrapper: sb3_derl_envs.MiniGridOneHot
  policy: MlpPolicy
  policy_kwargs: "dict(net_arch=[128, 64], activation_fn=nn.ReLU)"
  n_steps: 128
  batch_size: 256
  n_epochs: 4
  learning_rate: lin_0.0015
  ent_coef: 0.01
  callback:
    - sb3_derl.IntrinsicRewardCallback:
        intrinsic_reward: episodic_count
        intrinsic_reward_kwargs: {center_bonus: true}
        intrinsic_coef: lin_0.015

MiniGrid-MultiRoom-N4-S5-v0: *minigrid
MiniGrid-MultiRoom-N6-v0: {<<: *minigrid, n_timesteps: 600000}
MiniGrid-KeyCorridorS3R3-v0: {<<: *minigrid, n_timesteps: 800000}

MiniGrid-ObstructedMaze-2Dlh-v0: &minigrid_hard
  <<: *minigrid
  n_timesteps: 3000000
  callback:
    - sb3_derl.IntrinsicRewardCallback:
        intrinsic_reward: noveld
        intrinsic_reward_kwargs: {center_bonus: true}
        intrinsic_coef: lin_0.007

MiniGrid-LockedRoom-v0: *minigrid_hard
