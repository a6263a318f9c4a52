# The MiniGrid presets, with PPO under the same wrapper and no bonus as the control.
envs: [MiniGrid-DoorKey-8x8-v0, MiniGrid-MultiRoom-N4-S5-v0, MiniGrid-MultiRoom-N6-v0, MiniGrid-KeyCorridorS3R3-v0]
methods:
  PPO with a bonus: {algo: ppo}
  DePPO: {algo: deppo, envs: [MiniGrid-DoorKey-8x8-v0, MiniGrid-MultiRoom-N4-S5-v0]}
  PPO alone: {algo: ppo, hyperparams: {intrinsic_reward: null}, seeds: [0]}
seeds: [0, 1, 2]
n_evaluations: 2
n_eval_episodes: 100
