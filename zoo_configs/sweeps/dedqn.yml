# DeDQN's defaults, on a dense task and on a sparse one.
envs:
  field/CartPole-v0: {n_timesteps: 200000, random: 22.7, mark: 475}
  DeepSea-20-v0: {n_timesteps: 100000, random: -0.005, mark: 0.9}
methods:
  DeDQN: {algo: dedqn}
seeds: [3, 4, 5]
n_evaluations: 10
n_eval_episodes: 1
n_final_episodes: 100
