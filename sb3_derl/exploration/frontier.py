"""Ways back to actions that were never tried."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_derl.common.arrays import Observations
from sb3_derl.common.masks import split_masks
from sb3_derl.common.randomness import Randomness
from sb3_derl.common.spaces import Keys
from sb3_derl.data.episodes import Episode
from sb3_derl.exploration.behaviour import Strategy

MAX_STATES = 100_000
MAX_ACTIONS = 1_000  # with more, no run could try them all
_MAX_STEPS = 2_000_000  # in all routes together: 16 MB
_ATTEMPTS = 8


class Frontier(Strategy):
    """Remembers, for each state with an untried discrete action, the actions that first led there.

    A bonus pays for an action only after it is taken, and a policy gradient is slow to follow it along a
    narrow path. Replaying the actions gets there at once, as in Go-Explore (Ecoffet et al., 2021), in
    ordinary environment steps. It applies to episodes whose first observation recurs. Where the same actions
    can lead elsewhere, a state is given up after a few attempts.
    """

    def __init__(self, model: Any, random: Randomness, keys: Keys) -> None:
        super().__init__(model, random)
        self._keys, self._steps = keys, 0
        self._n_actions = int(model.action_space.n) if isinstance(model.action_space, spaces.Discrete) else 0
        self._scripts: list[list[int]] = [[] for _ in range(model.n_envs)]  # actions to come, last first
        self._tried: dict[bytes, int] = {}  # a bit for each action
        self._routes: dict[bytes, list[list[Any]]] = {}  # by first state: [state, actions, how many, attempts left]

    @property
    def is_on(self) -> bool:
        return 0 < self._n_actions <= MAX_ACTIONS and self.model.frontier_share > 0

    def begin(self, env: int, start: Observations | None, exploits: bool) -> bool:
        goes = start is not None and not exploits and self.random.rng.random() < self.model.frontier_share
        self._scripts[env] = self.route(self._keys(start, 1)[0])[::-1] if goes else []
        return bool(self._scripts[env])

    def act(self, env: int, mask: np.ndarray | None) -> int | None:
        script = self._scripts[env]
        if script and mask is not None and not mask[script[-1]]:  # the way has led elsewhere
            script.clear()
        return script.pop() if script else None

    def see(self, episode: Episode) -> None:
        if not episode.is_whole:
            return
        routes = self._routes.get(episode.start_key)
        if routes is None:
            if len(self._routes) < MAX_STATES:
                self._routes[episode.start_key] = []
            return
        tried, known = self._tried, len(self._tried)
        masks = split_masks(episode.observations)[1] if self.model.use_masking else None
        for step, (key, action) in enumerate(zip(episode.keys, episode.actions.tolist(), strict=True)):
            if key in tried:
                tried[key] |= 1 << action
            elif len(tried) < MAX_STATES and self._steps < _MAX_STEPS:
                illegal = b"" if masks is None else np.packbits(~masks[step], bitorder="little").tobytes()
                tried[key] = 1 << action | int.from_bytes(illegal, "little")
                routes.append([key, episode.actions, step, _ATTEMPTS * self._n_actions])
        self._steps += episode.length * (len(tried) > known)

    def forget(self) -> None:
        """States have other keys from now on."""
        self._tried, self._routes, self._steps = {}, {}, 0

    def route(self, start_key: bytes) -> list[int]:
        """Actions that lead from this first state to a random untried one, and take it. Empty if none is left."""
        routes, rng = self._routes.get(start_key, []), self.random.rng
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
        self._steps = sum({id(route[1]): len(route[1]) for own in self._routes.values() for route in own}.values())
