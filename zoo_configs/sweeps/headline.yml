# Our defaults beside the paper's method and plain A2C.
envs: [DeepSea-20-v0, Hallway-10-10-v0]
methods:
  DeA2C, our defaults: {algo: dea2c, n_episodes: 30000, n_evaluations: 30}
  DeA2C, as in the paper: {algo: dea2c, conf: paper/dea2c-count}
  A2C: {algo: a2c, conf: paper/a2c}
seeds: [0, 1, 2]
n_episodes: 20000
n_evaluations: 20
n_eval_episodes: 1
