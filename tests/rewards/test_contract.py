"""What every reward promises."""

import copy
import pickle
import threading
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_derl.common.arrays import flatten, take
from sb3_derl.common.extractors import FlatFloatsExtractor
from sb3_derl.data.transitions import Transitions, take_steps
from sb3_derl.rewards import AdaptiveCount, IntrinsicReward, make_reward, register_reward
from sb3_derl.saving.files import with_tensors, without_tensors
from tests.helpers import (
    ACTION_SPACES,
    OBSERVATION_SPACES,
    REWARDS,
    VECTOR,
    Borrowing,
    NextTime,
    random_transitions,
    weights,
)

ACTIONS = ACTION_SPACES["discrete"]
CHOICES = {
    **{name: (name, {}) for name in REWARDS},
    "curiosity_bottleneck": ("curiosity_bottleneck", {"warmup_steps": 0}),
    "no_kl": ("curiosity_bottleneck", {"warmup_steps": 0, "use_kl": False}),
    "sum": ("sum", {"rewards": ["rnd", {"name": "count", "weight": 2}]}),
    "product": ("product", {"rewards": ["icm", "episodic_count"]}),
}
every_reward = pytest.mark.parametrize("name", CHOICES)


def build(name, observation_space=VECTOR, action_space=ACTIONS, n_envs=2, **kwargs):
    name, settings = CHOICES[name]
    return make_reward(name, observation_space, action_space, n_envs, **{"seed": 0, **settings, **kwargs})


def train(reward, transitions):
    bonus = reward.compute(transitions)
    return bonus, reward.update(transitions, transitions.rewards)


@every_reward
def test_trains_on_every_kind_of_space(name, device):
    pairs = [(space, ACTIONS) for space in OBSERVATION_SPACES.values()] + [(VECTOR, a) for a in ACTION_SPACES.values()]
    for pair in pairs:
        reward = build(name, *pair, device=device)
        before = weights(reward.networks) if hasattr(reward, "optimizer") else None
        for seed in range(2):
            bonus, losses = train(reward, random_transitions(*pair, seed=seed))
            assert bonus.shape == (6, 2) and np.isfinite([*bonus.flat, *losses.values()]).all(), pair
        assert before is None or not weights(reward.networks).equal(before), pair


@every_reward
@pytest.mark.parametrize("scaling", [{}, {"normalize_bonus": True, "center_bonus": True}])
def test_a_batch_gives_the_numbers_of_its_steps(name, scaling):
    space = spaces.MultiDiscrete([3, 2])
    steps = random_transitions(space, shape=(30, 2))
    stepwise = build(name, space, **scaling)
    one_by_one = np.concatenate([stepwise.compute(take_steps(steps, slice(t, t + 1))) for t in range(30)])
    np.testing.assert_allclose(build(name, space, **scaling).compute(steps), one_by_one, rtol=1e-3, atol=1e-4)


