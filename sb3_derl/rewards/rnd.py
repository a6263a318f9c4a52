"""Random network distillation (Burda et al., 2019)."""

import numpy as np
import torch as th
from torch import nn

from sb3_derl.common.arrays import Observations, as_array
from sb3_derl.common.checks import positive
from sb3_derl.rewards.learned import LearnedReward, Loss, Rows


class RND(LearnedReward):
    """The squared error with which a trained network predicts a frozen random one, on the next observation.

    :param loss_coef: scales the loss.
    """

    loss_coef: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        positive("loss_coef", self.loss_coef)

    def _build(self) -> dict[str, nn.Module]:
        target = self._embedding(self.embedding_dim).requires_grad_(False)
        return {"target": target, "predictor": self._embedding(self.embedding_dim)}

    def _error(self, observations: Observations) -> th.Tensor:
        inputs = self._observations(observations)
        return (self.networks["predictor"](inputs) - self.networks["target"](inputs)).square().sum(dim=1)

    def _score(self, rows: Rows) -> np.ndarray:
        return as_array(self._error(rows.next_observations))

    def _losses(self, rows: Rows) -> dict[str, Loss]:
        return {"prediction_loss": (self._error(rows.next_observations).mean(), self.loss_coef)}
