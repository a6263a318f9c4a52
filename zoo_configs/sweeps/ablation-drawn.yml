# The same parts as in the sweep `ablation`, on the first 15 draws from 300 that are no pictures, with two fifths of their steps.
envs:
  field/Drawn-v0: {drawn: true, seed_argument: task_seed, random: 0, mark: 0.9}
methods:
  Defaults: {algo: deppo}
  No bonus: {algo: deppo, hyperparams: {intrinsic_reward: null}}
  No frontier: {algo: deppo, hyperparams: {frontier_share: 0}}
  No extended actions: {algo: deppo, hyperparams: {repeat_prob: 0}}
  No self-imitation: {algo: deppo, hyperparams: {imitation_coef: 0}}
  No scheduler: {algo: deppo, hyperparams: {exploiter_share: 0.5}}
  All steps: {algo: deppo, hyperparams: {correction: selective}}
  No normalisation: {algo: deppo, hyperparams: {scale_inputs: false, normalize_values: false}}
conf: false
hyperparams: {n_envs: 4}
eval_env_kwargs: {for_scoring: true}
seeds: [300, 301, 303, 305, 306, 307, 308, 309, 310, 311, 312, 313, 314, 315, 317]
n_timesteps: 80000
n_evaluations: 2
n_eval_episodes: 2
n_final_episodes: 50
deterministic: true
