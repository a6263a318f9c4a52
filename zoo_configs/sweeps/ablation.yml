# DePPO's defaults, with one ingredient taken out at a time, on short tasks from field-quick and field-variants.
envs:
  field/MountainCarCoin-v0: {n_timesteps: 100000, random: -200, mark: -130, eval_env_kwargs: {for_scoring: true}}
  field/NoisyDeepSea-v0: {n_timesteps: 40000, random: -0.005, mark: 0.9}
  field/MazeRandomActionsCoin-v0: &maze
    {n_timesteps: 100000, random: 0, mark: 0.9, seed_argument: layout_seed, eval_env_kwargs: {for_scoring: true}}
  field/MazeDoor-v0: *maze
methods:
  Defaults: {algo: deppo}
  No bonus: {algo: deppo, hyperparams: {intrinsic_reward: null}}
  No pure curiosity: {algo: deppo, hyperparams: {extrinsic_coef: 1}}
  No frontier: {algo: deppo, hyperparams: {frontier_share: 0}}
  No extended actions: {algo: deppo, hyperparams: {repeat_prob: 0}}
  No self-imitation: {algo: deppo, hyperparams: {imitation_coef: 0}}
  No scheduler: {algo: deppo, hyperparams: {exploiter_share: 0.5}}
  No optimism: {algo: deppo, hyperparams: {correction: unbiased}}
  No normalisation: {algo: deppo, hyperparams: {scale_inputs: false, normalize_values: false}}
  No cooldown: {algo: deppo, hyperparams: {learning_rate: 0.001}}
conf: false
hyperparams: {n_envs: 4}
seeds: [100, 101, 102]
n_evaluations: 2
n_eval_episodes: 2
n_final_episodes: 30
deterministic: true
