# An explorer with and without the task reward (Schaefer et al., 2021, section 7), at full size.
methods:
  DeA2C count on DeepSea:
    {algo: dea2c, conf: paper/dea2c-count, envs: [DeepSea-10-v0], n_episodes: 40000}
  DeA2C count on Hallway:
    {algo: dea2c, conf: paper/dea2c-count, envs: [Hallway-20-20-v0], n_episodes: 20000}
grid: {extrinsic_coef: [1, 0]}
seeds: [0, 1, 2]
n_evaluations: 100
