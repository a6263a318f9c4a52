"""Each reward against a worked example or a naive calculation."""

import copy
import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from torch.nn import functional as F

from sb3_derl.common.encoding import ActionEncoder
from sb3_derl.rewards import make_reward, tables
from sb3_derl.rewards.curiosity_bottleneck import MixturePrior, kl_from_prior
from tests.helpers import ACTION_SPACES, VECTOR, random_transitions, samples, walk, weights

STATES, ACTIONS = spaces.Discrete(4), spaces.Discrete(2)
WALK = walk([0, 1, 2, 1, 1, 2], dones=[2], actions=[0, 1, 0, 0, 1])
ARRIVALS = np.array([1, 1, 2, 2, 1])  # the second episode starts at 1, and stays there for a step
BEFORE, AFTER = th.eye(4)[[0, 1, 2, 1, 1]], th.eye(4)[[1, 2, 1, 1, 2]]
TAKEN = th.eye(2)[[0, 1, 0, 0, 1]]


def build(name, space=STATES, **kwargs):
    return make_reward(name, space, ACTIONS, 1, **{"seed": 0, "normalize_bonus": False, "device": "cpu", **kwargs})


def check(reward, expected, steps=WALK):
    expected = expected.detach() if isinstance(expected, th.Tensor) else expected
    np.testing.assert_allclose(reward.compute(steps)[:, 0], expected, rtol=1e-4, atol=1e-7)


def test_count():
    check(build("count"), [1, 1, 1, 2**-0.5, 3**-0.5])
    check(build("count", increment=4), [0.5, 0.5, 0.5, 8**-0.5, 12**-0.5])
    check(build("count", count_actions=True), [1, 1, 1, 1, 2**-0.5])


def test_count_on_floats_is_exact_or_on_a_grid():
    space, steps = spaces.Box(-1, 1, (1,)), walk(np.float32([[0], [-0.0], [0.4], [0.6], [1], [0]]))
    check(build("count", space), [1, 2**-0.5, 1, 1, 1], steps)
    check(build("count", space, bins=4), [1, 2**-0.5, 3**-0.5, 1, 2**-0.5], steps)


def test_a_full_count_table_warns_once_and_keeps_the_familiar_states():
    reward = build("count", spaces.Box(0, 1e4, (1,)), max_states=100)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        reward.compute(walk(np.float32([0] * 8 + list(range(1, 2000)))[:, None]))
    assert len(caught) == 1 and "hash_count" in str(caught[0].message)
    assert reward.state_dict()["table"]["keys"].nbytes <= 100 * 16
    check(reward, [1 / 3], walk(np.float32([[0], [0]])))


def test_hash_count_counts_the_signs_of_a_projection():
    space = spaces.Box(-9, 9, (2,))
    reward, states = build("hash_count", space, n_bits=3, normalize_observations=False), samples(space, (41,), 0)
    codes = [tuple(code) for code in states @ reward.state_dict()["hash"]["matrix"].numpy() > 0]
    check(reward, [codes[: t + 1].count(codes[t]) ** -0.5 for t in range(40)], walk(states))


def test_hash_count_keeps_its_visits_when_the_statistics_settle():
    reward, steps = build("hash_count", spaces.Box(0, 200, (1,))), walk(np.float32([[100], [100], [102], [0]]))
    check(reward, [1, 2**-0.5, 3**-0.5], steps)  # far from the origin, all share a code
    reward.update(steps)
    check(reward, [3**-0.5, 4**-0.5, 2**-0.5], steps)


def test_episodic_count():
    check(build("episodic_count"), [1, 1, 0, 0, 1])
    check(build("episodic_count", first_visit_only=False), ARRIVALS**-0.5)


