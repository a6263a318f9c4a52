# Tasks in guises that should not matter. Each is scored by the unchanged task's return, and a maze by its successes.
# Each seed has its own maze. `random` is from benchmarks/random_returns.py.
envs:
  field/Maze-v0: &maze {n_timesteps: 150000, random: 0, mark: 0.9, seed_argument: layout_seed}
  field/MazeRandomActions-v0: *maze
  field/MazeStarts-v0: *maze
  field/MazeSensor-v0: *maze
  field/MazeCoin-v0: *maze
  field/MazeDoor-v0: *maze
  field/MazeNoisyRewards-v0: *maze
  field/MazeRandomActionsCoin-v0: *maze
  field/MountainCarCoin-v0: &car {n_timesteps: 200000, random: -200, mark: -130, zoo_id: MountainCar-v0}
  field/MountainCarLargeRewards-v0: *car
  field/MountainCarLargeInputs-v0: *car
  field/FrozenLakeCoin-v0: &lake {n_timesteps: 500000, random: 0.005, mark: 0.7}
  field/FrozenLakeSmallRewards-v0: *lake
  field/NoisyDeepSeaShiftedRewards-v0: {n_timesteps: 200000, random: -0.005, mark: 0.9}
  field/MultiRoomNoisyRewards-v0:
    {n_timesteps: 500000, random: 0, mark: 0.6, deterministic: false, zoo_id: MiniGrid-MultiRoom-N4-S5-v0}
  field/FarMazeCoin-v0: {n_timesteps: 80000, random: 0.02, mark: 0.9, hyperparams: {policy: MultiInputPolicy}}
  field/MountainCarContinuousSmallRewards-v0: &box_car
    {n_timesteps: 30000, random: -33.2, mark: 90, n_final_episodes: 30, zoo_id: MountainCarContinuous-v0}
  field/MountainCarContinuousNoisyRewards-v0: *box_car
methods:
  DePPO: {algo: deppo}
  DeA2C:
    algo: dea2c
    envs: &mazes
      - field/Maze-v0
      - field/MazeRandomActions-v0
      - field/MazeStarts-v0
      - field/MazeSensor-v0
      - field/MazeCoin-v0
      - field/MazeDoor-v0
      - field/MazeNoisyRewards-v0
      - field/MazeRandomActionsCoin-v0
  DeDQN: {algo: dedqn, envs: *mazes}
  DeSAC:
    algo: desac
    hyperparams: {n_envs: 1}
    envs: &boxes
      - field/FarMazeCoin-v0
      - field/MountainCarContinuousSmallRewards-v0
      - field/MountainCarContinuousNoisyRewards-v0
  PPO with a bonus: {algo: ppo, envs: [field/MazeCoin-v0], hyperparams: {intrinsic_reward: auto}}
  DePPO 1.1: {algo: deppo, release: 1.1.0, seeds: [100]}
  DeA2C 1.1: {algo: dea2c, release: 1.1.0, seeds: [100], envs: *mazes}
  DeDQN 1.1: {algo: dedqn, release: 1.1.0, seeds: [100], envs: *mazes}
  DeSAC 1.1: {algo: desac, release: 1.1.0, seeds: [100], envs: *boxes, hyperparams: {n_envs: 1}}
  Tuned PPO: {algo: ppo, tuned: true, seeds: [100]}
  Tuned SAC: {algo: sac, tuned: true, seeds: [100]}
recorded: field-stock
conf: false
hyperparams: {n_envs: 4}
eval_env_kwargs: {for_scoring: true}
seeds: [100, 101, 102]
n_evaluations: 10
n_eval_episodes: 5
n_final_episodes: 100
deterministic: true
