"""Learning from pictures, in each form that they come in."""

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_derl import DePPO
from sb3_derl.data import rollout
from tests.helpers import Noise, vec

FIRST, LAST = (spaces.Box(0, 255, shape, np.uint8) for shape in [(3, 36, 40), (36, 40, 3)])
MIXED = spaces.Dict(image=LAST, vector=spaces.Box(-1, 1, (2,)))


def trained(policy, space, n_stack=1):
    env = vec(Noise, 3, observation_space=space)
    env = VecFrameStack(env, n_stack) if n_stack > 1 else env
    settings = {"n_steps": 8, "batch_size": 8, "n_epochs": 1}
    return DePPO(policy, env, **settings, explorer_kwargs=settings, seed=0, device="cpu").learn(96)


@pytest.mark.parametrize(("policy", "space"), [("CnnPolicy", FIRST), ("CnnPolicy", LAST), ("MultiInputPolicy", MIXED)])
def test_stock_ppo_acts_as_the_exploiter_does_on_stacked_frames(policy, space, tmp_path):
    model = trained(policy, space, n_stack=4)
    model.save_exploiter(tmp_path / "stock")
    stock = PPO.load(tmp_path / "stock")
    observations = model.get_env().reset()
    for _ in range(5):
        actions, _ = model.predict(observations, deterministic=True)
        assert np.array_equal(stock.predict(observations, deterministic=True)[0], actions)
        observations = model.get_env().step(actions)[0]


@pytest.mark.parametrize(
    ("policy", "space"), [("CnnPolicy", LAST), ("CnnLstmPolicy", FIRST), ("MultiInputLstmPolicy", MIXED)]
)
def test_a_rollout_in_parts_gives_the_targets_of_the_whole(policy, space, monkeypatch):
    model = trained(policy, space)
    whole = model._main.estimate(model._method.latest)
    monkeypatch.setattr(rollout, "_PART_BYTES", 2**14)
    assert model._method.latest.n_parts > 3
    in_parts = model._main.estimate(model._method.latest)
    for own, expected in zip([*in_parts[0], *in_parts[1:]], [*whole[0], *whole[1:]], strict=True):
        assert np.ptp(whole[2]) > 1e-4
        np.testing.assert_allclose(own, expected, rtol=1e-4, atol=1e-6)
