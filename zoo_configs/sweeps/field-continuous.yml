# The field benchmark's tasks with Box actions. `random` is from benchmarks/random_returns.py.
envs:
  field/Pendulum-v0: {n_timesteps: 30000, random: -1256, mark: -200, zoo_id: Pendulum-v1}
  field/MountainCarContinuous-v0: {n_timesteps: 30000, random: -33.2, mark: 90, n_final_episodes: 30, zoo_id: MountainCarContinuous-v0}
  field/UMaze-v0: {n_timesteps: 50000, random: 0.345, mark: 0.9, hyperparams: {policy: MultiInputPolicy}}
  field/FarMaze-v0: {n_timesteps: 80000, random: 0.02, mark: 0.9, hyperparams: {policy: MultiInputPolicy}}
  field/SparseSwingup-v0: {n_timesteps: 100000, random: 0.12, mark: 600, n_final_episodes: 30}
  field/BallInCup-v0: {n_timesteps: 50000, random: 18.1, mark: 850, n_final_episodes: 30}
methods:
  DeSAC: {algo: desac, hyperparams: {n_envs: 1}}
  DePPO: {algo: deppo}
  DeA2C: {algo: dea2c}
  PPO with a bonus: {algo: ppo, seeds: [100], hyperparams: {intrinsic_reward: auto}}
  PPO: {algo: ppo, seeds: [0]}
  SAC: {algo: sac, seeds: [0], hyperparams: {n_envs: 1}}
  Tuned PPO: {algo: ppo, tuned: true, seeds: [100]}
  Tuned SAC: {algo: sac, tuned: true, seeds: [100]}
recorded: field-stock  # the stock algorithms, which are not run again
conf: false
hyperparams: {n_envs: 4}
seeds: [100, 101, 102]
n_evaluations: 10
n_eval_episodes: 5
n_final_episodes: 100
deterministic: true
