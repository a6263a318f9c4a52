# DeepSea 50, with the defaults.
envs: [DeepSea-50-v0]
methods:
  DeA2C: {algo: dea2c}
seeds: [0, 1, 2]
n_episodes: 6000
n_evaluations: 12
n_eval_episodes: 1
