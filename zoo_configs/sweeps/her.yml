# DeSAC with hindsight relabelling, on SB3's BitFlippingEnv(12, continuous=True).
envs: [BitFlipping-v0]
methods:
  DeSAC with HER:
    algo: desac
    hyperparams: {policy: MultiInputPolicy, replay_buffer_class: HerReplayBuffer}
seeds: [0, 1, 2]
n_timesteps: 30000
n_evaluations: 6
n_eval_episodes: 100  # TensorBoard has eval/success_rate
