"""Who acts: the explorer or the exploiter, as the scheduler says, unless a strategy takes over."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_derl.common.arrays import Observations, take
from sb3_derl.common.masks import choice_sizes, is_legal, split_masks
from sb3_derl.common.randomness import Randomness
from sb3_derl.data.episodes import MAX_STEPS, Episode, Role
from sb3_derl.exploration.config import DecouplingConfig
from sb3_derl.exploration.correlated_noise import CorrelatedNoise
from sb3_derl.exploration.scheduler import Scheduler
from sb3_derl.learning.networks.base import Actor


class Decision(NamedTuple):
    """For each environment: the action, its log-probability, whether it was scripted, and who is acting."""

    actions: np.ndarray
    log_probs: np.ndarray
    is_scripted: np.ndarray
    roles: tuple[Role, ...] = ()


class Strategy(ABC):
    """May take over some of an episode's actions."""

    #: The log-probability that its actions are recorded with.
    log_prob = 0.0

    @property
    @abstractmethod
    def is_on(self) -> bool: ...

    @abstractmethod
    def begin(self, env: int, role: Role) -> bool:
        """Whether it takes part in the episode that begins, or in the next stretch of a very long one."""

    @abstractmethod
    def act(self, env: int, mask: np.ndarray | None, raw_observations: Observations) -> np.ndarray | int | None:
        """The next action, or ``None`` to leave this step to others. One that ``mask`` forbids is not taken."""

    def see(self, episode: Episode) -> None:  # noqa: B027
        """Take in an episode that has ended, unless the exploiter had it to itself."""


class Behaviour:
    """Of the strategies that take part in an episode, a later one has the first say."""

    def __init__(
        self,
        config: DecouplingConfig,
        scheduler: Scheduler,
        strategies: list[Strategy],
        action_space: spaces.Space,
        n_envs: int,
        random: Randomness,
    ) -> None:
        self._config = config
        self._scheduler = scheduler
        self.strategies = strategies
        self._action_space = action_space
        self._random = random
        self._set_roles([Role()] * n_envs)
        self._taking_part: list[list[Strategy]] = [[] for _ in range(n_envs)]
        self._none_scripted = np.zeros(n_envs, bool)
        is_box = isinstance(action_space, spaces.Box)
        self._noise = CorrelatedNoise(n_envs, spaces.flatdim(action_space)) if is_box else None
        self._clock = 0
        self._episode_began = [0] * n_envs
        self._role_began = [0] * n_envs
        self._longest_role = MAX_STEPS
        #: Whether anything but the explorer may be acting.
        self.is_mixed = False
        #: Whether the exploiter has ever been chosen to act.
        self.has_exploited = False

    def _set_roles(self, roles: list[Role]) -> None:
        self.roles = tuple(roles)
        self._exploits = np.array([role.exploits for role in roles])
        self._n_exploiting = sum(role.exploits for role in roles)

    def restart(self) -> None:
        """The environments were reset."""
        self._episode_began = [self._clock] * len(self.roles)
        self.begin_episodes(list(range(len(self.roles))))

    def begin_episodes(self, envs: list[int]) -> None:
        for env in envs:
            self._longest_role = max(self._longest_role, 2 * (self._clock - self._episode_began[env]))
            self._episode_began[env] = self._clock
        self._assign(envs)

    def _assign(self, envs: list[int]) -> None:
        strategies = [strategy for strategy in self.strategies if strategy.is_on]
        self.is_mixed = bool(self._config.exploiter_share or strategies or self._n_exploiting or any(self._taking_part))
        if self._noise:
            self._noise.begin(envs)
            self.is_mixed |= self._config.noise_correlation > 0
        roles = list(self.roles)
        for env in envs:
            self._role_began[env] = self._clock
            if not self.is_mixed:
                continue
            role = self._scheduler.choose(self._random.rng)
            self._taking_part[env] = []
            if not role.is_alone:
                self._taking_part[env] = [own for own in strategies if own.begin(env, role)][::-1]
            roles[env] = role._replace(has_strategy=bool(self._taking_part[env]))
        self._set_roles(roles)
        self.has_exploited |= self._n_exploiting > 0

    def see(self, episodes: list[Episode]) -> None:
        strategies = [strategy for strategy in self.strategies if strategy.is_on]
        for episode in episodes:
            if not episode.role.is_alone:
                for strategy in strategies:
                    strategy.see(episode)

    def act(
        self,
        observations: Observations,
        raw_observations: Observations,
        episode_starts: np.ndarray,
        explorer: Actor,
        exploiter: Actor,
    ) -> Decision:
        # A task without episodes must not stay with one role.
        if self._clock - min(self._role_began) >= self._longest_role:
            exploited = self._exploits
            overdue = [env for env, began in enumerate(self._role_began) if self._clock - began >= self._longest_role]
            self._assign(overdue)
            # The explorer trains on its own steps alone, and so from a blank memory where it takes over.
            explorer.forget(exploited & ~self._exploits)
        self._clock += 1

        noise = self._noise.draw(self._config.noise_correlation, self._random.rng) if self._noise else None
        actions, log_probs = self._draw(observations, episode_starts, noise, explorer, exploiter)
        if self._noise and noise is not None:
            # An actor gives the density of independent noise. What acted is the noise given the last step's.
            takes_noise = np.where(self._exploits, exploiter.network.takes_noise, explorer.network.takes_noise)
            log_probs = log_probs + takes_noise * self._noise.log_ratios
        is_scripted = self._none_scripted
        masks = split_masks(observations)[1]
        for env, strategies in enumerate(self._taking_part):
            for strategy in strategies:
                mask = None if masks is None else masks[env]
                action = strategy.act(env, mask, raw_observations)
                if action is not None and (mask is None or is_legal(action, mask, choice_sizes(self._action_space))):
                    actions[env] = action
                    log_probs[env] = strategy.log_prob
                    is_scripted = is_scripted.copy()
                    is_scripted[env] = True
                    break
        return Decision(actions, log_probs, is_scripted, self.roles)

    def _draw(
        self,
        observations: Observations,
        episode_starts: np.ndarray,
        noise: np.ndarray | None,
        explorer: Actor,
        exploiter: Actor,
    ) -> tuple[np.ndarray, np.ndarray]:
        """A recurrent actor sees every step, whoever acts, so that its state covers the whole episode."""
        has_memory = explorer.state is not None or exploiter.state is not None
        if not has_memory:
            if not self._n_exploiting:
                return explorer.act(observations, episode_starts, noise)
            if self._n_exploiting == len(self.roles):
                return exploiter.act(observations, episode_starts, noise)
            if explorer.is_costly and exploiter.is_costly:
                return self._draw_apart(observations, episode_starts, noise, explorer, exploiter)
        actions, log_probs = explorer.act(observations, episode_starts, noise)
        own_actions, own_log_probs = exploiter.act(observations, episode_starts, noise)
        np.copyto(actions.T, own_actions.T, where=self._exploits)
        np.copyto(log_probs, own_log_probs, where=self._exploits)
        return actions, log_probs

    def _draw_apart(
        self,
        observations: Observations,
        episode_starts: np.ndarray,
        noise: np.ndarray | None,
        explorer: Actor,
        exploiter: Actor,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each actor sees only its own environments."""
        drawn = [
            actor.act(take(observations, own), episode_starts[own], None if noise is None else noise[own])
            for actor, own in [(explorer, ~self._exploits), (exploiter, self._exploits)]
        ]
        places = np.argsort(np.argsort(self._exploits, kind="stable"))
        actions, log_probs = (np.concatenate(parts)[places] for parts in zip(*drawn, strict=True))
        return actions, log_probs