@every_reward
def test_the_order_of_environments_does_not_matter(name):
    kwargs = {"n_bits": 256} if name == "hash_count" else {}
    steps, order = random_transitions(shape=(8, 3)), [2, 0, 1]
    shuffled = Transitions(*(take(field, (slice(None), order)) for field in vars(steps).values()))
    first, second = (build(name, n_envs=3, **kwargs).compute(batch) for batch in (steps, shuffled))
    np.testing.assert_allclose(first[:, order], second, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", ["count", "hash_count", "icm", "rnd", "re3", "disagreement", "adaptive_count"])
def test_unseen_states_score_higher(name):
    space = spaces.Box(-1, 1, (8,), np.float32)
    seen, unseen = (random_transitions(space, shape=(8, 2), seed=seed) for seed in (0, 1))
    reward = build(name, space)
    for _ in range(200):
        train(reward, seen)
    assert reward.compute(unseen).mean() > 2 * reward.compute(seen).mean()


@every_reward
@pytest.mark.parametrize("value", [0.0, 1e6])
def test_constant_and_huge_observations_give_usable_bonuses_from_batches_of_one(name, value):
    space = spaces.Box(-np.inf, np.inf, (3,), np.float32)
    reward = build(name, space, n_envs=1)
    for seed in range(20):
        step = random_transitions(space, shape=(1, 1), seed=seed)
        step = replace(
            step, observations=step.observations * value + 1, next_observations=step.next_observations * value + 1
        )
        assert 0 <= train(reward, step)[0].item() < 10


@every_reward
def test_state_carries_on_exactly_and_fits_another_number_of_environments(name, device):
    space = OBSERVATION_SPACES["dict"]
    reward = build(name, space)
    for seed in range(3):
        train(reward, random_transitions(space, seed=seed))
    saved = pickle.dumps(without_tensors(reward.state_dict()))
    assert b"sb3_derl" not in saved
    resumed, wider = build(name, space, seed=1, device=device), build(name, space, n_envs=3, seed=1)
    for other in (resumed, wider):
        other.load_state_dict(with_tensors(pickle.loads(saved)))
    for seed in (2, 3, 4):
        steps = random_transitions(space, seed=seed)
        np.testing.assert_allclose(
            train(resumed, steps)[0], train(reward, steps)[0], rtol=1e-6 if device == "cpu" else 0.05
        )
    assert np.isfinite(train(wider, random_transitions(space, shape=(4, 3)))[0]).all()


@every_reward
def test_leaves_the_global_generators_alone(name):
    steps = random_transitions(shape=(300, 2))
    before = th.get_rng_state(), np.random.get_state()[1].copy(), np.random.get_state()[2]
    train(build(name, seed=None), steps)
    assert th.get_rng_state().equal(before[0])
    assert (np.random.get_state()[1] == before[1]).all() and np.random.get_state()[2] == before[2]


@pytest.mark.parametrize("name", ["icm", "ride", "rnd", "e3b", "disagreement", "pseudo_counts", "ngu"])
def test_the_embedding_moves_and_the_target_never_does(name):
    reward = build(name)
    before = {key: weights(network) for key, network in reward.networks.items()}
    train(reward, random_transitions())
    assert {key for key in before if weights(reward.networks[key]).equal(before[key])} == before.keys() & {"target"}


@pytest.mark.parametrize("name", ["icm", "ride"])
def test_reusing_the_forward_pass_changes_nothing(name):
    reusing, plain = (build(name, normalize_observations=False, n_epochs=2, update_every=n) for n in (6, 99))
    for seed in range(3):
        steps = random_transitions(seed=seed)
        np.testing.assert_array_equal(train(reusing, steps)[0], train(plain, steps)[0])
    assert weights(reusing.networks).equal(weights(plain.networks))


def test_a_features_extractor_of_the_users_own():
    from stable_baselines3.common.torch_layers import NatureCNN

    space = OBSERVATION_SPACES["channels_last"]
    reward = build("rnd", space, features_extractor_class=NatureCNN, features_extractor_kwargs={"features_dim": 8})
    assert reward.networks["predictor"][0].features_dim == 8
    assert (reward.compute(random_transitions(space)) > 0).all()


@pytest.mark.parametrize("space", OBSERVATION_SPACES)
def test_auto_is_one_reward_in_every_space(space):
    assert type(make_reward("auto", OBSERVATION_SPACES[space], ACTIONS, 1)) is AdaptiveCount


def test_auto_takes_the_settings_of_adaptive_count_alone():
    with pytest.raises(ValueError, match="Unknown adaptive_count setting 'learning_rate'"):
        make_reward("auto", VECTOR, ACTIONS, 1, learning_rate=0.1)
    assert type(make_reward("auto", OBSERVATION_SPACES["dict"], ACTIONS, 1, inputs=["vector"])) is AdaptiveCount


@every_reward
@pytest.mark.parametrize("inputs", [[0, -1], ["vector", "index"]])
def test_inputs_hide_the_rest_of_the_observation(name, inputs):
    space = VECTOR if inputs[0] == 0 else OBSERVATION_SPACES["dict"]
    plain, shaken = build(name, space, inputs=inputs), build(name, space, inputs=inputs)
    for seed in range(3):
        steps, noise = random_transitions(space, seed=seed), random_transitions(space, seed=seed + 10)
        hidden = (..., 1) if inputs[0] == 0 else "image"
        other = copy.deepcopy(steps)
        other.observations[hidden] = noise.observations[hidden]
        other.next_observations[hidden] = noise.next_observations[hidden]
        np.testing.assert_array_equal(train(plain, steps)[0], train(shaken, other)[0])
    assert spaces.flatdim(plain.observation_space) == (2 if inputs[0] == 0 else 6)


@every_reward
def test_a_replayed_step_gets_its_bonus_again_and_changes_nothing(name):
    kwargs = {"n_bits": 256} if name == "hash_count" else {}
    if name in ("sum", "product"):
        kwargs = {"rewards": [{"name": "ride", "normalize_bonus": False, "weight": 2}, "episodic_count", "count"]}
    reward, steps = build(name, normalize_bonus=False, **kwargs), random_transitions(shape=(5, 2))
    train(reward, random_transitions(seed=7))
    bonus = reward.compute(steps)
    kept, before = reward.keep(bonus), without_tensors(reward.state_dict())
    replayed = Transitions(*(flatten(field)[::-1, None].copy() for field in vars(steps).values()))
    np.testing.assert_allclose(
        reward.recompute(replayed, flatten(kept)[::-1, None]).ravel(), bonus.ravel()[::-1], 1e-3, 1e-5
    )
    np.testing.assert_equal(without_tensors(reward.state_dict()), before)


@pytest.mark.parametrize("shape", [(3, 20, 24), (20, 24, 3)])
def test_a_float_image_is_an_image_except_to_a_reward_that_was_saved_flat(shape):
    space = spaces.Box(0, 1, shape, np.float32)
    reward, steps = make_reward("rnd", space, ACTIONS, 2), random_transitions(space)
    assert reward.networks["target"][0].features_dim == 32 * 5 * 6 and train(reward, steps)[0].all()
    flat = make_reward("rnd", space, ACTIONS, 2, features_extractor_class=FlatFloatsExtractor)
    reward.load_state_dict(flat.state_dict())
    for _ in range(2):
        np.testing.assert_allclose(train(reward, steps)[0], train(flat, steps)[0], rtol=1e-5)


def test_names_and_registration():
    assert type(make_reward("Hash-Count", VECTOR, ACTIONS, 1)).__name__ == "HashCount"
    register_reward("next-time", NextTime)
    assert isinstance(make_reward("NEXT_TIME", VECTOR, ACTIONS, 1), NextTime)
    with pytest.raises(ValueError, match="taken"):
        register_reward("rnd", NextTime)


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        ("rdn", {}, "'rdn'. Did you mean 'rnd'"),
        ("rnd", {"learnig_rate": 1}, "'learnig_rate'. Did you mean 'learning_rate'"),
        ("rnd", {"features_extractor_kwargs": {"chanels": [4]}}, "Did you mean 'channels'"),
        ("sum", {"rewards": [{"name": "count", "incremnt": 1}]}, "Did you mean 'increment'"),
        ("count", {"increment": 0}, "increment must be greater than 0"),
        ("count", {"inputs": [3]}, "inputs must be from -3 to 2"),
        ("count", {"inputs": 0}, "inputs must list"),
        ("product", {}, "must list the rewards"),
        ("sum", {"rewards": ["count", "Auto"]}, "'auto' cannot be one"),
        ("sum", {"rewards": [{"weight": 2}]}, "needs a name"),
        ("sum", {"rewards": [{"name": "rnd", "update_every": 4}]}, "train together"),
    ],
)
def test_mistakes_are_named(name, kwargs, message):
    with pytest.raises(ValueError, match=message):
        make_reward(name, VECTOR, ACTIONS, 1, **kwargs)


