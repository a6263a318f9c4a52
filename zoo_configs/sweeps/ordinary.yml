# DeA2C's defaults on tasks that were not made to be hard to explore.
methods:
  DeA2C: {algo: dea2c, envs: [MountainCar-v0, FrozenLake8x8-v1], n_timesteps: 500000}
  DeA2C, shorter: {algo: dea2c, envs: [CartPole-v1, Acrobot-v1, MountainCarContinuous-v0], n_timesteps: 300000}
seeds: [0, 1, 2]
n_evaluations: 1
n_eval_episodes: 100
