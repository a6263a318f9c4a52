# Sensitivity to the decay of the bonus (Schaefer et al., 2021, tables 18 to 25), at full size.
envs: [DeepSea-10-v0, Hallway-10-10-v0]
methods:
  A2C count:
    algo: a2c
    conf: paper/a2c-count
    grid: &increments
      intrinsic_reward_kwargs.increment: [0.01, 0.1, 0.2, 1, 5, 10, 100]
  A2C hash_count: {algo: a2c, conf: paper/a2c-hash_count, grid: *increments}
  PPO count: {algo: ppo, conf: paper/ppo-count, grid: *increments}
  PPO hash_count: {algo: ppo, conf: paper/ppo-hash_count, grid: *increments}
  DeA2C count: {algo: dea2c, conf: paper/dea2c-count, grid: *increments}
  DePPO count: {algo: deppo, conf: paper/deppo-count, grid: *increments}
  DeDQN count: {algo: dedqn, conf: paper/dedqn-count, grid: *increments}
  A2C icm:
    algo: a2c
    conf: paper/a2c-icm
    grid: &rates
      intrinsic_reward_kwargs.learning_rate: [1e-9, 1e-8, 2e-8, 1e-7, 5e-7, 1e-6, 1e-5, 1e-4, 1e-3]
  A2C rnd: {algo: a2c, conf: paper/a2c-rnd, grid: *rates}
  A2C ride: {algo: a2c, conf: paper/a2c-ride, grid: *rates}
  PPO icm: {algo: ppo, conf: paper/ppo-icm, grid: *rates}
  PPO rnd: {algo: ppo, conf: paper/ppo-rnd, grid: *rates}
  PPO ride: {algo: ppo, conf: paper/ppo-ride, grid: *rates}
  DeA2C icm: {algo: dea2c, conf: paper/dea2c-icm, grid: *rates}
  DePPO icm: {algo: deppo, conf: paper/deppo-icm, grid: *rates}
  DeDQN icm: {algo: dedqn, conf: paper/dedqn-icm, grid: *rates}
seeds: [0, 1, 2]
n_episodes: 100000
n_evaluations: 100
