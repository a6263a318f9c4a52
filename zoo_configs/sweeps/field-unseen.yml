# Two guises of the maze that played no part in choosing the defaults. Do not tune on them.
envs:
  field/MazeWallCost-v0: &maze {n_timesteps: 150000, random: 0, mark: 0.9, seed_argument: layout_seed}
  field/MazeTelevision-v0: *maze
methods:
  DePPO: {algo: deppo}
  DeA2C: {algo: dea2c}
  DeDQN: {algo: dedqn}
conf: false
hyperparams: {n_envs: 4}
eval_env_kwargs: {for_scoring: true}
seeds: [100, 101, 102]
n_evaluations: 10
n_eval_episodes: 5
n_final_episodes: 100
deterministic: true