@pytest.mark.parametrize("name", ["episodic_count", "ride", "noveld", "e3b", "adaptive_count"])
def test_an_episodes_end_clears_only_that_environments_memory(name):
    steps = random_transitions(STATES, ACTIONS, (3, 2))
    ended = np.array([[False, False], [True, False], [False, False]])
    states = np.zeros((3, 2), int)
    steps = replace(steps, observations=states, next_observations=states + 1, terminated=ended & False, truncated=ended)
    reward = make_reward(
        name, STATES, ACTIONS, 2, seed=0, normalize_bonus=False, **({"alpha": 0} if name == "noveld" else {})
    )
    bonus = reward.compute(steps)
    assert bonus[2, 0] == pytest.approx(bonus[0, 0]) and bonus[2, 1] <= bonus[1, 1] < bonus[0, 1]
    reward.reset()
    np.testing.assert_allclose(reward.compute(steps), bonus)


def test_rnd_and_noveld():
    for name in ("rnd", "noveld"):
        reward = build(name)
        before, after = (
            ((reward.networks["predictor"](x) - reward.networks["target"](x)) ** 2).sum(1) for x in (BEFORE, AFTER)
        )
        check(reward, after if name == "rnd" else (after - 0.5 * before).relu() * th.tensor(ARRIVALS == 1))


def test_icm_and_ride():
    icm, ride = build("icm"), build("ride")
    embed = icm.networks["embedding"]
    check(icm, 0.5 * ((icm.networks["dynamics"](th.cat([embed(BEFORE), TAKEN], 1)) - embed(AFTER)) ** 2).sum(1))
    embed = ride.networks["embedding"]
    check(ride, ((embed(AFTER) - embed(BEFORE)) ** 2).sum(1) / th.tensor(ARRIVALS).sqrt())


def test_icm_descends_its_weighted_losses():
    reward = build("icm", forward_coef=5, inverse_coef=2)
    networks = copy.deepcopy(reward.networks)
    optimizer = th.optim.Adam(networks.parameters(), 1e-3)
    for _ in range(3):
        before, after = networks["embedding"](BEFORE), networks["embedding"](AFTER)
        forward = 0.5 * ((networks["dynamics"](th.cat([before, TAKEN], 1)) - after.detach()) ** 2).sum(1).mean()
        inverse = F.cross_entropy(networks["inverse"](th.cat([before, after], 1)), TAKEN)
        optimizer.zero_grad()
        (5 * forward + 2 * inverse).backward()
        optimizer.step()
        assert reward.update(WALK) == pytest.approx(
            {"forward_loss": forward.item(), "inverse_loss": inverse.item()}, rel=1e-4
        )
    th.testing.assert_close(weights(reward.networks), weights(networks), atol=2e-5, rtol=0)


@pytest.mark.parametrize("name", ["multi_discrete", "multi_binary", "box2x3"])
def test_action_losses(name):
    encoder = ActionEncoder(ACTION_SPACES[name])
    encoded = encoder(samples(ACTION_SPACES[name], (5,), 0))
    logits, target = th.randn(encoded.shape, requires_grad=True), th.tensor(encoded)
    if name == "multi_discrete":
        loss = sum(F.cross_entropy(logits[:, s], target[:, s], reduction="sum") for s in (slice(2), slice(2, 5)))
    else:
        loss = (F.mse_loss if name == "box2x3" else F.binary_cross_entropy_with_logits)(logits, target, reduction="sum")
    assert encoder.loss(logits, target).item() == pytest.approx(loss.item() / 5, rel=1e-5)


def test_e3b():
    reward = build("e3b")
    f = reward.networks["embedding"](AFTER).detach().double().numpy()
    earlier = [f[:0], f[:1], f[:2], f[3:3], f[3:4]]
    check(reward, [x @ np.linalg.inv(0.1 * np.eye(16) + past.T @ past) @ x for x, past in zip(f, earlier, strict=True)])


