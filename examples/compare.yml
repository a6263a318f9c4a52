# sb3-derl sweep examples/compare.yml --out runs/compare --jobs 2
# sb3-derl report runs/compare
envs: [DeepSea-10-v0]
methods:
  DeA2C: {algo: dea2c}
  A2C: {algo: a2c, conf: paper/a2c, hyperparams: {n_steps: 20}}
seeds: [0, 1]
n_episodes: 2000
n_evaluations: 10
n_eval_episodes: 1
