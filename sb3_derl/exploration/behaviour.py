"""Who acts: the explorer, unless an episode was given to the exploiter, or a strategy takes over."""

from abc import ABC, abstractmethod
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces

from sb3_derl.common.arrays import Observations, take
from sb3_derl.common.randomness import Randomness
from sb3_derl.data.episodes import MAX_STEPS, Episode
from sb3_derl.exploration.correlated_noise import CorrelatedNoise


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
    def act(self, env: int) -> Any:
        """The next action, or ``None`` to leave this step to others."""

    def see(self, episode: Episode) -> None:  # noqa: B027
        """Take in an episode that has ended, whoever acted in it."""


class Behaviour:
    """Draws each episode's roles. Of the strategies that take part, a later one has the first say."""

    def __init__(self, model: Any, random: Randomness, strategies: list[Strategy]) -> None:
        self._model, self._random, self.strategies = model, random, strategies
        self._exploits = np.zeros(model.n_envs, dtype=bool)
        self._any_exploits = False
        self._taking_part: list[list[Strategy]] = [[] for _ in range(model.n_envs)]
        self._ages = [0] * model.n_envs
        is_box = isinstance(model.action_space, spaces.Box)
        self._noise = CorrelatedNoise(model.n_envs, spaces.flatdim(model.action_space)) if is_box else None
        #: Whether anything but the explorer may be acting.
        self.is_mixed = False

    def begin_episodes(self, envs: list[int], raw_observations: Observations | None) -> None:
        share, strategies = self._model.exploiter_share, [strategy for strategy in self.strategies if strategy.is_on]
        if self._noise:
            self._noise.begin(envs)
        self.is_mixed = bool(share or strategies or self._any_exploits or any(self._taking_part))
        for env in envs if self.is_mixed else ():
            self._exploits[env] = exploits = self._random.rng.random() < share
            start = None if raw_observations is None else take(raw_observations, env)
            self._taking_part[env] = [strategy for strategy in strategies if strategy.begin(env, start, exploits)][::-1]
            self._ages[env] = 0
        self._any_exploits = bool(self._exploits.any())

    def act(self, observations: Observations, explorer: Actor, exploiter: Actor) -> tuple[np.ndarray, np.ndarray]:
        """An action for each environment, and the log-probability that whoever chose it gave it."""
        noise = self._noise and self._noise.draw(self._model.noise_correlation, self._random.rng)
        actions, log_probs = explorer.act(observations, self._random, noise)
        if self._any_exploits:
            own_actions, own_log_probs = exploiter.act(observations, self._random, noise)
            actions[self._exploits] = own_actions[self._exploits]
            log_probs[self._exploits] = own_log_probs[self._exploits]
        for env, strategies in enumerate(self._taking_part):
            for strategy in strategies:
                if (action := strategy.act(env)) is not None:
                    actions[env], log_probs[env] = action, strategy.log_prob
                    break
            self._ages[env] += 1
            if self._ages[env] % MAX_STEPS == 0:  # a task without episodes must not stay with one role
                self.begin_episodes([env], None)
        return actions, log_probs
