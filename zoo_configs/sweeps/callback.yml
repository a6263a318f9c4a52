# Stock algorithms with their own defaults, alone and with a bare IntrinsicRewardCallback(). Each has three sparse tasks
# and a dense one. The bonus fades toward the end of a run, so no run stops early.
envs:
  field/MountainCar-v0: {n_timesteps: 200000, random: -200, mark: -130}
  DeepSea-14-v0: {n_timesteps: 100000, random: -0.005, mark: 0.9}
  field/Maze-v0: {n_timesteps: 100000, random: 0, mark: 0.9, seed_argument: layout_seed}
  field/CartPole-v0: {n_timesteps: 50000, random: 22.7, mark: 475}
  field/MountainCarContinuous-v0: {n_timesteps: 20000, random: -33.2, mark: 90}
  field/UMaze-v0: {n_timesteps: 20000, random: 0.345, mark: 0.9, hyperparams: {policy: MultiInputPolicy}}
  field/FarMaze-v0: {n_timesteps: 30000, random: 0.02, mark: 0.9, hyperparams: {policy: MultiInputPolicy}}
  field/Pendulum-v0: {n_timesteps: 8000, random: -1256, mark: -200}
methods:
  PPO: &discrete {algo: ppo, envs: [field/MountainCar-v0, DeepSea-14-v0, field/Maze-v0, field/CartPole-v0]}
  A2C: {<<: *discrete, algo: a2c}
  DQN: {<<: *discrete, algo: dqn}
  SAC: &box {algo: sac, envs: [field/MountainCarContinuous-v0, field/UMaze-v0, field/FarMaze-v0, field/Pendulum-v0]}
  PPO with a bonus: {<<: *discrete, hyperparams: &bonus {intrinsic_reward: auto}}
  A2C with a bonus: {<<: *discrete, algo: a2c, hyperparams: *bonus}
  DQN with a bonus: {<<: *discrete, algo: dqn, hyperparams: *bonus}
  SAC with a bonus: {<<: *box, hyperparams: *bonus}
conf: false
hyperparams: {n_envs: 1}
seeds: [100]
n_evaluations: 10
n_eval_episodes: 3
n_final_episodes: 30
deterministic: true
