# Two harder MiniGrid tasks, with their preset's bonus and with that of the easier tasks.
envs: [MiniGrid-ObstructedMaze-2Dlh-v0, MiniGrid-LockedRoom-v0]
methods:
  noveld: {algo: ppo, seeds: [0, 1]}
  episodic_count: {algo: ppo, hyperparams: {intrinsic_reward: episodic_count, intrinsic_coef: lin_0.015}}
n_evaluations: 3
n_eval_episodes: 100
