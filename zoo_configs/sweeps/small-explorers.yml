# paper-divergence and paper-intrinsic-only at a size for a laptop. Hallway has the coefficients published for its 20-20.
envs: [DeepSea-10-v0, Hallway-10-10-v0]
methods:
  Unconstrained: &paper {algo: dea2c, conf: paper/dea2c-count}
  Intrinsic only: {<<: *paper, hyperparams: {extrinsic_coef: 0}}
  Explorer pulled, DeepSea:
    {<<: *paper, envs: [DeepSea-10-v0], hyperparams: {explorer_divergence_coef: 0.1}}
  Exploiter pulled, DeepSea:
    {<<: *paper, envs: [DeepSea-10-v0], hyperparams: {exploiter_divergence_coef: 0.1}}
  Both pulled, DeepSea:
    <<: *paper
    envs: [DeepSea-10-v0]
    hyperparams: {explorer_divergence_coef: 0.1, exploiter_divergence_coef: 0.1}
    grid: {divergence: [kl, mmd]}
  Explorer pulled, Hallway:
    {<<: *paper, envs: [Hallway-10-10-v0], hyperparams: {explorer_divergence_coef: 0.01}}
  Exploiter pulled, Hallway:
    {<<: *paper, envs: [Hallway-10-10-v0], hyperparams: {exploiter_divergence_coef: 1.0e-4}}
  Both pulled, Hallway:
    <<: *paper
    envs: [Hallway-10-10-v0]
    hyperparams: {explorer_divergence_coef: 0.01, exploiter_divergence_coef: 1.0e-4}
    grid: {divergence: [kl, mmd]}
seeds: [0, 1, 2]
n_episodes: 5000
n_evaluations: 20
n_eval_episodes: 1  # the tasks and the greedy policy are deterministic
