"""The frontier's table, its plans, and the walks that follow them."""

import numpy as np
import pytest

from sb3_derl import DeA2C
from sb3_derl.data.episodes import Role
from sb3_derl.exploration.frontier import Frontier
from sb3_derl.exploration.state_graph import StateGraph
from tests.algorithms.test_parts import ACTIONS, STATES, episodes
from tests.helpers import Noise, walk

CHOSEN = Role(strategy="frontier")


class Keys:
    """States that differ by a multiple of ``period`` are one."""

    version, period = 0, 1000

    def __call__(self, observations, count):
        return (np.ravel(observations) % self.period).tolist()


def frontier_after(*walks, keys=None, history=1):
    model = DeA2C("MlpPolicy", Noise(STATES, ACTIONS), seed=0)
    frontier = Frontier(model._config, keys or Keys(), ACTIONS, model._random, history)
    for steps in walks:
        frontier.see(*episodes(steps))
    return frontier


def ended(states, actions, reward=0.0):
    steps = walk([*states, 999], dones=[len(actions) - 1], actions=actions)
    steps.rewards[-1] = reward
    return steps


def actions_along(frontier, states, mask=None):
    assert frontier.begin(0, CHOSEN)
    return [frontier.act(0, mask, np.array([state])) for state in states]


def test_plans_have_hand_worked_values():
    """In a, action 0 leads to b or ends the episode, each once. In b, action 1 pays 2 and ends it."""
    graph = StateGraph(2)
    graph.add(["a", "b"], np.array([0, 1]), np.array([-1.0, 2]), is_terminated=True)
    graph.add(["a"], np.array([0]), np.array([0.0]), is_terminated=True)
    assert graph.plan(is_for_the_task=False)[1:] == pytest.approx(np.array([[0.98 / 2, 1], [1, 1 / 4]]))
    assert graph.plan(is_for_the_task=True)[1:] == pytest.approx(np.array([[-0.5 + 0.98, -np.inf], [-np.inf, 2]]))


#: Action 1 goes on, and action 0 ends the episode. Only action 1 in state 2 is untried.
CORRIDOR = [ended([0], [0]), ended([0, 1], [1, 0]), ended([0, 1, 2], [1, 1, 0])]


def test_it_heads_for_the_untried_action_from_any_start_also_after_loading():
    loaded = frontier_after()
    loaded.load_state_dict(frontier_after(*CORRIDOR).state_dict())
    assert actions_along(loaded, [1, 0, 1, 2, 3]) == [1, 1, 1, 1, None]


def test_it_takes_no_part_unless_it_is_chosen_and_knows_something():
    assert not frontier_after().begin(0, CHOSEN) and not frontier_after(*CORRIDOR).begin(0, Role())


def test_an_illegal_action_is_neither_taken_nor_headed_for():
    assert actions_along(frontier_after(*CORRIDOR), [2], np.array([True, False])) == [0]
    graph = StateGraph(2)
    graph.add(["a", "b"], np.array([0, 0]), np.zeros(2), True, np.array([[True, False]] * 2))
    assert graph.plan(is_for_the_task=False)[1:].max() == 1 / 4


def test_a_route_heads_for_the_tasks_reward():
    frontier = frontier_after(*CORRIDOR, ended([0], [0], reward=1))
    assert actions_along(frontier, [0]) == [1]
    assert frontier.begin(0, Role(strategy="route")) and frontier.act(0, None, np.array([0])) == 0


def test_when_states_get_other_keys_their_nodes_merge():
    keys = Keys()
    frontier = frontier_after(
        ended([100], [0]), ended([200, 301], [1, 0]), ended([400, 501, 602], [1, 1, 0]), keys=keys
    )
    keys.version, keys.period = 1, 100
    assert actions_along(frontier, [700, 801, 902]) == [1, 1, 1]
    assert frontier.graph.edges == frontier_after(*CORRIDOR).graph.edges


@pytest.mark.parametrize(("history", "n_states"), [(1, 2), (3, 3)])
def test_with_a_history_it_tells_apart_places_that_look_alike(history, n_states):
    """The third place looks like the first. Standing still makes no new state."""
    frontier = frontier_after(ended([0, 0, 1, 1, 0], [0, 1, 0, 1, 0]), history=history)
    assert len(frontier.graph.nodes) - 1 == n_states


@pytest.mark.parametrize(("policy", "history"), [("MlpPolicy", 1), ("MlpLstmPolicy", 3)])
def test_only_a_policy_with_memory_gives_it_a_history(policy, history):
    assert DeA2C(policy, Noise(STATES, ACTIONS))._method.frontier._history == history
