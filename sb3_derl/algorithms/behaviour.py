"""Who acts: the explorer, unless an episode was given to the exploiter, a route, or a repeated action."""

from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from sb3_derl.algorithms.episodes import MAX_STEPS
from sb3_derl.common.transitions import Observations, take

if TYPE_CHECKING:
    from sb3_derl.algorithms.decoupled import DecoupledAlgorithm

_LONGEST_REPEAT = 100
_SHARE_WITH_REPEATS = 0.5  # the other episodes show what the policies do when left alone


class Behaviour:
    """Draws each episode's roles from the shares on ``host``."""

    def __init__(self, host: "DecoupledAlgorithm") -> None:
        self._host = host
        self._exploits = np.zeros(host.n_envs, dtype=bool)
        self._any_exploits = False
        self._scripts: list[list[Any]] = [[] for _ in range(host.n_envs)]  # actions to come, last first
        self._next_repeat = [np.inf] * host.n_envs
        self._age = [0] * host.n_envs
        self._script_log_prob = 0.0
        if isinstance(host.action_space, spaces.Box):
            low, high = host.action_space.low.ravel(), host.action_space.high.ravel()
            self._bounds = (-np.ones_like(low), np.ones_like(low)) if host.policy.squash_output else (low, high)
            self._script_log_prob = -float(np.log(np.maximum(self._bounds[1] - self._bounds[0], 1e-8)).sum())

    @property
    def is_mixed(self) -> bool:
        """Whether anything but the explorer ever acts."""
        return bool(self._host.exploiter_share or self._host.repeat_prob or self._host.frontier_share)

    def begin_episodes(self, envs: list[int], raw_observations: Observations) -> None:
        host = self._host
        for env in envs:
            self._draw_roles(env)
            self._scripts[env] = []
            if host._frontier and not self._exploits[env] and host._rng.random() < host.frontier_share:
                start_key = host._state_keys(take(raw_observations, env), 1)[0]
                self._scripts[env] = host._frontier.route(start_key, host._rng)[::-1]

    def _draw_roles(self, env: int) -> None:
        host = self._host
        self._exploits[env] = host._rng.random() < host.exploiter_share
        self._any_exploits = bool(self._exploits.any())
        self._age[env] = 0
        repeats = host.repeat_prob and host._rng.random() < _SHARE_WITH_REPEATS
        self._next_repeat[env] = host._rng.geometric(host.repeat_prob) if repeats else np.inf

    def __call__(self, observations: Observations) -> tuple[np.ndarray, np.ndarray]:
        """An action for each environment, and the log-probability that whoever chose it gave it."""
        host = self._host
        actions, log_probs = host.explorer.actor(observations, host._rng)
        if self._any_exploits:
            own_actions, own_log_probs = host.exploiter.actor(observations, host._rng)
            actions[self._exploits], log_probs[self._exploits] = (
                own_actions[self._exploits],
                own_log_probs[self._exploits],
            )
        for env, script in enumerate(self._scripts):
            if not script:
                self._next_repeat[env] -= 1
                if self._next_repeat[env] <= 0:
                    self._next_repeat[env] = host._rng.geometric(host.repeat_prob) if host.repeat_prob else np.inf
                    script += self._repeat()
            if script:
                actions[env], log_probs[env] = script.pop(), self._script_log_prob
            self._age[env] += 1
            if self._age[env] == MAX_STEPS:  # a task without episodes must not stay with one role
                self._draw_roles(env)
        return actions, log_probs

    def _repeat(self) -> list[Any]:
        """A random action, held for a log-uniform number of steps, after ez-greedy (Dabney et al., 2021)."""
        space: Any = self._host.action_space
        rng = self._host._rng
        if isinstance(space, spaces.Box):
            action: Any = rng.uniform(*self._bounds)
        elif isinstance(space, spaces.MultiBinary):
            action = rng.integers(2, size=space.shape)
        else:
            action = rng.integers(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        return [action] * int(_LONGEST_REPEAT ** rng.random())
