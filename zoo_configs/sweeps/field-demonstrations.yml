# Learning from demonstrations that are good, slow or random. The methods that run "alone" have none.
envs:
  field/FetchPickAndPlace-v0:
    n_timesteps: 60000
    random: 0
    mark: 0.8
    n_evaluations: 6
    stop_at_mark: 6  # the clone alone may be at the mark, so it runs to the end
    eval_env_kwargs: {for_scoring: true}
    hyperparams: {policy: MultiInputPolicy}
  field/Drawn-v0: {drawn: true, seed_argument: task_seed, random: 0, mark: 0.9, eval_env_kwargs: {for_scoring: true}}
  # Each mark is 0.9 of the script's return.
  field/CostlyMaze-v0: {random: -0.5, mark: 0.77}
  field/CostlyPoint-v0: {n_timesteps: 60000, random: -0.5, mark: 0.73}
  field/MountainCar-v0: {random: -200, mark: -130}
  field/Pendulum-v0: {n_timesteps: 30000, random: -1256, mark: -200}
methods:
  DeSAC from 50 scripted:
    algo: desac
    envs: [field/FetchPickAndPlace-v0]
    hyperparams: {n_envs: 1, demonstrations: {policy: sb3_derl_envs.demonstrators.pick_and_place, episodes: 50}}

  # A run's seed is its draw.
  DePPO alone: &ppo {algo: deppo, envs: [field/Drawn-v0], seeds: [312, 325], by_default: false}
  DeDQN alone: &dqn {algo: dedqn, envs: [field/Drawn-v0], seeds: [123, 127], by_default: false}
  DeSAC alone: &sac {algo: desac, envs: [field/Drawn-v0], seeds: [135, 139], by_default: false, n_timesteps: 60000, hyperparams: {n_envs: 1}}
  DePPO from 5 scripted:
    {<<: *ppo, by_default: true, hyperparams: {demonstrations: &five {policy: sb3_derl_envs.demonstrators.scripted, episodes: 5}}}
  DeDQN from 5 scripted: {<<: *dqn, by_default: true, hyperparams: {demonstrations: *five}}
  DeSAC from 5 scripted: {<<: *sac, by_default: true, hyperparams: {n_envs: 1, demonstrations: *five}}

  # At these paces the demonstrator earns about half of the script's return.
  DePPO from 20 dawdling: &dawdling
    algo: deppo
    stop_at_mark: 20  # the greedy policy wavers until the rate falls, so it runs to the end
    envs: [field/CostlyMaze-v0]
    hyperparams: {demonstrations: {policy: sb3_derl_envs.demonstrators.dawdling, episodes: 20, arguments: {pace: 0.35}}}
  DeDQN from 20 dawdling: {<<: *dawdling, algo: dedqn, stop_at_mark: 2}
  DeSAC from 20 dawdling:
    algo: desac
    envs: [field/CostlyPoint-v0]
    hyperparams: {n_envs: 1, demonstrations: {policy: sb3_derl_envs.demonstrators.dawdling, episodes: 20, arguments: {pace: 0.41}}}

  DePPO from none: &car {algo: deppo, envs: [field/MountainCar-v0]}
  DeDQN from none: {<<: *car, algo: dedqn}
  DeSAC from none: &pendulum {algo: desac, envs: [field/Pendulum-v0], hyperparams: {n_envs: 1}}
  DePPO from 20 random: {<<: *car, hyperparams: {demonstrations: &random {policy: sb3_derl_envs.demonstrators.random, episodes: 20}}}
  DeDQN from 20 random: {<<: *car, algo: dedqn, hyperparams: {demonstrations: *random}}
  DeSAC from 20 random: {<<: *pendulum, hyperparams: {n_envs: 1, demonstrations: *random}}
conf: false
hyperparams: {n_envs: 4}
seeds: [100, 101, 102]
n_timesteps: 200000
n_evaluations: 20
n_eval_episodes: 20
stop_at_mark: 2
n_final_episodes: 100
deterministic: true
