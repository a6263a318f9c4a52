"""Which episodes are copied, for how long, and with what weights."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_derl import DePPO
from sb3_derl.data.episodes import Role
from sb3_derl.data.successes import Successes
from sb3_derl.learning.input_penalty import singular_values
from sb3_derl.learning.self_imitation import detours
from tests.helpers import Clock, Noise


def episode(task_return, is_own=True, states=(0,)):
    rewards = np.zeros(len(states), np.float32)
    rewards[-1] = task_return
    steps = {"observations": np.float32(states)[:, None], "actions": np.zeros(len(states), int), "rewards": rewards}
    return SimpleNamespace(task_return=task_return, cut_off_at=None, role=Role(exploits=is_own), **steps)


def after(own, others=(), successes=None):
    successes = successes or Successes()
    for ended in [*map(episode, own), *(episode(task_return, is_own=False) for task_return in others)]:
        successes.observe([ended])
    return successes


def kept(successes):
    return [success.task_return for success in successes.episodes]


@pytest.mark.parametrize("unit", [0.001, 1, 1000])
@pytest.mark.parametrize(("best", "is_rare"), [(89, False), (91, True)])
def test_a_trial_begins_three_interquartile_ranges_above_the_upper_quartile(best, is_rare, unit):
    """The quartiles are 10 and 30."""
    assert after(unit * np.arange(40), [unit * best]).is_on_trial == is_rare


def test_a_success_before_the_usual_return_is_known_waits_for_it():
    successes = after([], [1.0, *np.linspace(0, 0.1, 50)])
    assert not successes.is_on_trial and kept(after([0] * 10, successes=successes)) == [1.0]


def test_a_trial_keeps_all_that_is_halfway_to_the_best_until_a_much_better_one_comes():
    successes = after([-1] * 40, [1, 0.1, -0.1, 0.5])
    assert kept(successes) == [1, 0.1, 0.5] and successes.lessons == 30 and successes.shortfall == 1
    assert after([1] * 10, successes=successes).shortfall == 0.75
    assert kept(after([], [10], successes)) == [10] and successes.lessons == 10


def test_one_odd_return_is_dropped_and_hides_no_later_success():
    successes = after([0] * 40, [1e9, 1])
    successes.lessons = 0
    assert not after([0] * 41, successes=successes).is_on_trial
    assert kept(after([], [1], successes)) == [1] and successes.is_on_trial


@pytest.mark.parametrize(("best", "is_rare"), [(229, False), (231, True)])
def test_while_the_exploiter_learns_by_itself_it_takes_ten_ranges(best, is_rare):
    successes = after(np.arange(40))
    successes.observe([episode(best, is_own=False)], is_learning=True)
    assert successes.is_on_trial == is_rare


@pytest.mark.parametrize(("own", "is_rare"), [([0, 0], False), ([0, 0, 0], True), ([0, 0.05, 0.1], False)])
def test_a_few_returns_will_do_if_they_are_alike(own, is_rare):
    assert after(own, [1]).is_on_trial == is_rare


def at_rates(chances):
    return np.diff(np.cumsum(chances).astype(int))


def test_a_trial_goes_on_while_the_rate_of_success_rises_and_ends_when_it_is_steady():
    successes = after(at_rates(np.linspace(0, 0.8, 600)), successes=after([0] * 40, [1]))
    assert successes.is_on_trial
    assert not after([0, 1, 1, 1, 1] * 400, successes=successes).is_on_trial and kept(successes) == [1] * 16


def test_a_dip_does_not_end_a_trial_that_pays_and_has_far_to_go():
    assert after(at_rates(np.repeat([0.1, 0.3, 0.25], 200)), successes=after([0] * 40, [1])).is_on_trial


@pytest.mark.parametrize(("count", "goes_on"), [(35, True), (36, False)])
def test_a_trial_ends_once_nearly_all_returns_beat_those_before_it(count, goes_on):
    """None of them is a success."""
    assert after(np.linspace(0.01, 0.49, count), successes=after([0] * 40, [1])).is_on_trial == goes_on


@pytest.mark.parametrize(("failures", "resumes"), [(8, False), (9, True)])
def test_an_outgrown_trial_resumes_when_over_a_fifth_fail_again_also_after_loading(failures, resumes):
    loaded = Successes()
    loaded.load_state_dict(after([1] * 40, successes=after([0] * 40, [1])).state_dict())
    assert after([0] * failures, successes=loaded).is_on_trial == resumes


def test_failures_that_copying_never_cured_start_no_new_trial():
    successes = after([0, 1, 1] * 200, successes=after([0] * 40, [1]))
    assert not any(after([0, 1, 1], successes=successes).is_on_trial for _ in range(50))


@pytest.mark.parametrize(("without_copying", "is_luck"), [(1.0, True), (0.2, False)])
def test_a_return_that_stays_rare_is_luck_unless_the_exploiter_does_worse_without_it(without_copying, is_luck):
    """Copying earns 0.5 on average."""
    successes = after(([0] * 19 + [10]) * 62, successes=after([without_copying] * 40, [10]))
    assert not successes.is_on_trial
    assert after([without_copying] * 2000, [10], successes).is_on_trial != is_luck
    assert after([], [30], successes).is_on_trial


def test_successes_that_become_half_as_common_without_copying_are_tried_again():
    successes = after([0, 0, 0, 1] * 80, successes=after([0] * 40, [1]))
    assert not after([0, 0, 0, 1] * 100, successes=successes).is_on_trial
    assert after(([0] * 19 + [1]) * 10, successes=successes).is_on_trial


@pytest.mark.parametrize(("before", "goes_on"), [(1.0, False), (0.2, True)])
def test_a_trial_ends_sooner_where_copying_costs_return(before, goes_on):
    assert after(([0] * 19 + [10]) * 20, successes=after([before] * 40, [10])).is_on_trial == goes_on


@pytest.mark.parametrize(("later", "is_tried"), [(1, True), (3, True), (6, False), (19, False), (21, True)])
def test_after_luck_only_a_return_of_another_size_is_tried(later, is_tried):
    successes = after(([0] * 18 + [1, 10]) * 20, successes=after([1] * 40, [10]))
    assert (later in kept(after([], [later], successes))) == is_tried


def test_a_trial_goes_on_after_loading():
    successes, loaded = after([0] * 40, [1, 0.8]), Successes()
    loaded.load_state_dict(successes.state_dict())
    assert kept(after([1] * 4, [0.4], loaded)) == [1, 0.8, 1, 1, 1, 1] and loaded.shortfall == 0.9


def test_loops_are_erased():
    assert np.flatnonzero(~detours("abbcdcae")).tolist() == [6, 7]
    assert np.flatnonzero(~detours("abbcdce")).tolist() == [0, 2, 5, 6]


@pytest.mark.parametrize("unit", [0.001, 1, 10])
def test_a_lesson_has_hand_worked_weights(unit):
    """The values are 0, and the returns 1/32, 1/16, ... 1. A tenth of the gain has the whole weight."""
    model = DePPO("MlpPolicy", Clock(6), seed=0, gamma=0.5)
    successes = after([0] * 10, successes=model._method.successes)
    successes.observe([episode(unit, is_own=False, states=(0, 1, 2, 2, 3, 4))])
    lesson = model._method.imitation._study(model._main, successes.episodes[0])
    assert lesson.advantages == pytest.approx([10 / 32, 10 / 16, 0.1, 1, 1, 1])


def taught(model, success, n_lessons):
    successes = after([0] * 10, successes=model._method.successes)
    successes.observe([success] * 4)
    successes.lessons = n_lessons
    model._method.imitation.observe(32 * n_lessons)
    model._main.network.prepare()
    model._method.imitation(model._main)
    return model.policy


@pytest.mark.parametrize("log_std_init", [0.0, -1.0])
def test_copying_narrows_a_gaussian_policy_only_to_seven_tenths(log_std_init):
    env = Noise(action_space=spaces.Box(-1, 1, (1,)))
    model = DePPO("MlpPolicy", env, seed=0, learning_rate=3e-3, policy_kwargs={"log_std_init": log_std_init})
    success = episode(1, is_own=False)
    success.observations, success.actions = env.observation_space.sample()[None], np.float32([[0.1]])
    assert 0.66 < (taught(model, success, 300).log_std - log_std_init).exp().item() <= 0.7


@pytest.mark.parametrize("has_bystanders", [True, False])
def test_among_bystanders_copying_keeps_the_actor_to_few_directions_and_leaves_the_critic(has_bystanders):
    """The action is the sign of one blend of 12 inputs."""
    rng = np.random.default_rng(0)
    blend, seen = rng.normal(size=12), np.float32(rng.normal(size=(40, 12)))
    model = DePPO("MlpPolicy", Noise(spaces.Box(-9, 9, (12,)), spaces.Discrete(2)), seed=0, learning_rate=3e-3)
    model._parts.coverage.encoder.survey.is_bystander[:2] = has_bystanders
    critic = model.policy.mlp_extractor.value_net[0].weight.clone()
    success = episode(1, is_own=False, states=range(40))
    success.observations, success.actions = seen, (seen @ blend > 0).astype(int)
    layers = taught(model, success, 400).mlp_extractor
    first, second = th.linalg.svdvals(layers.policy_net[0].weight)[:2]
    assert (second < first / 5) == has_bystanders and layers.value_net[0].weight.equal(critic)
    assert np.mean(model.predict(seen, deterministic=True)[0] == success.actions) >= 0.9


@pytest.mark.parametrize("transposed", [False, True])
def test_singular_values_by_hand(transposed):
    matrix = th.tensor([[3.0, 0, 4], [0, 2, 0]])
    assert singular_values(matrix.T if transposed else matrix).tolist() == pytest.approx([2, 5])
