# Curiosity-Bottleneck, without distraction, at the full size of Kim et al. (2019). It needs a GPU.

TreasureHunt-v0: &paper
  n_timesteps: 20480000  # 10,000 updates
  n_envs: 16
  env_kwargs: {distraction: null}
  env_wrapper:
    - gymnasium.wrappers.ClipReward: {min_reward: -1, max_reward: 1}
  frame_stack: 4
  policy: CnnPolicy
  learning_rate: 1.0e-4
  n_steps: 128
  batch_size: 512
  n_epochs: 4
  clip_range: 0.1
  ent_coef: 0.001
  gamma: 0.999
  intrinsic_gamma: 0.99
  extrinsic_coef: 2
  intrinsic_coef: 1
  intrinsic_reward: curiosity_bottleneck
  intrinsic_reward_kwargs: &reward
    beta: 1.0e-3
    learning_rate: 1.0e-4
    warmup_steps: 102400  # 50 rollouts
    ortho_init: true
    update_every: 128
    n_epochs: 4
    batch_size: 512
    newest_frame: true
    normalize_bonus: false

# Any game, such as GravitarNoFrameskip-v4, MontezumaRevengeNoFrameskip-v4 or SolarisNoFrameskip-v4.
atari:
  <<: *paper
  n_timesteps: 327680000  # 40,000 updates
  n_envs: 64
  batch_size: 2048
  intrinsic_reward_kwargs: {<<: *reward, warmup_steps: 409600, batch_size: 2048}
  env_kwargs: {frameskip: 1, max_num_frames_per_episode: 18000}  # ALE/*-v5 would skip frames a second time
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper: {noop_max: 0, terminal_on_life_loss: false}
