default:
  n_timesteps: 1000000
  n_envs: 8
  policy: MlpPolicy

atari:
  n_timesteps: 10000000
  n_envs: 16
  policy: CnnPolicy
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper: {terminal_on_life_loss: false}
  frame_stack: 4
  learning_rate: 1.0e-4
  clip_range: 0.1
  intrinsic_reward: rnd
  intrinsic_reward_kwargs: {newest_frame: true}

# A small Treasure Hunt that trains on a CPU. paper/dual_value_ppo-* has the full one.
TreasureHunt-v0:
  n_timesteps: 300000
  n_envs: 16
  env_kwargs: {resolution: 11, distraction: location}
  policy: CnnPolicy
  policy_kwargs:
    features_extractor_class: sb3_derl.PooledExtractor
    net_arch: [64]
    activation_fn: nn.ReLU
  n_steps: 128
  batch_size: 256
  n_epochs: 4
  learning_rate: 3.0e-3
  gamma: 0.9
  gae_lambda: 0.8
  ent_coef: 0.01
  intrinsic_gamma: 0.9
  intrinsic_coef: 0.15
  intrinsic_reward: curiosity_bottleneck
  intrinsic_reward_kwargs:
    features_extractor_class: sb3_derl.PooledExtractor
    embedding_dim: 2
    learning_rate: 3.0e-3
    center_bonus: true
    net_arch: [64]
    normalize_bonus: false
    update_every: 32
