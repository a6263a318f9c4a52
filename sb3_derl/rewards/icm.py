"""The intrinsic curiosity module (Pathak et al., 2017)."""

import numpy as np
import torch as th
from torch import nn

from sb3_derl.common.arrays import as_array, join
from sb3_derl.common.checks import number
from sb3_derl.data.transitions import Transitions
from sb3_derl.rewards.learned import HEAD, LearnedReward, Loss, Rows


class InverseDynamicsReward(LearnedReward):
    """A reward whose embedding learns to tell which action led from one observation to the next."""

    def _build(self) -> dict[str, nn.Module]:
        inverse = self._mlp(2 * self.embedding_dim, HEAD, self._actions.size)
        return {"embedding": self._embedding(self.embedding_dim), "inverse": inverse}

    def _embed(self, rows: Rows) -> tuple[th.Tensor, ...]:
        """The embeddings before and after each action."""
        both = self._observations(join([rows.observations, rows.next_observations]))
        return self.networks["embedding"](both).chunk(2)

    def _lasting(self, transitions: Transitions) -> np.ndarray | float:
        return 1.0

    def _losses(self, rows: Rows) -> dict[str, Loss]:
        before, after = self._embed(rows)
        return {"inverse_loss": (self._inverse_loss(before, after, self._encoded_actions(rows)), 1.0)}

    def _inverse_loss(self, before: th.Tensor, after: th.Tensor, actions: th.Tensor) -> th.Tensor:
        return self._actions.loss(self.networks["inverse"](th.cat([before, after], dim=1)), actions)


class ICM(InverseDynamicsReward):
    """Half the squared error with which the next embedding is predicted from this one and the action.

    :param forward_coef: the weight of that error in the loss.
    :param inverse_coef: the weight of the error in naming the action.
    :param detach_target: if false, the forward loss also moves the embedding that it predicts.
    """

    forward_coef: float = 0.2
    inverse_coef: float = 0.8
    detach_target: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        number("forward_coef", self.forward_coef, 0)
        number("inverse_coef", self.inverse_coef, 0)

    def _build(self) -> dict[str, nn.Module]:
        return {
            **super()._build(),
            "dynamics": self._mlp(self.embedding_dim + self._actions.size, HEAD, self.embedding_dim),
        }

    def _forward(self, rows: Rows) -> tuple[th.Tensor, ...]:
        """The two embeddings, the encoded actions, and half the squared error of the predicted second embedding."""
        if rows.outputs is None:
            (before, after), actions = self._embed(rows), self._encoded_actions(rows)
            predicted = self.networks["dynamics"](th.cat([before, actions], dim=1))
            target = after.detach() if self.detach_target else after
            rows.outputs = before, after, actions, 0.5 * (predicted - target).square().sum(dim=1)
        return rows.outputs

    def _lasting(self, transitions: Transitions) -> np.ndarray:
        return self._scores(transitions)

    def _score(self, rows: Rows) -> np.ndarray:
        return as_array(self._forward(rows)[3])

    def _losses(self, rows: Rows) -> dict[str, Loss]:
        before, after, actions, errors = self._forward(rows)
        return {
            "forward_loss": (errors.mean(), self.forward_coef),
            "inverse_loss": (self._inverse_loss(before, after, actions), self.inverse_coef),
        }
