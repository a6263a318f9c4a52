"""What each action has led to in each state, and plans over that."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

MAX_EDGES = 100_000
_MAX_PAIRS = 1_000_000
#: A plan's discount.
GAMMA = 0.98
#: Node 0 stands for the end of an episode.
_END = 0
_MOST_SWEEPS = 200
_TOLERANCE = 1e-3


class StateGraph:
    """A table of the transitions seen. When it is full, it counts only those that it has."""

    def __init__(self, n_actions: int) -> None:
        self._n_actions = n_actions
        self.nodes: dict[Hashable, int] = {None: _END}
        #: For a node, an action and the node that it led to: how often it did, and the sum of the rewards.
        self.edges: dict[tuple[int, int, int], list[float]] = {}
        #: For a node with an action mask, the actions that were legal when it was last seen.
        self.legal: dict[int, np.ndarray] = {}

    def add(
        self,
        states: list[Hashable],
        actions: np.ndarray,
        rewards: np.ndarray,
        is_terminated: bool,
        masks: np.ndarray | None = None,
    ) -> None:
        """Take in an episode's steps. After a time limit, where the last one led is not known."""
        nodes, edges = self.nodes, self.edges
        has_room = len(edges) < MAX_EDGES and len(nodes) * self._n_actions < _MAX_PAIRS
        path: list[Any] = [nodes.setdefault(state, len(nodes)) if has_room else nodes.get(state) for state in states]
        if masks is not None:
            self.legal.update((node, mask.copy()) for node, mask in zip(path, masks, strict=True) if node)
        following: list[Any] = [*path[1:], _END if is_terminated else None]
        for edge, reward in zip(zip(path, actions.tolist(), following, strict=True), rewards.tolist(), strict=True):
            if (totals := edges.get(edge)) is not None:
                totals[0] += 1
                totals[1] += reward
            elif has_room and edge[2] is not None:
                edges[edge] = [1, reward]

    def renamed(self, new_state: Callable[[Hashable], Hashable | None]) -> "StateGraph":
        """With other states for its nodes. Those that get the same one merge, and those that get ``None`` go."""
        graph = StateGraph(self._n_actions)
        numbers = {_END: _END}
        for state, node in self.nodes.items():
            if node != _END and (new := new_state(state)) is not None:
                numbers[node] = graph.nodes.setdefault(new, len(graph.nodes))
        for (node, action, following), (count, reward) in self.edges.items():
            if node in numbers and following in numbers:
                totals = graph.edges.setdefault((numbers[node], action, numbers[following]), [0, 0.0])
                totals[0] += count
                totals[1] += reward
        graph.legal = {numbers[node]: mask for node, mask in self.legal.items() if node in numbers}
        return graph

    def plan(self, is_for_the_task: bool) -> np.ndarray:
        """Action values ``[nodes, actions]`` by value iteration, where ``N`` counts the tries of an action in a state.

        For the task, ``Q = mean reward + gamma E[V']``, and ``-inf`` where ``N`` is 0.
        Otherwise ``Q = max(1 / (1 + N)^2, gamma E[V'])``: an action is worth trying again, or leads toward one that is.
        """
        nodes, actions, following = np.array(list(self.edges)).T
        counts, rewards = np.array(list(self.edges.values())).T
        shape = self._n_actions, len(self.nodes)  # NumPy is quicker at a maximum over the first axis
        pairs = np.ravel_multi_index((actions, nodes), shape)

        def summed(weights: np.ndarray) -> np.ndarray:
            return np.bincount(pairs, weights, shape[0] * shape[1]).reshape(shape)

        tries = summed(counts)
        discounts = GAMMA * counts / tries[actions, nodes]
        gains = 1 / (1 + tries) ** 2
        if is_for_the_task:
            gains = np.where(tries > 0, summed(rewards) / np.maximum(tries, 1), -np.inf)
        for node, is_legal in self.legal.items():
            gains[~is_legal, node] = -np.inf
        gains[:, _END] = -np.inf

        values = np.zeros(shape[1])
        for _ in range(_MOST_SWEEPS):
            later = summed(discounts * values[following])
            action_values = gains + later if is_for_the_task else np.maximum(gains, later)
            before, values = values, action_values.max(axis=0)
            values[values == -np.inf] = 0
            if np.abs(values - before).max() <= _TOLERANCE * np.abs(values).max():
                break
        return action_values.T.copy()

    def state_dict(self) -> dict[str, Any]:
        return {"nodes": self.nodes, "edges": self.edges, "legal": self.legal}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.nodes, self.edges, self.legal = state["nodes"], state["edges"], state["legal"]
