"""How a SAC learner runs its actor and critics."""

from typing import Any

import numpy as np
import torch as th
from stable_baselines3.sac import policies as sac
from torch.distributions import Normal

from sb3_derl.common.arrays import Observations, as_array
from sb3_derl.common.fast.mlp import fits, unnested
from sb3_derl.common.randomness import Randomness
from sb3_derl.learning.distributions import gaussian_log_prob
from sb3_derl.learning.networks import Network

_EPSILON = 1e-6  # SB3's, in the density of a squashed action


class SoftNetwork(Network):
    """Inside, actions run from -1 to 1. It acts in the environment's units, with densities to match."""

    def __init__(self, policy: Any) -> None:
        super().__init__(policy)
        low, high = policy.action_space.low.ravel(), policy.action_space.high.ravel()
        self._middle, self._half = low / 2 + high / 2, np.maximum(high / 2 - low / 2, 1e-30)
        self._log_volume = float(np.log(self._half).sum())

    def _gaussian(self, inputs: Any) -> tuple[th.Tensor, th.Tensor]:
        """The mean and the log of the deviation, before squashing."""
        actor = self._policy.actor
        mean, log_std, extra = actor.get_action_dist_params(inputs)
        if actor.use_sde:
            log_std = actor.action_dist.proba_distribution(mean, log_std, **extra).distribution.scale.log()
        return mean, log_std

    @th.no_grad()
    def _gaussian_arrays(self, observations: Observations) -> tuple[np.ndarray, ...]:
        return tuple(map(as_array, self._gaussian(self.inputs(observations))))

    def act(self, observations: Observations, random: Randomness, noise: Any = None) -> tuple[np.ndarray, np.ndarray]:
        if self._policy.actor.use_sde:
            with th.no_grad(), random:
                actions, log_probs = map(as_array, self.sample(self.inputs(observations)))
        else:
            mean, log_std = self._gaussian_arrays(observations)
            noise = random.rng.standard_normal(mean.shape, dtype=np.float32) if noise is None else noise
            actions = np.tanh(mean + np.exp(log_std) * noise)
            log_probs = gaussian_log_prob(noise, log_std + np.log(1 - actions * actions + _EPSILON))
        return self._middle + self._half * actions, log_probs - self._log_volume

    def sample(self, inputs: Any) -> tuple[th.Tensor, th.Tensor]:
        """Actions that gradients pass through, and their log-probabilities."""
        return self._policy.actor.action_log_prob(inputs)

    def values(self, inputs: Any, actions: th.Tensor, target: bool = False) -> th.Tensor:
        """``[steps, critics]``."""
        return self.in_units(
            th.cat((self._policy.critic_target if target else self._policy.critic)(inputs, actions), 1)
        )

    def choices(self, inputs: Any) -> Normal:
        mean, log_std = self._gaussian(inputs)
        return Normal(mean, log_std.exp(), validate_args=False)

    def log_probs(self, inputs: Any, actions: th.Tensor) -> th.Tensor:
        middle, half = (th.as_tensor(x, dtype=th.float32, device=self._device) for x in (self._middle, self._half))
        actions = ((actions - middle) / half).clamp(-1 + _EPSILON, 1 - _EPSILON)
        squashing = (1 - actions.square() + _EPSILON).log()
        return (self.choices(inputs).log_prob(actions.atanh()) - squashing).sum(dim=1) - self._log_volume

    def _critics(self) -> list[Any]:
        return [*self._policy.critic.q_networks, *self._policy.critic_target.q_networks]

    def first_layers(self) -> list[Any]:
        actor = self._policy.actor
        heads = unnested([actor.mu])[:1] + ([] if actor.use_sde else [actor.log_std])
        return [*(actor.latent_pi[:1] or heads), *(critic[0] for critic in self._critics())]

    def value_heads(self) -> list[Any]:
        return [critic[-1] for critic in self._critics()]


class MlpSoftNetwork(SoftNetwork):
    def __init__(self, policy: Any) -> None:
        super().__init__(policy)
        self._body = self._chain(policy.actor.latent_pi)
        self._mean, self._spread = self._chain([policy.actor.mu]), self._chain([policy.actor.log_std])
        self._online, self._target = (
            list(map(self._chain, c.q_networks)) for c in (policy.critic, policy.critic_target)
        )

    def prepare(self) -> None:
        for chain in (self._body, self._mean, self._spread):
            chain.prepare()

    def _gaussian(self, inputs: Any) -> tuple[th.Tensor, th.Tensor]:
        hidden = self._body(inputs)
        return self._mean(hidden), self._spread(hidden).clamp(sac.LOG_STD_MIN, sac.LOG_STD_MAX)

    def _gaussian_arrays(self, observations: Observations) -> tuple[np.ndarray, ...]:
        hidden = self._body.numpy(observations)
        return self._mean.on(hidden), self._spread.on(hidden).clip(sac.LOG_STD_MIN, sac.LOG_STD_MAX)

    def sample(self, inputs: Any) -> tuple[th.Tensor, th.Tensor]:
        mean, log_std = self._gaussian(inputs)
        noise = th.randn_like(mean)
        actions = th.addcmul(mean, log_std.exp(), noise).tanh()
        return actions, gaussian_log_prob(noise, log_std + (1 - actions.square() + _EPSILON).log())

    def values(self, inputs: Any, actions: th.Tensor, target: bool = False) -> th.Tensor:
        both = th.cat([inputs, actions], dim=1)
        return self.in_units(th.cat([critic(both) for critic in (self._target if target else self._online)], dim=1))


def soft_network(policy: Any) -> SoftNetwork:
    classes = (sac.SACPolicy, sac.MultiInputPolicy)
    is_plain = type(policy) in classes and not policy.actor.use_sde and len(policy.actor.latent_pi) > 0
    is_plain = is_plain and fits(policy, classes, [*policy.actor.latent_pi, *policy.critic.q_networks])
    return (MlpSoftNetwork if is_plain else SoftNetwork)(policy)
