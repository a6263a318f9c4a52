# DeA2C with count, as in Schaefer et al. (2021). Every task runs for 100,000 episodes.

DeepSea-10-v0: &deep_sea
  n_timesteps: 1000000
  n_envs: 4
  policy: MlpPolicy
  gamma: 0.99
  learning_rate: 1.0e-3
  n_steps: 5
  gae_lambda: 1.0
  ent_coef: 1.0e-6
  vf_coef: 0.5
  max_grad_norm: 0.5
  normalize_advantage: false
  use_rms_prop: false
  policy_kwargs: "dict(net_arch=[64, 64], activation_fn=nn.ReLU, optimizer_kwargs=dict(eps=1e-3))"
  correction: importance
  explorer_class: a2c
  explorer_kwargs:
    learning_rate: 1.0e-3
    n_steps: 5
    gae_lambda: 1.0
    ent_coef: 1.0e-4
    vf_coef: 0.5
    max_grad_norm: 0.5
    normalize_advantage: false
    use_rms_prop: false
    policy_kwargs: "dict(net_arch=[64, 64], activation_fn=nn.ReLU, optimizer_kwargs=dict(eps=1e-3))"
  intrinsic_reward: count
  intrinsic_coef: 1.0
  intrinsic_reward_kwargs:
    increment: 1.0
  exploiter_share: 0
  exploiter_divergence_coef: 0
  frontier_share: 0
  repeat_prob: 0
  imitation_coef: 0
  scale_inputs: false
  normalize_values: false

DeepSea-14-v0: {<<: *deep_sea, n_timesteps: 1400000}
DeepSea-20-v0: {<<: *deep_sea, n_timesteps: 2000000}
DeepSea-24-v0: {<<: *deep_sea, n_timesteps: 2400000}
DeepSea-30-v0: {<<: *deep_sea, n_timesteps: 3000000}

Hallway-10-0-v0: &hallway
  n_timesteps: 2000000
  n_envs: 4
  policy: MlpPolicy
  gamma: 0.99
  learning_rate: 3.0e-4
  n_steps: 5
  gae_lambda: 1.0
  ent_coef: 1.0e-5
  vf_coef: 0.5
  max_grad_norm: 0.5
  normalize_advantage: false
  use_rms_prop: false
  policy_kwargs: "dict(net_arch=[64, 64], activation_fn=nn.Tanh, optimizer_kwargs=dict(eps=1e-3))"
  correction: truncated
  explorer_class: a2c
  explorer_kwargs:
    learning_rate: 3.0e-4
    n_steps: 5
    gae_lambda: 1.0
    ent_coef: 1.0e-4
    vf_coef: 0.5
    max_grad_norm: 0.5
    normalize_advantage: false
    use_rms_prop: false
    policy_kwargs: "dict(net_arch=[64, 64], activation_fn=nn.Tanh, optimizer_kwargs=dict(eps=1e-3))"
  intrinsic_reward: count
  intrinsic_coef: 1.0
  intrinsic_reward_kwargs:
    increment: 1.0
  exploiter_share: 0
  exploiter_divergence_coef: 0
  frontier_share: 0
  repeat_prob: 0
  imitation_coef: 0
  scale_inputs: false
  normalize_values: false

Hallway-10-10-v0: {<<: *hallway, n_timesteps: 2000000}
Hallway-20-0-v0: {<<: *hallway, n_timesteps: 4000000}
Hallway-20-20-v0: {<<: *hallway, n_timesteps: 4000000}
Hallway-30-0-v0: {<<: *hallway, n_timesteps: 6000000}
Hallway-30-30-v0: {<<: *hallway, n_timesteps: 6000000}
