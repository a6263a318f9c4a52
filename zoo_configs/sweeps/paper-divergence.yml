# Divergence constraints on either learner or both (Schaefer et al., 2021, section 7), at full size.
# The coefficients are the published ones for KL.
methods:
  DeA2C count on DeepSea:
    algo: dea2c
    conf: paper/dea2c-count
    envs: [DeepSea-10-v0]
    n_episodes: 40000
    grid: {divergence: [kl, mmd], explorer_divergence_coef: [0, 0.1], exploiter_divergence_coef: [0, 0.1]}
  DeA2C count on Hallway:
    algo: dea2c
    conf: paper/dea2c-count
    envs: [Hallway-20-20-v0]
    n_episodes: 20000
    grid: {divergence: [kl, mmd], explorer_divergence_coef: [0, 0.01], exploiter_divergence_coef: [0, 1e-4]}
seeds: [0, 1, 2]
n_evaluations: 100
