"""The intrinsic curiosity module (Pathak et al., 2017)."""

from typing import Any

import torch as th
from stable_baselines3.common.torch_layers import create_mlp
from torch import nn
from torch.nn import functional as F

from sb3_derl.common.checks import number
from sb3_derl.common.transitions import join
from sb3_derl.rewards.learned import LearnedReward, Rows

_HEAD = [64]


class InverseDynamicsReward(LearnedReward):
    """A reward whose embedding learns to tell which action led from one observation to the next."""

    def _build(self) -> dict[str, nn.Module]:
        inverse = nn.Sequential(*create_mlp(2 * self.embedding_dim, self._actions.size, _HEAD))
        return {"embedding": self._embedding(self.embedding_dim), "inverse": inverse}

    def _embed(self, rows: Rows) -> tuple[th.Tensor, ...]:
        """The embeddings before and after each action."""
        both = self._observations(join([rows.observations, rows.next_observations]))
        return self.networks["embedding"](both).chunk(2)

    def _inverse_loss(self, before: th.Tensor, after: th.Tensor, actions: th.Tensor) -> th.Tensor:
        return self._actions.loss(self.networks["inverse"](th.cat([before, after], dim=1)), actions)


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
        dynamics = create_mlp(self.embedding_dim + self._actions.size, self.embedding_dim, _HEAD)
        return {**super()._build(), "dynamics": nn.Sequential(*dynamics)}

    def _predict(self, before: th.Tensor, actions: th.Tensor) -> th.Tensor:
        return self.networks["dynamics"](th.cat([before, actions], dim=1))

    def _score(self, rows: Rows) -> th.Tensor:
        before, after = self._embed(rows)
        return 0.5 * (self._predict(before, self._actions(rows.actions)) - after).square().sum(dim=1)

    def _losses(self, rows: Rows) -> tuple[th.Tensor, dict[str, th.Tensor]]:
        (before, after), actions = self._embed(rows), self._actions(rows.actions)
        forward = F.mse_loss(self._predict(before, actions), after.detach()) * (0.5 * self.embedding_dim)
        inverse = self._inverse_loss(before, after, actions)
        loss = th.add(self.forward_coef * forward, inverse, alpha=self.inverse_coef)
        return loss, {"forward_loss": forward, "inverse_loss": inverse}
