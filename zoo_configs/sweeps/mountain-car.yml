# Stock PPO with and without a count bonus, and otherwise the same settings.
methods:
  PPO with a bonus: &discrete {algo: ppo, envs: [MountainCar-v0], seeds: [0, 1, 2, 3, 4]}
  PPO alone: {<<: *discrete, hyperparams: {intrinsic_reward: null}}
  # Seeds 0 to 4 went into choosing this task's coefficient.
  PPO with a bonus, continuous: &continuous {algo: ppo, envs: [MountainCarContinuous-v0], seeds: [5, 6, 7, 8, 9]}
  PPO alone, continuous: {<<: *continuous, hyperparams: {intrinsic_reward: null}}
n_evaluations: 1
n_eval_episodes: 5
