# The small Treasure Hunt under both onset conditions.
envs: [TreasureHunt-v0]
methods:
  CB: {algo: dual_value_ppo}
  RND: {algo: dual_value_ppo, hyperparams: {intrinsic_reward: rnd, intrinsic_reward_kwargs.embedding_dim: 16}}
  No bonus: {algo: dual_value_ppo, hyperparams: {intrinsic_reward: null}}
grid: {env_kwargs.distraction: [movement, location]}
seeds: [3, 4, 5]
n_evaluations: 3
n_eval_episodes: 20
deterministic: false  # a greedy policy that cannot see the item walks in a loop
