# Tasks that need both. The maze is seen through a window of 3 x 3 cells.
envs:
  field/MazeWindow-v0: {n_timesteps: 300000, random: 0, mark: 0.9, seed_argument: layout_seed}
  field/KeyCorridor-v0: {n_timesteps: 1000000, random: 0, mark: 0.8, deterministic: false, by_default: false}
methods:
  DePPO with memory: {algo: deppo, hyperparams: {policy: MlpLstmPolicy}}
  DePPO: {algo: deppo, envs: [field/MazeWindow-v0]}
  RecurrentPPO: {algo: ppo_lstm, seeds: [100], envs: [field/MazeWindow-v0], hyperparams: {policy: MlpLstmPolicy}}
conf: false
hyperparams: {n_envs: 4}
seeds: [100, 101, 102]
n_evaluations: 10
n_eval_episodes: 5
n_final_episodes: 100
deterministic: true
