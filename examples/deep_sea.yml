DeepSea-14-v0:
  n_timesteps: 1e7  # more than it needs: Ctrl-C when the evaluations are good
  n_envs: 4
  policy: MlpPolicy
  learning_rate: 1e-3
  explorer_kwargs:
    ent_coef: 0.2
