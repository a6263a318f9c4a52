# The field benchmark's tasks with Discrete actions. `random` is from benchmarks/random_returns.py.
envs:
  field/CartPole-v0: {n_timesteps: 200000, random: 22.7, mark: 475, zoo_id: CartPole-v1}
  field/LunarLander-v0: {n_timesteps: 600000, random: -186, mark: 200, zoo_id: LunarLander-v3}
  field/Taxi-v0: {n_timesteps: 500000, random: -776, mark: 5}
  field/CliffWalking-v0: {n_timesteps: 50000, random: -2075, mark: -17}
  field/MountainCar-v0: {n_timesteps: 200000, random: -200, mark: -130, zoo_id: MountainCar-v0}
  field/FrozenLake-v0: {n_timesteps: 500000, random: 0.005, mark: 0.7}
  field/NoisyDeepSea-v0: {n_timesteps: 200000, random: -0.005, mark: 0.9}
  field/Swingup-v0: {n_timesteps: 1000000, random: -36.2, mark: 100, n_final_episodes: 30}
  # A greedy policy with no memory can walk in a loop.
  field/MultiRoom-v0: {n_timesteps: 500000, random: 0, mark: 0.6, deterministic: false, zoo_id: MiniGrid-MultiRoom-N4-S5-v0}
  field/KeyCorridor-v0: {n_timesteps: 1000000, random: 0, mark: 0.8, deterministic: false}
  field/Freeway-v0: {n_timesteps: 1000000, random: 0.42, mark: 45, n_eval_episodes: 1, n_final_episodes: 20}
methods:
  DePPO: {algo: deppo}
  DeA2C: {algo: dea2c}
  DeDQN: {algo: dedqn}
  PPO with a bonus: {algo: ppo, seeds: [100], hyperparams: {intrinsic_reward: auto}}
  PPO: {algo: ppo, seeds: [0]}
  Tuned PPO: {algo: ppo, tuned: true, seeds: [100]}
recorded: field-stock  # the stock algorithms, which are not run again
conf: false
hyperparams: {n_envs: 4}
seeds: [100, 101, 102]
n_evaluations: 10
n_eval_episodes: 5
n_final_episodes: 100
deterministic: true
