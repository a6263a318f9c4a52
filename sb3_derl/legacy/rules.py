"""What ``"auto"`` meant for the decoupled algorithms of versions 1.0 and 1.1."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_derl.common.checks import scheduled
from sb3_derl.common.randomness import Randomness
from sb3_derl.data.episodes import Episode, Role
from sb3_derl.data.rollout import Sequences
from sb3_derl.data.storage_view import StorageView
from sb3_derl.exploration.config import DecouplingConfig
from sb3_derl.exploration.frontier import Frontier
from sb3_derl.exploration.old_scheduler import Experience, RewardWeights, Scheduler
from sb3_derl.learning.learner import Learner, LossTerm
from sb3_derl.learning.networks.base import Inputs
from sb3_derl.legacy.auto_weight import AutoWeight
from sb3_derl.legacy.best_episodes import BestEpisodes
from sb3_derl.legacy.payments import Payments
from sb3_derl.legacy.standings import Standings
from sb3_derl.legacy.state_keys import StateKeys

_USUAL_SHARE = 0.25
_USUAL_IMITATION_STEPS = 500
_MOST_CURIOSITY, _LEAST_CURIOSITY = 0.3, 0.03


@dataclass
class _Imitation(LossTerm):
    episodes: BestEpisodes
    config: DecouplingConfig
    name = "imitation_loss"

    @property
    def best_return(self) -> float | None:
        return self.episodes.kept[0]["task_return"] if self.episodes.kept else None

    def add(self, episode: Episode) -> None:
        self.episodes.add(episode, self.config.imitation_steps or _USUAL_IMITATION_STEPS)

    def state_dict(self) -> dict[str, Any]:
        return self.episodes.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.episodes.load_state_dict(state)

    def __call__(self, learner: Learner, sequences: Sequences, inputs: Inputs) -> th.Tensor | None:
        examples = self.episodes.sample(learner.config.gamma, learner.random.rng)
        if examples is None:
            return None
        returns = examples.returns(lambda observations: learner.state_values(Sequences(observations)))
        states = Sequences(examples.observations)
        advantages = (returns - learner.state_values(states)) / learner.network.popart.scale
        return learner.imitation_loss(states, examples.actions, returns, advantages)


class LegacyScheduler(Scheduler):
    """As the exploiter's episodes are rewarded, it gets more of them and the bonus fades.

    It also has that method's frontier and imitation, whose keys and episodes are stored in their own way.
    """

    def __init__(
        self,
        config: DecouplingConfig,
        storage: StorageView,
        reward_space: spaces.Space,
        action_space: spaces.Space,
        n_envs: int,
        random: Randomness,
    ) -> None:
        self._config = config
        self._n_envs = n_envs
        self._state_keys = StateKeys(reward_space)
        self._payments = Payments(n_envs)
        self._standings = Standings()
        self._auto_weight = AutoWeight(n_envs)
        self._best = BestEpisodes(storage, self._state_keys)
        self.frontier = Frontier(
            config, self._state_keys, action_space, n_envs, random, candidates=1, replays=0, shortcuts=0
        )

    def imitation(self, coef: Callable[[], float]) -> LossTerm:
        return _Imitation(coef, self._best, self._config)

    def restart(self) -> None:
        self._payments.restart(self._n_envs)

    def observe(self, experience: Experience) -> None:
        raw, rewards, bonus, episodes, gamma = experience
        outcomes = self._payments.add(raw)
        self._state_keys.observe(raw)
        if self._config.intrinsic_coef == "auto":
            self._auto_weight.observe(raw, rewards, bonus, gamma, outcomes)
        roles = {(episode.last_step, episode.env): episode.role for episode in episodes}
        for outcome in outcomes:
            role = roles[outcome.step, outcome.env]
            self._standings.add(outcome, role.exploits, not role.has_strategy)

    @property
    def _share_alone(self) -> float:
        return self._standings.share_alone if self._config.exploiter_share == "auto" else 0.0

    def choose(self, rng: np.random.Generator) -> Role:
        share = _USUAL_SHARE if isinstance(self._config.exploiter_share, str) else self._config.exploiter_share
        alone, lot = self._share_alone, rng.random()
        return Role(exploits=lot < alone + (1 - alone) * share, is_alone=lot < alone)

    def reward_weights(self, progress_remaining: float) -> RewardWeights:
        coef = self._config.extrinsic_coef
        extrinsic = 1.0 if coef == "auto" else scheduled("extrinsic_coef", coef, progress_remaining)
        if self._config.intrinsic_coef != "auto":
            return RewardWeights(
                scheduled("intrinsic_coef", self._config.intrinsic_coef, progress_remaining), extrinsic
            )
        intrinsic = self._auto_weight.weight(_MOST_CURIOSITY, _LEAST_CURIOSITY) if extrinsic else 1.0
        return RewardWeights(intrinsic, extrinsic, self._auto_weight.centre)

    def explorer_update_share(self) -> float:
        return 1 - self._share_alone

    def exploiter_divergence_coef(self) -> float:
        return self._standings.pull

    def logs(self) -> dict[str, float]:
        return {"exploiter_alone": self._share_alone}

    def memories(self) -> dict[str, Any]:
        return {
            "state_keys": self._state_keys,
            "payments": self._payments,
            "standings": self._standings,
            "auto_weight": self._auto_weight,
        }
