# Tasks that need memory. `random` is from benchmarks/random_returns.py.
envs:
  field/CartPoleNoVelocity-v0: {n_timesteps: 150000, random: 22.7, mark: 475, zoo_id: CartPoleNoVel-v1}
  field/MountainCarContinuousNoVelocity-v0:
    {n_timesteps: 200000, random: -33.2, mark: 90, n_final_episodes: 30, zoo_id: MountainCarContinuousNoVel-v0}
  field/MemoryLength-v0: {n_timesteps: 200000, random: 0, mark: 0.9}
  field/MiniGridMemory-v0: {n_timesteps: 1000000, random: 0.24, mark: 0.8, deterministic: false}
  field/RepeatPrevious-v0: {n_timesteps: 1500000, random: -0.512, mark: 0.8}
methods:
  DePPO: {algo: deppo}
  RecurrentPPO: {algo: ppo_lstm, seeds: [100]}
  Tuned RecurrentPPO: {algo: ppo_lstm, tuned: true, seeds: [100]}
recorded: field-stock
conf: false
hyperparams: {n_envs: 4, policy: MlpLstmPolicy}
seeds: [100, 101, 102]
n_evaluations: 10
n_eval_episodes: 5
n_final_episodes: 100
deterministic: true
