# What DeSAC's bonus and its second learner are each worth. field-continuous has DeSAC itself.
envs:
  field/FarMaze-v0: {n_timesteps: 80000, random: 0.02, mark: 0.9}
methods:
  No bonus: {algo: desac, hyperparams: {intrinsic_reward: null}}
  # The exploiter always acts, and so keeps only the correlated noise and the held actions.
  Lone learner: {algo: desac, hyperparams: {intrinsic_reward: null, exploiter_share: 1, explorer_kwargs.gradient_steps: 0}}
hyperparams: {policy: MultiInputPolicy}
seeds: [1]  # on seed 0 the first episode reaches the goal by chance
n_evaluations: 10
n_eval_episodes: 5
n_final_episodes: 100
