# DePPO's defaults, with one ingredient taken out at a time.
envs:
  field/CliffWalking-v0: {n_timesteps: 50000, random: -2075, mark: -17}
  field/MountainCar-v0: {n_timesteps: 200000, random: -200, mark: -130}
  field/NoisyDeepSea-v0: {n_timesteps: 60000, random: -0.005, mark: 0.9}
  Hallway-10-10-v0: {n_timesteps: 200000}
  field/MultiRoom-v0: {n_timesteps: 500000, random: 0, mark: 0.6, deterministic: false}
methods:
  Defaults: {algo: deppo}
  No frontier: {algo: deppo, hyperparams: {frontier_share: 0}}
  No held actions: {algo: deppo, hyperparams: {repeat_prob: 0}}
  No imitation: {algo: deppo, hyperparams: {imitation_coef: 0}}
  No exploiter episodes: {algo: deppo, hyperparams: {exploiter_share: 0}}
  No pull: {algo: deppo, hyperparams: {exploiter_divergence_coef: 0}}
  V-trace: {algo: deppo, hyperparams: {correction: vtrace}}
  A weight of 1: {algo: deppo, hyperparams: {intrinsic_coef: 1}}
  No scaling: {algo: deppo, hyperparams: {scale_inputs: false, normalize_values: false}}
  No bonus: {algo: deppo, hyperparams: {intrinsic_reward: null}}
seeds: [0]
n_evaluations: 10
n_eval_episodes: 5
n_final_episodes: 30
