"""What may be added to any learner's loss."""

from dataclasses import dataclass
from typing import Any

import torch as th

from sb3_derl.common.arrays import Observations
from sb3_derl.data.best_episodes import BestEpisodes
from sb3_derl.learning.distributions import DIVERGENCES
from sb3_derl.learning.learner import Learner, LossTerm


@dataclass
class Divergence(LossTerm):
    """``D(own policy, other policy)``, which draws a learner toward ``other``."""

    model: Any
    other: Learner
    name = "divergence_loss"

    def __call__(self, learner: Learner, observations: Observations, inputs: Any) -> th.Tensor:
        if learner.policy.squash_output != self.other.policy.squash_output:
            raise ValueError("A divergence coefficient cannot join a SAC learner to one of another kind")
        own = learner.choices(inputs)
        with th.no_grad():
            theirs = self.other.choices(self.other.inputs(observations))
        return DIVERGENCES[self.model.divergence](own, theirs).mean()


@dataclass
class Imitation(LossTerm):
    """The learner's own way to copy steps of the best episodes, for as long as those are offered."""

    episodes: BestEpisodes
    name = "imitation_loss"

    def __call__(self, learner: Learner, observations: Observations, inputs: Any) -> th.Tensor | None:
        examples = self.episodes.sample(learner.gamma, learner.random.rng)
        return learner.imitation_loss(examples) if examples else None
