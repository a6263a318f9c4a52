"""Exploration by disagreement (Pathak et al., 2019)."""

import numpy as np
import torch as th
from torch import nn

from sb3_derl.common.arrays import as_array
from sb3_derl.common.checks import integer
from sb3_derl.rewards.learned import HEAD, LearnedReward, Loss, Rows

_SHARE_SEEN = 0.8


class Disagreement(LearnedReward):
    """The variance, among several forward models, of the predicted next embedding, averaged over its dimensions.

    The embedding is random and fixed. Each model trains on its own random four fifths of a batch. Where only noise
    is left to predict they all predict its mean, so the bonus fades there too.

    :param n_models: the size of the ensemble.
    """

    n_models: int = 5
    ortho_init: bool = True

    def _build(self) -> dict[str, nn.Module]:
        sizes = self.embedding_dim + self._actions.size, HEAD, self.embedding_dim
        models = nn.ModuleList(self._mlp(*sizes) for _ in range(integer("n_models", self.n_models, 2, 100)))
        return {"target": self._embedding(self.embedding_dim).requires_grad_(False), "models": models}

    def _predictions(self, rows: Rows) -> th.Tensor:
        """``[models, rows, embedding]``."""
        before = self.networks["target"](self._observations(rows.observations))
        inputs = th.cat([before, self._encoded_actions(rows)], dim=1)
        return th.stack([model(inputs) for model in self.networks["models"].children()])

    def _score(self, rows: Rows) -> np.ndarray:
        return as_array(self._predictions(rows)).var(axis=0).mean(axis=1)

    def _losses(self, rows: Rows) -> dict[str, Loss]:
        after = self.networks["target"](self._observations(rows.next_observations))
        errors = (self._predictions(rows) - after).square().sum(dim=2)
        seen = th.from_numpy(self.rng.random(errors.shape) < _SHARE_SEEN).to(self.device)
        return {"forward_loss": ((errors * seen).mean() / _SHARE_SEEN, 1.0)}
