"""Who acts: the explorer, unless an episode was given to the exploiter, or a strategy takes over."""

from abc import ABC, abstractmethod
from collections import defaultdict
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import spaces

from sb3_derl.common.arrays import Observations, take
from sb3_derl.common.masks import choice_sizes, is_legal, split_masks
from sb3_derl.common.randomness import Randomness
from sb3_derl.data.episodes import MAX_STEPS, Episode
from sb3_derl.data.payments import Outcome
from sb3_derl.exploration.correlated_noise import CorrelatedNoise
from sb3_derl.exploration.standings import Standings

_USUAL_SHARE = 0.25


class Actor(Protocol):
    def act(self, observations: Observations, random: Randomness, noise: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """An action for each environment, flat and unclipped, and its log-probability."""


class Strategy(ABC):
    """May take over some of an episode's actions. It reads its settings from ``model``."""

    #: The log-probability that its actions are recorded with.
    log_prob = 0.0

    def __init__(self, model: Any, random: Randomness) -> None:
        self.model, self.random = model, random

    @property
    @abstractmethod
    def is_on(self) -> bool: ...

    @abstractmethod
    def begin(self, env: int, start: Observations | None, exploits: bool) -> bool:
        """Whether it takes part in the episode that begins at ``start``. With ``None``, a long one goes on."""

    @abstractmethod
    def act(self, env: int, mask: np.ndarray | None) -> Any:
        """The next action, or ``None`` to leave this step to others. One that ``mask`` forbids is not taken."""

    def see(self, episode: Episode) -> None:  # noqa: B027
        """Take in an episode that has ended, unless the exploiter had it to itself."""


class Roles(NamedTuple):
    """Who acted in an episode."""

    exploited: bool
    is_undisturbed: bool  # no strategy took part
    was_alone: bool  # the exploiter had it to itself


class Behaviour:
    """Draws each episode's roles. Of the strategies that take part, a later one has the first say."""

    def __init__(self, model: Any, random: Randomness, strategies: list[Strategy], standings: Standings) -> None:
        self._model, self._random, self.strategies, self._standings = model, random, strategies, standings
        self._ended: list[list[Roles]] = [[] for _ in range(model.n_envs)]
        self.exploits = np.zeros(model.n_envs, dtype=bool)
        self._any_exploits = self._all_exploit = False
        self._is_alone = [False] * model.n_envs
        self._taking_part: list[list[Strategy]] = [[] for _ in range(model.n_envs)]
        self._ages = [0] * model.n_envs
        is_box = isinstance(model.action_space, spaces.Box)
        self._noise = CorrelatedNoise(model.n_envs, spaces.flatdim(model.action_space)) if is_box else None
        #: Whether anything but the explorer may be acting.
        self.is_mixed = False

    def begin_episodes(self, envs: list[int], raw_observations: Observations | None) -> None:
        share, strategies = self._model.exploiter_share, [strategy for strategy in self.strategies if strategy.is_on]
        share_is_auto = share == "auto"
        share, alone = (_USUAL_SHARE, self._standings.share_alone) if share_is_auto else (share, 0.0)
        if self._noise:
            self._noise.begin(envs)
        self.is_mixed = bool(share or strategies or self._any_exploits or any(self._taking_part))
        self.exploits = self.exploits.copy()  # whoever holds the old roles keeps them
        for env in envs:
            if raw_observations is not None:
                self._ended[env].append(
                    Roles(bool(self.exploits[env]), not self._taking_part[env], self._is_alone[env])
                )
            if not self.is_mixed:
                continue
            lot, self._ages[env] = self._random.rng.random(), 0
            self._is_alone[env] = lot < alone
            self.exploits[env] = exploits = lot < alone + (1 - alone) * share
            start = None if raw_observations is None else take(raw_observations, env)
            self._taking_part[env] = [s for s in strategies if lot >= alone and s.begin(env, start, exploits)][::-1]
        count = int(np.count_nonzero(self.exploits))
        self._any_exploits, self._all_exploit = count > 0, count == len(self._ages) and share_is_auto

    def restart(self, raw_observations: Observations) -> None:
        """The environments were reset."""
        self.begin_episodes(list(range(len(self._ended))), raw_observations)
        for roles in self._ended:
            roles.clear()

    def see(self, outcomes: list[Outcome], episodes: list[Episode]) -> None:
        """Take in the episodes that have ended since the last call: how they went, and their steps."""
        strategies, by_env = [s for s in self.strategies if s.is_on], defaultdict(list)
        for outcome in outcomes:
            roles = self._ended[outcome.env].pop(0)
            by_env[outcome.env].append(roles)
            self._standings.add(outcome, roles.exploited, roles.is_undisturbed)
        for episode in episodes:
            if not by_env[episode.env].pop(0).was_alone:
                for strategy in strategies:
                    strategy.see(episode)

    def act(self, observations: Observations, explorer: Actor, exploiter: Actor) -> tuple[np.ndarray, np.ndarray]:
        """An action for each environment, and the log-probability that whoever chose it gave it."""
        noise = self._noise and self._noise.draw(self._model.noise_correlation, self._random.rng)
        actions, log_probs = (exploiter if self._all_exploit else explorer).act(observations, self._random, noise)
        if self._any_exploits and not self._all_exploit:
            own_actions, own_log_probs = exploiter.act(observations, self._random, noise)
            np.copyto(actions.T, own_actions.T, where=self.exploits)
            np.copyto(log_probs, own_log_probs, where=self.exploits)
        masks = split_masks(observations)[1]
        for env, strategies in enumerate(self._taking_part):
            for strategy in strategies:
                mask = None if masks is None else masks[env]
                action = strategy.act(env, mask)
                if action is not None and (
                    mask is None or is_legal(action, mask, choice_sizes(self._model.action_space))
                ):
                    actions[env], log_probs[env] = action, strategy.log_prob
                    break
            self._ages[env] += 1
            if self._ages[env] % MAX_STEPS == 0:  # a task without episodes must not stay with one role
                self.begin_episodes([env], None)
        return actions, log_probs
