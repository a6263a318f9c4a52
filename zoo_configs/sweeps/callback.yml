# Stock algorithms with their own defaults, alone and with a bare IntrinsicRewardCallback(). Each has three sparse tasks
# and a dense one. The bonus fades toward the end of a run, so no run stops early.
envs:
  field/Maze-v0: {n_timesteps: 100000, random: 0, mark: 0.9, seed_argument: layout_seed}
  field/CliffWalking-v0: {n_timesteps: 50000, random: -2075, mark: -17}
  field/MountainCar-v0: {n_timesteps: 200000, random: -200, mark: -130}
  DeepSea-10-v0: {n_timesteps: 50000, random: -0.005, mark: 0.9}
  field/Drawn-v0: {n_timesteps: 250000, random: 0, mark: 0.9, hyperparams: {env_kwargs: {task_seed: 141}}}  # a lock
  field/CartPole-v0: {n_timesteps: 50000, random: 22.7, mark: 475}
  field/MountainCarContinuous-v0: {n_timesteps: 20000, random: -33.2, mark: 90, n_final_episodes: 10}
  field/UMaze-v0: {n_timesteps: 30000, random: 0.345, mark: 0.9, hyperparams: {policy: MultiInputPolicy}}
  field/FarMaze-v0: {n_timesteps: 40000, random: 0.02, mark: 0.9, hyperparams: {policy: MultiInputPolicy}}
  field/Pendulum-v0: {n_timesteps: 24000, random: -1256, mark: -200}
methods:
  PPO: &ppo
    algo: ppo
    envs: [field/Maze-v0, field/CliffWalking-v0, field/MountainCar-v0, field/CartPole-v0]
    hyperparams: {n_envs: 1}  # its rollout has 2,048 steps of each
  A2C: &a2c {algo: a2c, envs: [field/Maze-v0, field/CliffWalking-v0, DeepSea-10-v0, field/CartPole-v0]}
  DQN: &dqn
    algo: dqn
    envs: [field/Maze-v0, field/Drawn-v0, DeepSea-10-v0, field/CartPole-v0]
    n_timesteps: 250000  # a value travels back one step each time its target network moves, which is once in 10,000
  SAC: &sac {algo: sac, envs: [field/MountainCarContinuous-v0, field/UMaze-v0, field/FarMaze-v0, field/Pendulum-v0]}
  PPO with a bonus: {<<: *ppo, hyperparams: {n_envs: 1, intrinsic_reward: auto}}
  A2C with a bonus: {<<: *a2c, hyperparams: &bonus {intrinsic_reward: auto}}
  DQN with a bonus: {<<: *dqn, hyperparams: *bonus}
  SAC with a bonus: {<<: *sac, hyperparams: *bonus}
conf: false
hyperparams: {n_envs: 4}
seeds: [100]
n_evaluations: 5
n_eval_episodes: 1
n_final_episodes: 30
deterministic: true
