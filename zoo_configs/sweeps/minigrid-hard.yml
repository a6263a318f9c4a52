# Two harder MiniGrid tasks, with stock PPO's preset and several rewards.
envs: [MiniGrid-ObstructedMaze-2Dlh-v0, MiniGrid-LockedRoom-v0]
methods:
  episodic_count: {algo: ppo}
  noveld: {algo: ppo, hyperparams: {intrinsic_reward: noveld, intrinsic_coef: lin_0.007}}
n_evaluations: 3
n_eval_episodes: 100
