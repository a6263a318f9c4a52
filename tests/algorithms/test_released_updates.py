"""Models saved by version 1.0 go on to the weights that 1.0 itself reached from them.

The files in released/ were written by running this module with version 1.0.
"""

from pathlib import Path

import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_derl import DeA2C, DeDQN, DePPO, DualValuePPO
from tests.helpers import ACTION_SPACES, PLAIN, Noise, vec, weights

FOLDER = Path(__file__).with_name("released")
NET = {"policy_kwargs": {"net_arch": [6]}}
SMALL = {**NET, "n_steps": 8, "learning_rate": 0.003}
BOTH = {**SMALL, "explorer_kwargs": SMALL}
ICM = {"intrinsic_reward": "icm", "intrinsic_reward_kwargs": {"net_arch": [4], "embedding_dim": 2, "update_every": 4}}
PULLS = {"explorer_divergence_coef": 0.3, "exploiter_divergence_coef": 0.2}


def hallway():
    return make_vec_env("Hallway-v0", 2, env_kwargs={"left": 3, "right": 2})


def noise(actions):
    return lambda: vec(Noise, action_space=ACTION_SPACES[actions])


CASES = {
    "dea2c": (DeA2C, hallway, BOTH),
    "dea2c_box": (DeA2C, noise("box2x3"), {**BOTH, **ICM, **PULLS, "correction": "truncated"}),
    "dea2c_paper": (DeA2C, noise("discrete"), {**BOTH, **PLAIN, **ICM, "correction": "importance"}),
    "deppo": (DePPO, hallway, {**BOTH, "batch_size": 6, "explorer_class": "ppo", "clip_range_vf": 0.05}),
    "deppo_multi": (DePPO, noise("multi_discrete"), {**BOTH, **PULLS, "correction": None, "divergence": "mmd"}),
    "dedqn": (DeDQN, hallway, {**BOTH, **PULLS, "n_steps": 3, "batch_size": 8, "train_freq": 4}),
    "dedqn_normalized": (
        DeDQN,
        lambda: VecNormalize(noise("discrete")()),
        {**BOTH, "n_steps": 2, "batch_size": 8, "prioritized_replay": True, "huber_loss": False},
    ),
    "dual_value_ppo": (DualValuePPO, noise("box1"), {**SMALL, **ICM, "batch_size": 8}),
}


def continued(name):
    cls, env, _ = CASES[name]
    model = cls.load(FOLDER / name, env(), device="cpu")
    learners = [model.explorer, model.exploiter] if hasattr(model, "explorer") else [model]
    before = np.concatenate([weights(learner.policy) for learner in learners])
    model.learn(320)
    return before, np.concatenate([weights(learner.policy) for learner in learners])


@pytest.mark.parametrize("name", CASES)
def test_the_same_weights_to_rounding(name):
    before, after = continued(name)
    assert np.abs(after - before).max() > 0.02
    np.testing.assert_allclose(after, np.load(FOLDER / "weights.npz")[name], atol=2e-5, rtol=0)


if __name__ == "__main__":
    for name, (cls, env, settings) in CASES.items():
        cls("MlpPolicy", env(), seed=0, device="cpu", **settings).save(FOLDER / name)
    np.savez(FOLDER / "weights.npz", **{name: continued(name)[1] for name in CASES})
