# ICM with the authors' reward networks, on the smallest task, for a fifth of the paper's length.
envs: [DeepSea-10-v0]
methods:
  A2C icm: {algo: a2c, conf: paper/a2c-icm}
  PPO icm: {algo: ppo, conf: paper/ppo-icm}
  DeA2C icm: {algo: dea2c, conf: paper/dea2c-icm}
seeds: [0, 1, 2]
n_episodes: 20000
n_evaluations: 20
n_eval_episodes: 1  # the task and the greedy policy are deterministic
