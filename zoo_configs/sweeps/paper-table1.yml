# Tables 1, 12 and 13 of Schaefer et al. (2021), at full size.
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
  A2C: {algo: a2c, conf: paper/a2c}
  A2C count: {algo: a2c, conf: paper/a2c-count}
  A2C hash_count: {algo: a2c, conf: paper/a2c-hash_count}
  A2C icm: {algo: a2c, conf: paper/a2c-icm}
  A2C rnd: {algo: a2c, conf: paper/a2c-rnd}
  A2C ride: {algo: a2c, conf: paper/a2c-ride}
  PPO: {algo: ppo, conf: paper/ppo}
  PPO count: {algo: ppo, conf: paper/ppo-count}
  PPO hash_count: {algo: ppo, conf: paper/ppo-hash_count}
  PPO icm: {algo: ppo, conf: paper/ppo-icm}
  PPO rnd: {algo: ppo, conf: paper/ppo-rnd}
  PPO ride: {algo: ppo, conf: paper/ppo-ride}
  DeA2C count: {algo: dea2c, conf: paper/dea2c-count}
  DeA2C icm: {algo: dea2c, conf: paper/dea2c-icm}
  DePPO count: {algo: deppo, conf: paper/deppo-count}
  DePPO icm: {algo: deppo, conf: paper/deppo-icm}
  DeDQN count: {algo: dedqn, conf: paper/dedqn-count}
  DeDQN icm: {algo: dedqn, conf: paper/dedqn-icm}
seeds: [0, 1, 2, 3, 4]
n_episodes: 100000
n_evaluations: 100
