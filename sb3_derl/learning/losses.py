"""Losses as pure functions. Unless noted, a tensor has one row for each step, and the result is a scalar."""

import torch as th
from torch.nn import functional as F

from sb3_derl.common.returns import MAX_LOG_RATIO


def policy_gradient_loss(log_probs: th.Tensor, advantages: th.Tensor) -> th.Tensor:
    """``-E[A log pi(a|s)]``."""
    return -(advantages * log_probs).mean()


def clipped_surrogate_loss(log_ratios: th.Tensor, advantages: th.Tensor, clip: float) -> th.Tensor:
    """``-E[min(r A, clip(r, 1 - clip, 1 + clip) A)]`` (Schulman et al., 2017)."""
    ratios = log_ratios.clamp(max=MAX_LOG_RATIO).exp()
    return -th.min(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages).mean()


def value_loss(values: th.Tensor, returns: th.Tensor, weights: th.Tensor) -> th.Tensor:
    """``E[w (V - R)^2]``, summed over the value heads. All are ``[steps, heads]``, and weights ``[steps, 1]``."""
    return (weights * F.mse_loss(values, returns, reduction="none")).sum() / len(values)


def clipped_values(values: th.Tensor, old_values: th.Tensor, clip: float) -> th.Tensor:
    """Values that have moved no further than ``clip``."""
    return old_values + (values - old_values).clamp(-clip, clip)


def q_loss(errors: th.Tensor, huber: bool, weights: th.Tensor) -> th.Tensor:
    """``E[w L(Q(s, a) - y)]``, where ``L`` is the Huber loss or the square."""
    measured = F.smooth_l1_loss(errors, th.zeros_like(errors), reduction="none") if huber else errors.square()
    return (weights * measured).mean()


def critics_loss(values: th.Tensor, targets: th.Tensor) -> th.Tensor:
    """``0.5 E[(Q(s, a) - y)^2]``, summed over the critics. The values are ``[steps, critics]``."""
    return F.mse_loss(values, targets.detach()[:, None].expand_as(values)) * (0.5 * values.shape[1])


def soft_policy_loss(log_probs: th.Tensor, values: th.Tensor, temperature: float) -> th.Tensor:
    """``E[temperature log pi(a|s) - min Q(s, a)]``, for the policy's own actions (Haarnoja et al., 2018)."""
    return (temperature * log_probs - values.min(dim=1).values).mean()


def temperature_loss(log_temperature: th.Tensor, log_probs: th.Tensor, target_entropy: float) -> th.Tensor:
    """``-log(temperature) E[log pi(a|s) + target]``, which warms a policy that has too little entropy."""
    return (log_temperature * -(log_probs.detach().mean() + target_entropy)).sum()


def self_imitation_loss(log_probs: th.Tensor, advantages: th.Tensor) -> th.Tensor:
    """``-E[max(R - V, 0) log pi(a|s)]``: copy an action as far as it beat its state's value (Oh et al., 2018)."""
    return policy_gradient_loss(log_probs, advantages.clamp(min=0))


def lower_bound_loss(shortfalls: th.Tensor) -> th.Tensor:
    """``E[max(R - Q, 0)^2]``: a return that was reached is a lower bound on its action's value."""
    return shortfalls.clamp(min=0).square().mean()
