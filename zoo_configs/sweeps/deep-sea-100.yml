# DeepSea 100, with the defaults.
envs: [DeepSea-v0]
methods:
  DeA2C: {algo: dea2c, hyperparams: {env_kwargs: {size: 100}}}
seeds: [100]
n_timesteps: 400000  # 4,000 episodes
n_evaluations: 16
n_eval_episodes: 1
