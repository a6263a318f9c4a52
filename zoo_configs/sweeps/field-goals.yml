# Tasks with a goal in the observation, which DeSAC and DeDQN relabel in hindsight. A return is a share of successes.
envs:
  field/FetchReach-v0: &goals {n_timesteps: 20000, random: 0, mark: 0.9, eval_env_kwargs: {for_scoring: true}}
  field/BitFlipping-v0: {<<: *goals, random: 0, n_timesteps: 40000}
  field/Push-v0: {<<: *goals, random: 0.05, n_timesteps: 80000, stop_at_mark: 20}  # it wavers until the rate falls
  field/UMaze-v0: {n_timesteps: 50000, random: 0.345, mark: 0.9}
  # These run when --envs names them.
  field/FarMaze-v0: {n_timesteps: 80000, random: 0.02, mark: 0.9, by_default: false}
  field/FarPush-v0: {<<: *goals, random: 0, n_timesteps: 100000, stop_at_mark: 20, by_default: false}
methods:
  DeSAC: {algo: desac}
  DeDQN: {algo: dedqn, envs: [field/BitFlipping-v0], hyperparams: {n_envs: 4, env_kwargs: {continuous: false}}}
  # The exploiter always acts, and so keeps only the correlated noise and the held actions.
  Lone learner: {algo: desac, by_default: false, hyperparams: {intrinsic_reward: null, exploiter_share: 1, explorer_kwargs.gradient_steps: 0}}
conf: false
hyperparams: {n_envs: 1, policy: MultiInputPolicy}
seeds: [100, 101, 102]
n_evaluations: 20
n_eval_episodes: 20
stop_at_mark: 2
n_final_episodes: 100
deterministic: true
