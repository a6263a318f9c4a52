"""Regularisation of one learner's policy toward the other's (Schäfer et al., 2021)."""

from dataclasses import dataclass

import torch as th

from sb3_derl.data.rollout import Sequences
from sb3_derl.learning.distributions import DIVERGENCES
from sb3_derl.learning.learner import Learner, LossTerm
from sb3_derl.learning.networks.base import Inputs, Network


@dataclass
class Divergence(LossTerm):
    """``D(own policy, other policy)``, where the setting ``divergence`` names ``D``."""

    other: Network
    name = "divergence_loss"

    def __call__(self, learner: Learner, sequences: Sequences, inputs: Inputs) -> th.Tensor:
        if learner.policy.squash_output != self.other.policy.squash_output:
            raise ValueError("A divergence coefficient cannot join a SAC learner to one of another kind")
        own = learner.network.distribution(inputs)
        with th.no_grad():
            theirs = self.other.distribution(self.other.inputs(sequences))
        return DIVERGENCES[self.config.divergence](own, theirs).mean()
