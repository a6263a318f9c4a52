# Our defaults on the paper's tasks. They were tuned on seeds from 100 up.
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
  DeA2C at other scales:
    algo: dea2c
    envs: [DeepSea-20-v0, Hallway-10-10-v0]
    grid: {intrinsic_coef: [0.01, 100]}
  DePPO: {algo: deppo, envs: [DeepSea-20-v0, Hallway-20-20-v0]}
  DeDQN: {algo: dedqn, envs: [DeepSea-20-v0]}
seeds: [0, 1, 2]
n_episodes: 30000
n_evaluations: 30
n_eval_episodes: 1  # the task and the greedy policy are deterministic
