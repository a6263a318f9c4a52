# Thirty drawn tasks: a run's seed is its draw. Tune on 100 to 999, and keep those from 2000 for a release.
envs:
  field/Drawn-v0: {drawn: true, seed_argument: task_seed, random: 0, mark: 0.9}  # a draw gives its own policy and mark
methods:
  DePPO: {algo: deppo}
  # These run when --methods names them.
  DePPO without bystanders: {algo: deppo, by_default: false, hyperparams: {env_kwargs: {bystanders: false}}}
  DeDQN: &dedqn {algo: dedqn, by_default: false, only: {layout: fixed, actions: Discrete}}
  DeSAC: &desac {algo: desac, by_default: false, only: {actions: Box}, n_timesteps: 60000, hyperparams: {n_envs: 1}}
  PPO: {algo: ppo, by_default: false}
  DQN: {<<: *dedqn, algo: dqn}
  SAC: {<<: *desac, algo: sac}
conf: false
hyperparams: {n_envs: 4}
eval_env_kwargs: {for_scoring: true}
seeds: [100, 101, 102, 103, 104, 105, 106, 107, 108, 109, 110, 111, 112, 113, 114,
        115, 116, 117, 118, 119, 120, 121, 122, 123, 124, 125, 126, 127, 128, 129]
n_timesteps: 200000
n_evaluations: 10
n_eval_episodes: 5
n_final_episodes: 100
deterministic: true
