# Our defaults beside the stock algorithms, until three evaluations in a row are at the mark.
envs:
  field/CartPole-v0: {n_timesteps: 200000, random: 22.7, mark: 475, zoo_id: CartPole-v1}
  Acrobot-v1: {n_timesteps: 200000, random: -499, mark: -100}
  field/MountainCar-v0: {n_timesteps: 200000, random: -200, mark: -130, zoo_id: MountainCar-v0}
  field/LunarLander-v0: {n_timesteps: 600000, random: -186, mark: 200, zoo_id: LunarLander-v3}
  field/Pendulum-v0: {n_timesteps: 30000, random: -1256, mark: -200, zoo_id: Pendulum-v1}
  field/MountainCarContinuous-v0: {n_timesteps: 30000, random: -33.2, mark: 90, zoo_id: MountainCarContinuous-v0}
  field/BallInCup-v0: {n_timesteps: 50000, random: 18.1, mark: 850}
methods:
  DePPO:
    algo: deppo
    hyperparams: {n_envs: 4}
    envs: &discrete [field/CartPole-v0, Acrobot-v1, field/MountainCar-v0, field/LunarLander-v0]
  Tuned PPO: {algo: ppo, tuned: true, envs: *discrete}
  Exploiter alone:
    algo: deppo
    by_default: false
    hyperparams: {n_envs: 4, intrinsic_reward: null, exploiter_share: 1, repeat_prob: 0, frontier_share: 0, imitation_coef: 0}
    envs: [field/CartPole-v0, Acrobot-v1, field/LunarLander-v0]
  DeSAC: {algo: desac, envs: &box [field/Pendulum-v0, field/MountainCarContinuous-v0, field/BallInCup-v0]}
  Tuned SAC: {algo: sac, tuned: true, envs: *box}
  SAC: {algo: sac, envs: [field/Pendulum-v0, field/BallInCup-v0]}
conf: false
seeds: [100, 101, 102]
n_evaluations: 50
n_eval_episodes: 10
stop_at_mark: 3
deterministic: true
