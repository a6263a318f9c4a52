# DePPO's defaults, with one part taken out at a time, on field-quick's tasks that need neither pictures nor memory.
envs:
  field/CartPole-v0: {n_timesteps: 60000, random: 22.7, mark: 475}
  field/CliffWalking-v0: {n_timesteps: 50000, random: -2075, mark: -17}
  field/MountainCar-v0: {n_timesteps: 100000, random: -200, mark: -130}
  field/NoisyDeepSea-v0: {n_timesteps: 40000, random: -0.005, mark: 0.9}
  field/MazeSensor-v0: &maze
    {n_timesteps: 60000, random: 0, mark: 0.9, seed_argument: layout_seed, eval_env_kwargs: {for_scoring: true}}
  field/MazeRandomActionsCoin-v0: *maze
methods:
  Defaults: {algo: deppo}
  No bonus: {algo: deppo, hyperparams: {intrinsic_reward: null}}
  No frontier: {algo: deppo, hyperparams: {frontier_share: 0}}
  No extended actions: {algo: deppo, hyperparams: {repeat_prob: 0}}
  No self-imitation: {algo: deppo, hyperparams: {imitation_coef: 0}}
  No scheduler: {algo: deppo, hyperparams: {exploiter_share: 0.5}}
  All steps: {algo: deppo, hyperparams: {correction: selective}}
  No normalisation: {algo: deppo, hyperparams: {scale_inputs: false, normalize_values: false}}
conf: false
hyperparams: {n_envs: 4}
seeds: [100]
n_evaluations: 2
n_eval_episodes: 2
n_final_episodes: 30
deterministic: true
