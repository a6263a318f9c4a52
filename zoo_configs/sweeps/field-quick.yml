# Short tasks of every kind, to run before a change to learning. It takes under 15 minutes on two cores.
envs:
  field/CartPole-v0: {n_timesteps: 60000, random: 22.7, mark: 475}
  field/CliffWalking-v0: {n_timesteps: 50000, random: -2075, mark: -17}
  field/MountainCar-v0: {n_timesteps: 150000, random: -200, mark: -130}
  field/NoisyDeepSea-v0: {n_timesteps: 80000, random: -0.005, mark: 0.9}
  field/MazeSensor-v0: &maze
    {n_timesteps: 100000, random: 0, mark: 0.9, seed_argument: layout_seed, eval_env_kwargs: {for_scoring: true}}
  field/MazeRandomActionsCoin-v0: *maze
  field/MazePicture-v0: {<<: *maze, hyperparams: {policy: CnnPolicy}}
  field/MemoryLength-v0: {n_timesteps: 40000, random: 0, mark: 0.9, hyperparams: {policy: MlpLstmPolicy}}
  field/Pendulum-v0: {n_timesteps: 10000, random: -1256, mark: -200}
  field/MountainCarContinuous-v0: {n_timesteps: 15000, random: -33.2, mark: 90}
methods:
  DePPO:
    algo: deppo
    envs:
      - field/CartPole-v0
      - field/CliffWalking-v0
      - field/MountainCar-v0
      - field/NoisyDeepSea-v0
      - field/MazeSensor-v0
      - field/MazeRandomActionsCoin-v0
      - field/MazePicture-v0
      - field/MemoryLength-v0
  DeA2C: {algo: dea2c, envs: [field/CliffWalking-v0, field/NoisyDeepSea-v0, field/MazeRandomActionsCoin-v0]}
  DeDQN: {algo: dedqn, envs: [field/CartPole-v0, field/NoisyDeepSea-v0, field/MazeRandomActionsCoin-v0]}
  DeSAC: {algo: desac, envs: [field/Pendulum-v0, field/MountainCarContinuous-v0], hyperparams: {n_envs: 1}}
conf: false
hyperparams: {n_envs: 4}
seeds: [100]
n_evaluations: 5
n_eval_episodes: 5
n_final_episodes: 30
deterministic: true
