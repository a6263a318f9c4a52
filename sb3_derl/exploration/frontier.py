"""Ways back to actions that were never tried, and to the best return so far."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_derl.common.arrays import Observations
from sb3_derl.common.limit import Limit
from sb3_derl.common.masks import split_masks
from sb3_derl.common.randomness import Randomness
from sb3_derl.data.episodes import Episode, Role, StateKeys
from sb3_derl.exploration.behaviour import Strategy
from sb3_derl.exploration.config import DecouplingConfig
from sb3_derl.exploration.scheduler import FRONTIER

#: A route is the shortest of so many that are drawn at random: it takes fewer steps, and is likelier to arrive.
CANDIDATES = 4
#: How often the actions of a new best episode are played again.
REPLAYS = 8
#: The share of attempts that leave out a route's loops. The others keep them, as a loop may change what is not seen.
SHORTCUTS = 0.5
#: For a policy with memory, a state is so many latest observations, not counting an observation's repeats.
HISTORY = 3
MAX_STATES = 100_000
MAX_ACTIONS = 1_000  # with more, no run could try them all
_MAX_STEPS = 2_000_000  # in all routes together: 24 MB
_TIE = 1e-6
_ATTEMPTS = 8  # for each of a state's actions


@dataclass(slots=True)
class Route:
    """The first ``length`` of an episode's ``actions`` led to ``state``.

    :param first_visits: for each of the episode's steps, the step at which it first stood in that same state.
    """

    state: Hashable
    actions: np.ndarray
    length: int
    attempts_left: int
    first_visits: np.ndarray | None = None

    def steps(self, without_loops: bool) -> list[int]:
        if not without_loops or self.first_visits is None:
            return self.actions[: self.length].tolist()
        backwards, step = [], self.length
        while step := self.first_visits[step]:
            step -= 1
            backwards.append(int(self.actions[step]))
        return backwards[::-1]


class Frontier(Strategy):
    """Remembers, for each state with an untried discrete action, the actions that first led there.

    A bonus pays for an action only after it is taken, and a policy gradient is slow to follow it along a
    narrow path. Replaying the actions gets there at once, as in Go-Explore (Ecoffet et al., 2021), in
    ordinary environment steps. It applies to episodes whose first state recurs. Where the same actions
    can lead elsewhere, a state is given up after a few attempts.

    It also plays each new best episode's actions again. Self-imitation can learn a single example by heart, from
    whatever noise was in it. Several examples teach the way.

    :param history: the observations that make a state. More than one tells apart places that look alike.
    """

    def __init__(
        self,
        config: DecouplingConfig,
        keys: StateKeys,
        action_space: spaces.Space,
        n_envs: int,
        random: Randomness,
        history: int = 1,
    ) -> None:
        self._history = history
        self._config = config
        self._keys = keys
        self._random = random
        self._n_actions = int(action_space.n) if isinstance(action_space, spaces.Discrete) else 0
        self._scripts: list[list[int]] = [[] for _ in range(n_envs)]  # actions to come, last first
        self._return_limit = Limit(occasion_steps=1)
        self.forget()

    def _follow_keys(self) -> None:
        """If states have other keys than before, all that is known of them is void."""
        if self._keys.version != self._version:
            self.forget()

    def forget(self) -> None:
        self._version = self._keys.version
        self._tried: dict[Hashable, int] = {}  # for each state, a bit for each action
        self._routes: dict[Hashable, list[Route]] = {}  # by first state
        self._steps = 0
        self._best_return = -math.inf
        self._best: Route | None = None  # its state is the episode's first

    @property
    def is_possible(self) -> bool:
        return 0 < self._n_actions <= MAX_ACTIONS

    @property
    def is_on(self) -> bool:
        return self.is_possible and self._config.frontier_share != 0

    def begin(self, env: int, start: Observations | None, role: Role) -> bool:
        self._follow_keys()
        share = self._config.frontier_share
        goes = start is not None and not role.exploits
        goes = goes and (role.strategy == FRONTIER if isinstance(share, str) else self._random.rng.random() < share)
        self._scripts[env] = self.route(self._keys(start, 1)[0])[::-1] if goes else []
        return bool(self._scripts[env])

    def act(self, env: int, mask: np.ndarray | None) -> int | None:
        script = self._scripts[env]
        if script and mask is not None and not mask[script[-1]]:  # the way has led elsewhere
            script.clear()
        return script.pop() if script else None

    def see(self, episode: Episode) -> None:
        self._follow_keys()
        if not episode.is_whole:
            return
        start = episode.start_key(self._keys)
        self._return_limit.observe(np.array([episode.task_return]))
        if episode.task_return > self._best_return + _TIE * abs(episode.task_return):
            if episode.task_return <= self._return_limit.value:  # an odd one sets no record until a replay repeats it
                self._best_return = episode.task_return
            self._best = Route(start, episode.actions, episode.length, REPLAYS)
        if start not in self._routes:
            if len(self._routes) < MAX_STATES:
                self._routes[start] = []
            return
        tried = self._tried
        known = len(tried)
        masks = split_masks(episode.observations)[1] if self._config.use_masking else None
        states = episode.keys(self._keys)
        if self._history > 1:
            states = _with_history(states, self._history)
        first_visits = None
        for step, (state, action) in enumerate(zip(states, episode.actions.tolist(), strict=True)):
            if state in tried:
                tried[state] |= 1 << action
            elif len(tried) < MAX_STATES and self._steps < _MAX_STEPS:
                illegal = b"" if masks is None else np.packbits(~masks[step], bitorder="little").tobytes()
                tried[state] = 1 << action | int.from_bytes(illegal, "little")
                if first_visits is None:
                    first_visits = _first_visits(states)
                attempts = _ATTEMPTS * self._n_actions
                self._routes[start].append(Route(state, episode.actions, step, attempts, first_visits))
        if len(tried) > known:
            self._steps += episode.length

    def route(self, start: Hashable) -> list[int]:
        """From this first state: a new best episode's actions, or else those up to a random untried one, if any."""
        if self._best and self._best.state == start and self._best.attempts_left:
            self._best.attempts_left -= 1
            return self._best.actions.tolist()
        routes, rng = self._routes.get(start, []), self._random.rng
        while routes:
            drawn = [int(rng.integers(len(routes))) for _ in range(CANDIDATES)]
            index = min(drawn, key=lambda own: routes[own].length)
            route = routes[index]
            untried = [action for action in range(self._n_actions) if not self._tried[route.state] >> action & 1]
            if untried and route.attempts_left:
                route.attempts_left -= 1
                without_loops = rng.random() < SHORTCUTS
                return [*route.steps(without_loops), untried[rng.integers(len(untried))]]
            routes[index] = routes[-1]
            routes.pop()
        return []

    def state_dict(self) -> dict[str, Any]:
        self._follow_keys()
        routes = {start: [_fields(route) for route in own] for start, own in self._routes.items()}
        state: dict[str, Any] = {"tried": self._tried, "routes": routes}
        if self._best:
            state["best"] = [self._best_return, *_fields(self._best)]
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._tried = state["tried"]
        self._routes = {start: [Route(*route) for route in own] for start, own in state["routes"].items()}
        episodes = {id(route.actions): route.actions for own in self._routes.values() for route in own}
        self._steps = sum(map(len, episodes.values()))
        if "best" in state:
            self._best_return, *route = state["best"]
            self._best = Route(*route)


def _with_history(keys: list[Hashable], length: int) -> list[Hashable]:
    """Each step's latest ``length`` keys. A key that repeats counts once, so that standing still finds nothing new."""
    latest: tuple[Hashable, ...] = ()
    states: list[Hashable] = []
    for key in keys:
        if not latest or key != latest[-1]:
            latest = (*latest, key)[-length:]
        states.append(latest)
    return states


def _first_visits(states: list[Hashable]) -> np.ndarray:
    first: dict[Hashable, int] = {}
    return np.array([first.setdefault(state, step) for step, state in enumerate(states)], np.int32)


def _fields(route: Route) -> list[Any]:
    """Without copies, so that routes go on sharing their episode's arrays."""
    fields = [route.state, route.actions, route.length, route.attempts_left]
    return fields if route.first_visits is None else [*fields, route.first_visits]
