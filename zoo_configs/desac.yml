# DeSAC needs no tuning for a task, so this sets only how to run it.
default:
  n_timesteps: 100000
  n_envs: 1
  policy: MlpPolicy
