# Dense tasks that played no part in choosing the defaults. Do not tune on them.
envs:
  field/InvertedDoublePendulum-v0: {random: 49.7, mark: 9100}
  field/Hopper-v0: {random: 18, mark: 1500}
  field/SpaceInvaders-v0: {random: 4.2, mark: 30}
methods:
  DePPO: {algo: deppo}
  # Our learning rate falls at the end, so half a budget is a run of its own. PPO's is its first evaluation.
  DePPO for half the steps: {algo: deppo, n_timesteps: 50000}
  PPO: {algo: ppo}
conf: false
hyperparams: {n_envs: 4}
seeds: [100, 101, 102]
n_timesteps: 100000
n_evaluations: 2
n_eval_episodes: 10
n_final_episodes: 30
deterministic: true
