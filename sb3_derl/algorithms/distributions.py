"""Action distributions: a quick categorical one, and divergences between two policies."""

from collections.abc import Callable
from typing import Any

import torch as th
from stable_baselines3.common.distributions import CategoricalDistribution, Distribution
from torch.distributions import Bernoulli, Categorical, Normal

#: A policy's choices in a batch of states: a Gaussian, or log-probabilities for each independent choice.
Choices = Normal | list[th.Tensor]

_MMD_SAMPLES = 16
_LOWEST = th.finfo(th.float32).min


class QuickCategorical(CategoricalDistribution):
    """SB3's categorical distribution, without building and validating a ``torch.distributions`` object.

    The logits must be finite, as those of SB3's own policies are.
    """

    def __init__(self, action_dim: int) -> None:
        self.action_dim = action_dim
        self._minus_ones = -th.ones(action_dim)

    @property
    def distribution(self) -> Categorical:  # type: ignore[override]
        return Categorical(logits=self.log_probs)

    def proba_distribution(self, action_logits: th.Tensor) -> "QuickCategorical":
        self.log_probs = action_logits.log_softmax(dim=-1)
        return self

    def log_prob(self, actions: th.Tensor) -> th.Tensor:
        return self.log_probs.gather(1, actions.long().reshape(-1, 1)).view(-1)

    def entropy(self) -> th.Tensor:
        return (self.log_probs.exp() * self.log_probs).mv(self._minus_ones.to(self.log_probs))

    def sample(self) -> th.Tensor:
        return th.multinomial(self.log_probs.exp(), 1, replacement=True).view(-1)

    def mode(self) -> th.Tensor:
        return self.log_probs.argmax(dim=1)


def choices_of(distribution: Distribution) -> Choices:
    inner: Any = distribution.distribution
    if isinstance(inner, Normal):
        return inner
    if isinstance(inner, Bernoulli):
        return list(th.stack([th.zeros_like(inner.logits), inner.logits], dim=-1).log_softmax(dim=-1).unbind(dim=1))
    return [part.logits for part in (inner if isinstance(inner, list) else [inner])]


def kl(own: Any, other: Any) -> th.Tensor:
    """``KL(own || other)`` in each state."""
    if isinstance(own, Normal):
        return th.distributions.kl_divergence(own, other).sum(dim=1)
    terms = [p.exp() * (p.clamp(min=_LOWEST) - q.clamp(min=_LOWEST)) for p, q in zip(own, other, strict=True)]
    return th.cat(terms, dim=1).sum(dim=1)


def mmd(own: Any, other: Any) -> th.Tensor:
    """The squared maximum mean discrepancy in each state.

    For discrete choices that is ``sum((p - q)^2)``. For Gaussians it is estimated without bias from
    reparameterised samples, with an RBF kernel whose squared width is the number of action dimensions.
    """
    if not isinstance(own, Normal):
        return th.cat([(p.exp() - q.exp()).square() for p, q in zip(own, other, strict=True)], dim=1).sum(dim=1)

    def similarity(first: Normal, second: Normal) -> th.Tensor:
        gaps = first.rsample((_MMD_SAMPLES,))[:, None] - second.rsample((_MMD_SAMPLES,))[None]
        return (-0.5 * gaps.square().mean(dim=-1)).exp().mean(dim=(0, 1))

    return similarity(own, own) + similarity(other, other) - 2 * similarity(own, other)


DIVERGENCES: dict[str, Callable[[Choices, Choices], th.Tensor]] = {"kl": kl, "mmd": mmd}
