"""Ways to the actions that were tried least, and to the best return so far."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_derl.common.arrays import Observations, each, leaves, take
from sb3_derl.common.limit import Limit
from sb3_derl.common.masks import split_masks
from sb3_derl.common.randomness import Randomness
from sb3_derl.data.episodes import Episode, Role, StateKeys
from sb3_derl.exploration.behaviour import Strategy
from sb3_derl.exploration.config import DecouplingConfig
from sb3_derl.exploration.scheduler import FRONTIER, ROUTE
from sb3_derl.exploration.state_graph import GAMMA, StateGraph

#: For a policy with memory, a state is so many latest observations, not counting an observation's repeats.
HISTORY = 3
MAX_ACTIONS = 1_000  # with more, no run could try them all
_FEWEST_STEPS_BETWEEN_PLANS = 128
_EXAMPLE_BYTES, _BYTES_OF_AN_ENTRY = 16 * 2**20, 200


@dataclass
class _Walk:
    """One environment's episode: the plan that it follows, its latest state, and the node and action before that."""

    is_for_the_task: bool
    state: tuple[Hashable, ...] = ()
    last: tuple[int, int] | None = None


class Frontier(Strategy):
    """Plans over the transitions seen so far, and follows the plan wherever the state is a known one.

    A bonus pays for an action only after it is taken, and a policy gradient is slow to follow it along a narrow path.
    A plan gets there at once, as in R-max (Brafman and Tennenholtz, 2002), from any start and after any slip.

    It also plans for the task's reward. Self-imitation can learn a single success by heart, with whatever noise and
    detours were in it. Several short ones, from other starts, teach the way.

    :param history: the observations that make a state. More than one tells apart places that look alike.
    """

    def __init__(
        self,
        config: DecouplingConfig,
        keys: StateKeys,
        action_space: spaces.Space,
        random: Randomness,
        history: int = 1,
    ) -> None:
        self._config = config
        self._keys = keys
        self._n_actions = int(action_space.n) if isinstance(action_space, spaces.Discrete) else 0
        self._random = random
        self._history = history
        self._reward_limit = Limit()
        self.forget()

    def forget(self) -> None:
        self.graph = StateGraph(self._n_actions)
        self._steps = 0
        self._start_with({})

    def _start_with(self, examples: dict[Hashable, Observations]) -> None:
        self._version = self._keys.version
        # A raw observation for each key, as far as they fit.
        self._examples = examples
        # By whether it is for the task: a plan's action values, and the step at which it is made anew.
        self._plans: dict[bool, tuple[np.ndarray, float]] = {}
        self._walks: dict[int, _Walk] = {}

    def _follow_keys(self) -> None:
        """When states get other keys, each node takes that of its example."""
        if self._keys.version == self._version:
            return
        examples = list(self._examples.values())
        keys = self._keys(each(lambda *rows: np.array(rows), *examples), len(examples)) if examples else []
        new_keys = dict(zip(self._examples, keys, strict=True))

        def renamed(state: Any) -> Hashable | None:
            is_known = all(key in new_keys for key in state)
            return reduce(self._following, (new_keys[key] for key in state), ()) if is_known else None

        self.graph = self.graph.renamed(renamed)
        self._start_with(dict(zip(keys, examples, strict=True)))

    @property
    def is_possible(self) -> bool:
        return 0 < self._n_actions <= MAX_ACTIONS

    @property
    def is_on(self) -> bool:
        return self.is_possible and self._config.frontier_share != 0

    def see(self, episode: Episode) -> None:
        self._follow_keys()
        observations = episode.raw_observations
        room = _EXAMPLE_BYTES // (_BYTES_OF_AN_ENTRY + sum(array[0].nbytes for array in leaves(observations)))
        states: list[Hashable] = []
        for step, key in enumerate(self._keys(observations, len(episode.actions))):
            states.append(self._following(states[-1] if states else (), key))
            if key not in self._examples and len(self._examples) < room:
                self._examples[key] = each(np.copy, take(observations, step))
        rewards = episode.rewards
        self._reward_limit.observe(rewards)
        masks = split_masks(episode.observations)[1] if self._config.use_masking else None
        is_terminated = episode.cut_off_at is None
        self.graph.add(states, episode.actions, self._reward_limit.clip(rewards), is_terminated, masks)
        self._steps += len(states)

    def _following(self, state: Any, key: Hashable) -> Any:
        """A key that repeats counts once, so that standing still finds nothing new."""
        return state if state and state[-1] == key else (*state, key)[-self._history :]

    def begin(self, env: int, role: Role) -> bool:
        self._follow_keys()
        rng, share = self._random.rng, self._config.frontier_share
        is_chosen = role.strategy == FRONTIER if isinstance(share, str) else not role.exploits and rng.random() < share
        is_for_the_task = role.strategy == ROUTE
        if not ((is_chosen or is_for_the_task) and self.graph.edges):
            return False
        if is_for_the_task not in self._plans or self._steps >= self._plans[is_for_the_task][1]:
            # Planning takes time in proportion to the graph, so a large one is planned over less often.
            due = self._steps + max(len(self.graph.edges) / 2, _FEWEST_STEPS_BETWEEN_PLANS)
            self._plans[is_for_the_task] = self.graph.plan(is_for_the_task), due
        self._walks[env] = _Walk(is_for_the_task)
        return True

    def act(self, env: int, mask: np.ndarray | None, raw_observations: Observations) -> int | None:
        self._follow_keys()
        if (walk := self._walks.get(env)) is None:
            return None
        values = self._plans[walk.is_for_the_task][0]
        walk.state = self._following(walk.state, self._keys(take(raw_observations, [env]), 1)[0])
        node = self.graph.nodes.get(walk.state, len(values))
        last, walk.last = walk.last, None
        if node >= len(values):
            return None
        options = (values[node] if mask is None else np.where(mask, values[node], -np.inf)).tolist()
        if (best := max(options)) == -np.inf:
            return None
        ties = [action for action, value in enumerate(options) if value == best]
        action = ties[self._random.rng.integers(len(ties))] if len(ties) > 1 else ties[0]

        if not walk.is_for_the_task:
            # Until the next plan, keep the values in step with what is tried, or the walk would go round in circles.
            if last is not None:
                values[last] = min(values[last], GAMMA * best)
            if best == 1:
                values[node, action] = 1 / 4
            walk.last = node, action
        return action

    def state_dict(self) -> dict[str, Any]:
        self._follow_keys()
        return {"graph": self.graph.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.forget()
        self.graph.load_state_dict(state["graph"])
