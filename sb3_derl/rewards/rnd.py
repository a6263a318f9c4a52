"""Random network distillation (Burda et al., 2019)."""

from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_derl.common.checks import positive
from sb3_derl.common.optim import as_array
from sb3_derl.common.transitions import Observations
from sb3_derl.rewards.learned import LearnedReward, Loss, Rows, scalar_loss


class RND(LearnedReward):
    """The squared error with which a trained network predicts a frozen random one, on the next observation.

    :param loss_coef: scales the loss.
    """

    def __init__(self, *args: Any, loss_coef: float = 1.0, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.loss_coef = positive("loss_coef", loss_coef)

    def _build(self) -> dict[str, nn.Module]:
        target = self._embedding(self.embedding_dim).requires_grad_(False)
        return {"target": target, "predictor": self._embedding(self.embedding_dim)}

    def _error(self, observations: Observations) -> th.Tensor:
        inputs = self._observations(observations)
        return (self.networks["predictor"](inputs) - self.networks["target"](inputs)).square().sum(dim=1)

    def _score(self, rows: Rows) -> np.ndarray:
        return as_array(self._error(rows.next_observations))

    def _losses(self, rows: Rows) -> dict[str, Loss]:
        return {"prediction_loss": scalar_loss(self._error(rows.next_observations).mean(), self.loss_coef)}
