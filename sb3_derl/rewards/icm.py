"""The intrinsic curiosity module (Pathak et al., 2017)."""

from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_derl.common.checks import number
from sb3_derl.common.extractors import Mlp
from sb3_derl.common.optim import as_array, sloped
from sb3_derl.common.transitions import join
from sb3_derl.rewards.learned import LearnedReward, Loss, Rows

_HEAD = 64


class InverseDynamicsReward(LearnedReward):
    """A reward whose embedding learns to tell which action led from one observation to the next."""

    def _build(self) -> dict[str, nn.Module]:
        inverse = Mlp(2 * self.embedding_dim, _HEAD, self._actions.size)
        return {"embedding": self._embedding(self.embedding_dim), "inverse": inverse}

    def _embed(self, rows: Rows) -> tuple[th.Tensor, ...]:
        """The embeddings before and after each action."""
        both = self._observations(join([rows.observations, rows.next_observations]))
        return self.networks["embedding"](both).chunk(2)

    def _inverse_loss(self, before: th.Tensor, after: th.Tensor, actions: np.ndarray, weight: float) -> Loss:
        predictions = self.networks["inverse"](th.cat([before, after], dim=1))
        loss, slopes = self._actions.loss(as_array(predictions), actions)
        return loss / len(actions), sloped(predictions, slopes * (weight / len(actions)))


class ICM(InverseDynamicsReward):
    """Half the squared error with which the next embedding is predicted from this one and the action.

    :param forward_coef: the weight of that error in the loss.
    :param inverse_coef: the weight of the error in naming the action.
    """

    def __init__(self, *args: Any, forward_coef: float = 0.2, inverse_coef: float = 0.8, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.forward_coef = number("forward_coef", forward_coef, 0)
        self.inverse_coef = number("inverse_coef", inverse_coef, 0)

    def _build(self) -> dict[str, nn.Module]:
        return {**super()._build(), "dynamics": Mlp(self.embedding_dim + self._actions.size, _HEAD, self.embedding_dim)}

    def _forward(self, rows: Rows) -> tuple[th.Tensor, th.Tensor, np.ndarray, th.Tensor, np.ndarray]:
        """The two embeddings, the encoded actions, the predicted second embedding, and its errors."""
        if rows.outputs is None:
            (before, after), actions = self._embed(rows), self._actions(rows.actions)
            predicted = self.networks["dynamics"](th.cat([before, th.from_numpy(actions).to(self.device)], dim=1))
            rows.outputs = before, after, actions, predicted, as_array(predicted) - as_array(after)
        return rows.outputs

    def _score(self, rows: Rows) -> np.ndarray:
        return 0.5 * np.square(self._forward(rows)[4]).sum(axis=1)

    def _losses(self, rows: Rows) -> dict[str, Loss]:
        before, after, actions, predicted, errors = self._forward(rows)
        forward = 0.5 * float(np.vdot(errors, errors)) / len(errors)
        return {
            "forward_loss": (forward, sloped(predicted, errors * (self.forward_coef / len(errors)))),
            "inverse_loss": self._inverse_loss(before, after, actions, self.inverse_coef),
        }