def test_a_users_attributes_are_saved_without_more_code():
    class Steps(IntrinsicReward):
        steps = 0

        def compute(self, transitions):
            self.steps += 1
            return np.full(transitions.rewards.shape, self.steps)

    first, second = Steps(VECTOR, ACTIONS, 2), Steps(VECTOR, ACTIONS, 2)
    first.compute(random_transitions())
    second.load_state_dict(first.state_dict())
    assert second.compute(random_transitions())[0, 0] == 2


@pytest.mark.parametrize("name", sorted(set(REWARDS) - {"adaptive_count", "re3"}))
def test_every_channel_of_a_picture_counts(name):
    space = spaces.Box(0, 255, (8, 8, 4), np.uint8)
    steps = random_transitions(space, shape=(12, 2))
    same = replace(steps, observations=steps.observations * 0, next_observations=steps.next_observations * 0)
    for channel in range(4):
        only = np.uint8(np.arange(4) == channel)
        varied = replace(
            steps, observations=steps.observations * only, next_observations=steps.next_observations * only
        )
        assert not np.array_equal(build(name, space).compute(varied), build(name, space).compute(same))


def test_a_bottleneck_that_was_saved_with_the_newest_frame_alone_goes_on_with_that():
    space = OBSERVATION_SPACES["channels_first"]
    saved, reward = (build("curiosity_bottleneck", space, newest_frame=newest) for newest in (True, False))
    train(saved, steps := random_transitions(space))
    reward.load_state_dict(saved.state_dict())
    np.testing.assert_array_equal(reward.compute(steps), saved.compute(steps))


@pytest.mark.parametrize("name", ["rnd", "icm", "re3", "ngu", "curiosity_bottleneck"])
def test_a_users_network_is_neither_trained_nor_frozen(name):
    network = th.nn.Linear(3, 4)
    before = weights(network)
    for settings in (
        {"features_extractor_class": Borrowing, "features_extractor_kwargs": {"network": network}},
        {"features_extractor_class": lambda space: Borrowing(space, network)},
    ):
        reward = build(name, **settings)
        train(reward, random_transitions())
        assert weights(network).equal(before) and network.training and network.weight.requires_grad
        if name == "rnd":
            target, predictor = (weights(own[0]) for own in reward.networks.values())
            assert target.equal(before) and not predictor.equal(before)


def test_a_users_own_reward_gets_copies_of_what_it_could_train_and_shares_the_rest():
    class Training(NextTime):
        def __init__(self, *args, parts, log):
            super().__init__(*args)
            self.parts, self.log = parts, log

        def update(self, transitions, returns=None):
            self.parts.networks[0](th.ones(3)).sum().backward()
            self.parts.optimizer.step()
            self.log.append(weights(self.parts.networks[0]))

    network, log = th.nn.Linear(3, 1), []
    before = weights(network)
    parts = SimpleNamespace(networks=[network], optimizer=th.optim.SGD(network.parameters(), 1), lock=threading.Lock())
    make_reward(Training, VECTOR, ACTIONS, 1, parts=parts, log=log).update(None)
    assert weights(network).equal(before) and log[0].equal(before - 1)
