envs: {DeepSea-10-v0: {random: 0, mark: 0.9}}
methods:
  DeA2C:
    algo: dea2c
    hyperparams: {policy_kwargs: {net_arch: [2]}, explorer_kwargs.policy_kwargs: {net_arch: [2]}}
seeds: [0, 1]
n_episodes: 32
n_evaluations: 2
n_eval_episodes: 1
