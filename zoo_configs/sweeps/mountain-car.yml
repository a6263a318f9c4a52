# Stock PPO with and without a count bonus, and otherwise the same settings.
envs: [MountainCar-v0, MountainCarContinuous-v0]
methods:
  PPO with a bonus: {algo: ppo}
  PPO alone: {algo: ppo, hyperparams: {intrinsic_reward: null}}
seeds: [0, 1, 2, 3, 4]
n_evaluations: 1
n_eval_episodes: 5