def test_re3_and_its_cap():
    space = spaces.Box(-1, 1, (4,))
    reward, seen, new = build("re3", space, k=2, max_states=30), samples(space, (21,), 0), samples(space, (6,), 1)
    check(reward, [1] * 5, walk(new))
    reward.update(walk(seen))
    memory, queries = (
        reward.networks["encoder"](th.tensor((x - seen[1:].mean(0)) / seen[1:].std(0))) for x in (seen[1:], new[1:])
    )
    check(reward, [np.log(1 + sorted(float((y - m).norm()) for m in memory)[1]) for y in queries], walk(new))
    first = reward.state_dict()["memory"]["rows"]
    reward.update(walk(samples(space, (281,), 2)))
    rows = reward.state_dict()["memory"]["rows"]
    assert len(rows) == 30 and (rows[:20] == first).all(axis=1).sum() <= 6  # a tenth of all steps is kept


def test_disagreement_is_the_ensembles_variance_and_fades_on_noise():
    reward = build("disagreement", n_models=3)
    inputs = th.cat([reward.networks["target"](BEFORE), TAKEN], 1)
    guesses = [model(inputs) for model in reward.networks["models"]]
    check(reward, (sum((guess - sum(guesses) / 3) ** 2 for guess in guesses) / 3).mean(1))
    first = reward.compute(WALK).mean()
    rng = np.random.default_rng(0)
    for _ in range(150):
        loss = reward.update(walk(rng.integers(4, size=65), actions=rng.integers(2, size=64)))["forward_loss"]
    assert reward.compute(WALK).mean() < 0.05 * first and 16 * reward.compute(WALK).mean() < 0.1 * loss


def naive_pseudo_counts(reward, k, capacity):
    before, after = (reward.networks["embedding"](x).detach().double().numpy() for x in (BEFORE, AFTER))
    memory, distances, bonuses = [], [], []
    for step in range(5):
        memory = memory or [before[step]]
        nearest = sorted(((after[step] - old) ** 2).sum() for old in memory[-capacity:])[:k]
        distances += nearest
        kernels = [1e-4 / (max(d / np.mean(distances) - 0.008, 0) + 1e-4) for d in nearest]
        bonuses.append(1 / (np.sqrt(sum(kernels)) + 1e-3))
        memory = [] if step == 2 else [*memory, after[step]]
    return np.array(bonuses)


@pytest.mark.parametrize(("k", "capacity"), [(10, 100), (1, 100), (10, 1)])
def test_pseudo_counts(k, capacity):
    reward = build("pseudo_counts", k=k, max_states=capacity)
    check(reward, naive_pseudo_counts(reward, k, capacity))


def test_pseudo_counts_are_0_past_the_most_similarity():
    assert (build("pseudo_counts", max_similarity=0.5).compute(WALK)[:, 0] > 0).tolist() == (ARRIVALS == 1).tolist()


def test_ngu():
    reward = build("ngu", learning_rate=0, max_scale=1.5)
    errors = ((reward.networks["predictor"](AFTER) - reward.networks["target"](AFTER)) ** 2).sum(1).detach().numpy()
    reward.update(WALK)
    scales = np.clip(1 + (errors - errors.mean()) / errors.std(), 1, 1.5)
    assert set(scales) == {1, 1.5}
    check(reward, naive_pseudo_counts(reward, 10, 100) * scales)


def test_adaptive_count_on_exact_states():
    reward = build("adaptive_count")
    check(reward, ARRIVALS == 1)
    reward.reset()
    reward.update(WALK)
    arrived, taken, acted_in = (1 + np.array([[3, 2, 3, 3, 2], [1, 2, 1, 1, 2], [1, 3, 1, 3, 3]])) ** -0.5
    check(reward, arrived * (ARRIVALS == 1) + taken - acted_in)


def test_episodic_memory_has_one_cap_for_all_environments(monkeypatch):
    monkeypatch.setattr(tables, "MAX_EPISODIC_STATES", 200)
    reward, steps = make_reward("episodic_count", VECTOR, ACTIONS, 10), random_transitions(shape=(300, 10))
    assert reward.compute(replace(steps, terminated=steps.dones & False, truncated=steps.dones & False)).all()
    assert 100 <= sum(len(table["keys"]) for table in reward.state_dict()["episodes"]["tables"]) <= 200


