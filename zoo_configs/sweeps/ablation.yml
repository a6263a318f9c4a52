# DeA2C's defaults, with one ingredient taken out at a time.
envs: [DeepSea-14-v0, DeepSea-24-v0, Hallway-10-0-v0, Hallway-10-10-v0]
methods:
  Defaults: {algo: dea2c}
  No frontier: {algo: dea2c, hyperparams: {frontier_share: 0}}
  No repeats: {algo: dea2c, hyperparams: {repeat_prob: 0}}
  No imitation: {algo: dea2c, hyperparams: {imitation_coef: 0}}
  No exploiter episodes: {algo: dea2c, hyperparams: {exploiter_share: 0}}
  No action counts: {algo: dea2c, hyperparams: {intrinsic_reward_kwargs.count_actions: false}}
seeds: [100, 101]
n_episodes: 10000
n_evaluations: 10
n_eval_episodes: 1
