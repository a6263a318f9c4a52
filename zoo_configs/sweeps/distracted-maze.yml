# The maze as a picture, with the distractions of Kim et al. (2019). Only the bonus differs between the methods.
envs:
  field/MazeRandomBoxes-v0: &maze {n_timesteps: 200000, random: 0, mark: 0.9, seed_argument: layout_seed}
  field/MazePixelNoise-v0: *maze
  field/MazeNoisyBackground-v0: *maze
methods:
  Default: {algo: deppo}
  Curiosity-Bottleneck: {algo: deppo, hyperparams: {intrinsic_reward: curiosity_bottleneck}}
  RND: {algo: deppo, hyperparams: {intrinsic_reward: rnd}}
conf: false
hyperparams: {n_envs: 4, policy: CnnPolicy}
seeds: [100, 101, 102]
n_evaluations: 40
n_eval_episodes: 10
stop_at_mark: 3
deterministic: true
