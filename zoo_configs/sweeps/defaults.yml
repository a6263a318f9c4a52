# Our defaults on the paper's tasks.
envs:
  - DeepSea-10-v0
  - DeepSea-14-v0
  - DeepSea-20-v0
  - DeepSea-24-v0
  - DeepSea-30-v0
  - Hallway-10-0-v0
  - Hallway-10-10-v0
  - Hallway-20-0-v0
  - Hallway-20-20-v0
  - Hallway-30-0-v0
  - Hallway-30-30-v0
methods:
  DeA2C: {algo: dea2c}
seeds: [100]
n_episodes: 10000
n_evaluations: 20
n_eval_episodes: 1  # the task and the greedy policy are deterministic
