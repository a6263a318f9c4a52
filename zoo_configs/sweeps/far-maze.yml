# What DeSAC's bonus and its second learner are each worth. field-continuous and field-variants have DeSAC itself.
envs:
  field/FarMaze-v0: &maze {n_timesteps: 80000, random: 0.02, mark: 0.9}
  # PointMaze's largest maze, with a coin near the start
  field/FarMazeCoin-v0:
    <<: *maze
    hyperparams: {env_kwargs: {task: PointMaze_Large-v3, goal_cell: [7, 10]}}
    eval_env_kwargs: {for_scoring: true}
methods:
  No bonus: {algo: desac, hyperparams: {intrinsic_reward: null}}
  # The exploiter always acts, and so keeps only the correlated noise and the held actions.
  Lone learner: {algo: desac, hyperparams: {intrinsic_reward: null, exploiter_share: 1, explorer_kwargs.gradient_steps: 0}}
hyperparams: {policy: MultiInputPolicy}
seeds: [101]
n_evaluations: 10
n_eval_episodes: 5
n_final_episodes: 100
