# Every built-in reward beside a screen of noise. The task was fixed on the first three methods alone.
envs: [NoisyTelevision-v0]
methods:
  No bonus: {algo: dual_value_ppo, seeds: &five [0, 1, 2, 3, 4], hyperparams: {intrinsic_reward: null}}
  rnd, with the screen dark:
    {algo: dual_value_ppo, seeds: *five, hyperparams: {intrinsic_reward: rnd, env_kwargs: {noise: false}}}
  rnd: {algo: dual_value_ppo, seeds: *five, hyperparams: {intrinsic_reward: rnd}}
  curiosity_bottleneck, tuned:
    algo: dual_value_ppo
    seeds: *five
    hyperparams: {intrinsic_reward: curiosity_bottleneck, intrinsic_reward_kwargs: {beta: 1, ortho_init: true}}
  rnd, with those initial weights:
    {algo: dual_value_ppo, hyperparams: {intrinsic_reward: rnd, intrinsic_reward_kwargs: {ortho_init: true}}}
  adaptive_count: {algo: dual_value_ppo, seeds: *five, hyperparams: {intrinsic_reward: adaptive_count}}
  Defaults:
    algo: dual_value_ppo
    grid:
      intrinsic_reward:
        - count
        - curiosity_bottleneck
        - disagreement
        - e3b
        - episodic_count
        - hash_count
        - icm
        - ngu
        - noveld
        - pseudo_counts
        - re3
        - ride
hyperparams:
  n_envs: 8
  n_steps: 64
  learning_rate: 1.0e-3
  gamma: 0.99
  ent_coef: 0.01
  monitor_kwargs: {info_keywords: [watching]}
seeds: [0, 1]
n_timesteps: 150000
n_evaluations: 10
n_eval_episodes: 1
