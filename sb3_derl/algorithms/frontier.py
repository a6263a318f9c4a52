"""Ways back to actions that were never tried."""

from typing import Any

import numpy as np

from sb3_derl.algorithms.episodes import Episode

MAX_STATES = 100_000
_ATTEMPTS = 8


class Frontier:
    """Remembers, for each state with an untried discrete action, the actions that first led there.

    A bonus pays for an action only after it is taken, and a policy gradient is slow to follow it along a
    narrow path. Replaying the actions gets there at once, as in Go-Explore (Ecoffet et al., 2021), in
    ordinary environment steps. It applies to episodes whose first observation recurs. Where the same actions
    can lead elsewhere, a state is given up after a few attempts.
    """

    def __init__(self, n_actions: int) -> None:
        self._n_actions = n_actions
        self._tried: dict[bytes, int] = {}  # a bit for each action
        self._routes: dict[bytes, list[list[Any]]] = {}  # by first state: [state, actions, how many, attempts left]

    def add(self, episode: Episode) -> None:
        if not episode.is_whole:
            return
        routes = self._routes.get(episode.start_key)
        if routes is None:
            if len(self._routes) < MAX_STATES:
                self._routes[episode.start_key] = []
            return
        tried = self._tried
        for step, (key, action) in enumerate(zip(episode.keys, episode.actions.tolist(), strict=True)):
            if key in tried:
                tried[key] |= 1 << action
            elif len(tried) < MAX_STATES:
                tried[key] = 1 << action
                routes.append([key, episode.actions, step, _ATTEMPTS * self._n_actions])

    def route(self, start_key: bytes, rng: np.random.Generator) -> list[int]:
        """Actions that lead from this first state to a random untried one, and take it. Empty if none is left."""
        routes = self._routes.get(start_key, [])
        while routes:
            index = int(rng.integers(len(routes)))
            key, actions, length, attempts = routes[index]
            untried = [action for action in range(self._n_actions) if not self._tried[key] >> action & 1]
            if untried and attempts:
                routes[index][3] -= 1
                return [*actions[:length].tolist(), untried[rng.integers(len(untried))]]
            routes[index] = routes[-1]
            routes.pop()
        return []

    def state_dict(self) -> dict[str, Any]:
        return {"tried": self._tried, "routes": self._routes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._tried, self._routes = state["tried"], state["routes"]