def test_sums_products_and_scaling():
    parts = [{"name": "count", "weight": 2}, "episodic_count"]
    check(build("sum", rewards=parts), [3, 3, 2, 2 * 2**-0.5, 2 * 3**-0.5 + 1])
    check(build("product", rewards=parts), [2, 2, 0, 0, 2 * 3**-0.5])
    check(build("episodic_count", center_bonus=True), [0, 0, -2 / 3, -2 / 4, 2 / 5])
    check(build("episodic_count", normalize_bonus=True), [1, 1, 0, 0, (5 / 3) ** 0.5])


def test_the_bottlenecks_kl_is_summed_over_the_code():
    # 0.5 * (1 + 1 - 1) for the first dimension, and 0.5 * (0 + 4 - 1) - log 2 for the second
    assert kl_from_prior(th.tensor([[1.0, 0]]), th.tensor([[1.0, 2]])).item() == pytest.approx(2 - np.log(2))
    reward = build("curiosity_bottleneck")
    mean, spread = reward.networks["encoder"](AFTER).chunk(2, dim=1)
    posterior, prior = th.distributions.Normal(mean, F.softplus(spread)), th.distributions.Normal(0, 1)
    check(reward, th.distributions.kl_divergence(posterior, prior).sum(1))
    with pytest.raises(ValueError, match="returns"):
        reward.update(WALK)


def test_without_kl_the_bonus_is_the_prediction_error():
    reward = build("curiosity_bottleneck", use_kl=False, gamma=0.5)
    before, after = (reward.networks["head"](reward.networks["encoder"](x)[:, :64])[:, 0] for x in (BEFORE, AFTER))
    check(reward, (1 + 0.5 * after * th.tensor([1, 1, 0, 1, 1]) - before) ** 2, replace(WALK, rewards=WALK.rewards + 1))


def test_the_bottleneck_scores_the_newest_frame_or_all():
    space = spaces.Box(0, 255, (4, 36, 36), np.uint8)
    frames = samples(space, (3,), 0)
    frames[2, -1] = frames[1, -1]
    newest, whole = (
        build("curiosity_bottleneck", space, newest_frame=n, warmup_steps=0).compute(walk(frames))[:, 0]
        for n in (True, False)
    )
    assert newest[0] == newest[1] and whole[0] != whole[1]


def test_the_bottleneck_follows_what_predicts_return_and_ignores_noise_unlike_rnd():
    space, rng = spaces.Box(-np.inf, np.inf, (9,)), np.random.default_rng(0)

    def states(signal, noisy):
        return np.float32(np.c_[signal, rng.normal(size=(len(signal), 8)) * noisy[:, None]])

    bonuses = {}
    for name, kwargs in [("curiosity_bottleneck", {"beta": 0.01, "embedding_dim": 4}), ("rnd", {})]:
        reward = build(name, space, **kwargs)
        for _ in range(600):
            steps = walk(states(*rng.random((2, 129)) < 0.1))
            reward.update(steps, steps.next_observations[..., 0])
        cases = [states(np.full(200, signal), np.full(200, noisy)) for signal, noisy in [(0, 0), (1, 0), (0, 1)]]
        bonuses[name] = [reward.compute(walk(case)).mean() for case in cases]
    plain, signal, noise = bonuses["curiosity_bottleneck"]
    assert signal > 3 * plain and abs(noise - plain) < 0.1 * (signal - plain)
    plain, signal, noise = bonuses["rnd"]
    assert noise > 10 * max(plain, signal)


def test_the_mixture_prior_blends_the_kl_from_each_component():
    th.manual_seed(0)
    prior, mean, std = MixturePrior(3), th.randn(5, 3), th.rand(5, 3) + 0.1
    prior.logits.data.normal_()
    code = th.distributions.Normal(mean, std)
    each = th.stack([th.distributions.kl_divergence(code, th.distributions.Normal(m, 1)).sum(1) for m in prior.means])
    th.testing.assert_close(prior(mean, std), -(prior.logits.softmax(0) @ (-each).exp()).log())
