import numpy as np
import pytest
import torch as th
from torch.distributions import Normal

from sb3_derl import DeA2C, DeDQN, DePPO
from sb3_derl.learning.distributions import kl, mmd
from tests.helpers import ACTION_SPACES, PLAIN, Clock, NextTime, Noise, vec, weights

ALGORITHMS = {DeA2C: {"n_steps": 5}, DePPO: {"n_steps": 10}, DeDQN: {"learning_starts": 10, "train_freq": 3}}


@pytest.mark.parametrize("cls", ALGORITHMS)
@pytest.mark.parametrize("options", [{}, PLAIN])
def test_the_bonus_never_reaches_the_exploiter(cls, options):
    def run(coef):
        own = {"explorer_kwargs": {"n_steps": 10}, "exploiter_divergence_coef": 0, **ALGORITHMS[cls], **options}
        model = cls("MlpPolicy", vec(Noise), seed=0, intrinsic_coef=coef, device="cpu", **own)
        model.explorer.policy.mlp_extractor.policy_net.requires_grad_(False)
        model.explorer.policy.action_net.requires_grad_(False)
        model.learn(300)
        return weights(model.policy), weights(model.explorer.policy.value_net)

    (exploiter, critic), (other_exploiter, other_critic) = run(0), run(100)
    assert exploiter.equal(other_exploiter) and not critic.equal(other_critic)


def test_each_learner_gets_its_own_reward_and_bootstraps_from_its_own_value():
    settings = {
        "n_steps": 3,
        "gamma": 0.5,
        "gae_lambda": 1,
        "explorer_kwargs": {"n_steps": 3, "gae_lambda": 1},
        "intrinsic_reward": NextTime,
    }
    model = DeA2C(
        "MlpPolicy",
        Clock(2, 1.0, True),
        intrinsic_coef=10,
        extrinsic_coef=0,
        correction="importance",
        **settings,
        **PLAIN,
    )
    for learner, value in [(model.explorer, 100), (model.exploiter, 8)]:
        learner.policy.value_net.weight.data[:], learner.policy.value_net.bias.data[:] = 0, value
    model.learn(3)
    assert model._method.explorer.latest.returns[:, 0].tolist() == [10 + 35, 20 + 50, 10 + 50]
    assert model._main.latest.returns[:, 0].tolist() == [1 + 2.5, 1 + 4, 1 + 4]
    assert model.ep_info_buffer[0]["r"] == 2


def test_each_learner_has_its_own_cadence_and_behaviour_probabilities_date_from_acting():
    model = DePPO(
        "MlpPolicy",
        vec(Noise),
        n_steps=12,
        n_epochs=1,
        correction=None,
        explorer_class="a2c",
        explorer_kwargs={"n_steps": 5, "learning_rate": 0.1},
        **PLAIN,
    )
    model.explorer.policy.action_net.weight.data[:] = 0
    model.learn(24)
    behaviour = np.exp(model._main.latest.old_log_probs)
    assert behaviour[:10] == pytest.approx(1 / 3) and behaviour[10:] != pytest.approx(1 / 3, abs=1e-3)
    model.learn(96, reset_num_timesteps=False)
    assert (model.explorer._n_updates, model.exploiter._n_updates) == (12, 5)


def test_divergences_match_worked_values():
    p, q = [th.tensor([[0.5, 0.5]]).log()], [th.tensor([[0.25, 0.75]]).log()]
    assert kl(p, q).item() == pytest.approx(0.5 * np.log(2) + 0.5 * np.log(2 / 3))
    assert mmd(p + p, q + p).item() == pytest.approx(0.125)
    th.manual_seed(0)
    first, second = (Normal(th.full((2000, 1), mean), 1.0) for mean in (0.0, 2.0))
    assert kl(first, second)[0].item() == pytest.approx(2)
    assert mmd(first, second).mean().item() == pytest.approx(2 * (1 - np.exp(-4 / 6)) / 3**0.5, abs=0.02)


@pytest.mark.parametrize("divergence", ["kl", "mmd"])
@pytest.mark.parametrize("side", ["explorer", "exploiter"])
@pytest.mark.parametrize(
    ("cls", "actions"),
    [(DeA2C, "discrete"), (DeA2C, "box1"), (DeA2C, "multi_binary"), (DePPO, "multi_discrete"), (DeDQN, "discrete")],
)
def test_a_constraint_pulls_the_policies_together(cls, actions, side, divergence):
    def distance(coef):
        rates = {"explorer": 0.0, "exploiter": 0.0, side: 0.01}
        model = cls(
            "MlpPolicy",
            vec(Clock, action_space=ACTION_SPACES[actions]),
            learning_rate=rates["exploiter"],
            explorer_kwargs={"learning_rate": rates["explorer"], "n_steps": 5, "ent_coef": 0},
            divergence=divergence,
            seed=0,
            explorer_class="a2c",
            **{**ALGORITHMS[cls], **PLAIN, f"{side}_divergence_coef": coef, "scale_inputs": "auto"},
        )
        other = model.exploiter if side == "explorer" else model.explorer
        head = other.q_net.q_net[-1] if hasattr(other, "q_net") else other.policy.action_net
        head.bias.data[0] = 2
        return model.learn(400).logger.name_to_value["decoupling/kl"]

    assert distance(100) < 0.25 * distance(0)
