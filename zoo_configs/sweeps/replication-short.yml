# All 18 methods of Schaefer et al. (2021) on the smallest task, for a twentieth of the paper's length.
envs: [DeepSea-10-v0]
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
seeds: [0, 1, 2]
n_episodes: 5000
n_evaluations: 20
n_eval_episodes: 1  # the task and the greedy policy are deterministic
