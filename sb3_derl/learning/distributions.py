"""Action distributions: as plain tensors, and the divergences between two."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.distributions import Distribution
from torch.distributions import Bernoulli, Normal

from sb3_derl.common.masks import ILLEGAL

#: A policy in a batch of states: a Gaussian, or log-probabilities for each independent choice.
ActionDistribution = Normal | list[th.Tensor]

_LOG_TWO_PI = math.log(2 * math.pi)
_FEW_CHOICES = 64  # beyond this, noise for each costs more than a cumulative sum
_MMD_SAMPLES = 16
_LOWEST = th.finfo(th.float32).min


def from_sb3(distribution: Distribution) -> ActionDistribution:
    inner: Any = distribution.distribution
    if isinstance(inner, Normal):
        return inner
    if isinstance(inner, Bernoulli):
        return list(th.stack([th.zeros_like(inner.logits), inner.logits], dim=-1).log_softmax(dim=-1).unbind(dim=1))
    return [part.logits for part in (inner if isinstance(inner, list) else [inner])]


def masked(distribution: ActionDistribution, masks: th.Tensor | None) -> ActionDistribution:
    """The distribution over the legal actions alone."""
    if masks is None or isinstance(distribution, Normal):
        return distribution
    own = masks.split([part.shape[1] for part in distribution], dim=1)
    return [th.where(mask, part, ILLEGAL).log_softmax(dim=1) for part, mask in zip(distribution, own, strict=True)]


def draw(logits: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """One choice for each row, and its log-probability."""
    rows = np.arange(len(logits))
    if logits.shape[1] <= _FEW_CHOICES:
        actions = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
        return actions, logits[rows, actions] - np.logaddexp.reduce(logits, axis=1)
    logits = logits - logits.max(axis=1, keepdims=True)
    totals = np.exp(logits).cumsum(axis=1, dtype=np.float64)
    actions = (totals <= rng.random((len(logits), 1)) * totals[:, -1:]).sum(axis=1)
    return actions, logits[rows, actions] - np.log(totals[:, -1], dtype=np.float32)


def gaussian_log_prob(noise: Any, log_scales: Any) -> Any:
    """The log-density of standard normal ``noise`` once it is stretched by ``exp(log_scales)``: arrays or tensors."""
    return (-0.5 * (noise * noise + _LOG_TWO_PI) - log_scales).sum(1)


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


DIVERGENCES: dict[str, Callable[[ActionDistribution, ActionDistribution], th.Tensor]] = {"kl": kl, "mmd": mmd}
