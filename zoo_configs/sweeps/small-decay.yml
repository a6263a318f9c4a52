# paper-decay at a size for a laptop. Our default reward has no increment, so the defaults get the paper's counts.
envs: [DeepSea-10-v0, Hallway-10-10-v0]
methods:
  A2C count: {algo: a2c, conf: paper/a2c-count}
  DeA2C count: {algo: dea2c, conf: paper/dea2c-count}
  Defaults: {algo: dea2c, hyperparams: {intrinsic_reward: count}}
grid: {intrinsic_reward_kwargs.increment: [0.01, 0.1, 1, 10, 100]}
seeds: [0, 1, 2]
n_timesteps: 50000  # 5,000 episodes of DeepSea, and 2,500 of Hallway
n_evaluations: 20
n_eval_episodes: 1  # the tasks and the greedy policy are deterministic
