# Four methods of Schaefer et al. (2021) on two harder tasks, for a fifth of the paper's length.
envs: [DeepSea-20-v0, Hallway-10-10-v0]
methods:
  A2C: {algo: a2c, conf: paper/a2c}
  A2C count: {algo: a2c, conf: paper/a2c-count}
  DeA2C count: {algo: dea2c, conf: paper/dea2c-count}
  DeDQN count: {algo: dedqn, conf: paper/dedqn-count}
seeds: [0, 1, 2]
n_episodes: 20000
n_evaluations: 20
n_eval_episodes: 1  # the task and the greedy policy are deterministic
