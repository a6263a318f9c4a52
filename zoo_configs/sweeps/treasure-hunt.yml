# Treasure Hunt at a size for a CPU, without distraction and under both onset conditions of Kim et al. (2019).
# The task and the settings were fixed without distraction, on seed 100.
envs: [TreasureHunt-v0]
methods:
  No bonus:
    algo: dual_value_ppo
    hyperparams: &agent
      n_envs: 16
      env_wrapper:
        - gymnasium.wrappers.ClipReward: {min_reward: -1, max_reward: 1}
      policy_kwargs:
        features_extractor_class: sb3_derl.PooledExtractor
        features_extractor_kwargs: {kernel_size: 3}
        net_arch: [64]
        activation_fn: nn.ReLU
      n_steps: 128
      batch_size: 256
      n_epochs: 4
      learning_rate: 3.0e-3
      gamma: 0.9
      gae_lambda: 0.8
      ent_coef: 0.01
      intrinsic_gamma: 0.99
      extrinsic_coef: 2  # the paper's weights
      intrinsic_coef: 1
      intrinsic_reward: null
  CB:
    algo: dual_value_ppo
    hyperparams:
      <<: *agent
      intrinsic_reward: curiosity_bottleneck
      intrinsic_reward_kwargs:
        <<: &network
          features_extractor_kwargs: {channels: [8, 16]}
          ortho_init: true
          update_every: 128
          normalize_bonus: false
        warmup_steps: 2048
  CB without KL:
    algo: dual_value_ppo
    hyperparams:
      <<: *agent
      intrinsic_reward: curiosity_bottleneck
      intrinsic_reward_kwargs: {<<: *network, warmup_steps: 2048, use_kl: false, gamma: 0.9}
  RND:
    algo: dual_value_ppo
    hyperparams:
      <<: *agent
      intrinsic_reward: rnd
      intrinsic_reward_kwargs: {<<: *network, net_arch: [64], embedding_dim: 64}
  SimHash:
    algo: dual_value_ppo
    hyperparams: {<<: *agent, intrinsic_reward: hash_count, intrinsic_reward_kwargs: {n_bits: 64}}
  Default: {algo: deppo, hyperparams: {n_envs: 4}}
conf: false
hyperparams:
  policy: CnnPolicy
  env_kwargs: {resolution: 11, sight: 2}
  monitor_kwargs: {info_keywords: [distracted_share]}
grid: {env_kwargs.distraction: [null, movement, location]}
seeds: [1000, 1001, 1002]
n_timesteps: 200000
n_evaluations: 2
n_eval_episodes: 1  # read the final return: its episodes run side by side, and so cost less
n_final_episodes: 30
deterministic: false  # a greedy policy that cannot see the item walks in a loop
