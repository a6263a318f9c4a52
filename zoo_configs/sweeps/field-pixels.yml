# Tasks from pictures. `random` is from benchmarks/random_returns.py. The stretch runs with `--envs Montezuma`.
envs:
  field/MazePicture-v0: &maze {n_timesteps: 200000, random: 0, mark: 0.9, seed_argument: layout_seed, deterministic: true}
  field/MazeNoisyPicture-v0: *maze
  field/MultiRoomPixels-v0: {n_timesteps: 600000, random: 0, mark: 0.6}
  field/MyWayHome-v0: {n_timesteps: 600000, random: 0.075, mark: 0.8, eval_env_kwargs: {for_scoring: true}}
  field/AtariFreeway-v0: {n_timesteps: 400000, random: 0, mark: 25, n_eval_episodes: 1, n_final_episodes: 10, zoo_id: atari}
  field/Montezuma-v0: {n_timesteps: 1000000, random: 0, mark: 100, n_eval_episodes: 1, n_final_episodes: 10, by_default: false}
methods:
  DePPO: {algo: deppo}
  PPO with a bonus: {algo: ppo, seeds: [100], envs: [field/MazePicture-v0], hyperparams: {intrinsic_reward: auto}}
  PPO: {algo: ppo, seeds: [100]}
  Tuned PPO: {algo: ppo, tuned: true, seeds: [100]}
recorded: field-stock
conf: false
hyperparams: {n_envs: 4, policy: CnnPolicy}
seeds: [100, 101, 102]
n_evaluations: 10
n_eval_episodes: 5
n_final_episodes: 100
deterministic: false  # a greedy policy with no memory can walk in a loop
