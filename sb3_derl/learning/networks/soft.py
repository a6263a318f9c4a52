"""SAC's actor and critics."""

import numpy as np
import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN
from torch import nn
from torch.distributions import Normal

from sb3_derl.common.arrays import Observations, as_array, as_tensors
from sb3_derl.common.overrides import overridden_methods
from sb3_derl.common.randomness import Randomness
from sb3_derl.data.rollout import Sequences
from sb3_derl.learning.distributions import gaussian_log_prob
from sb3_derl.learning.networks.base import Action, Inputs, Network, last_layer

_EPSILON = 1e-6  # SB3's, in the density of a squashed action


class SoftNetwork(Network):
    """Inside, actions run from -1 to 1. It acts in the environment's units, with densities to match."""

    def __init__(self, policy: BasePolicy, role: str, scale_inputs: bool = False) -> None:
        super().__init__(policy, role, scale_inputs)
        low = self.policy.action_space.low.ravel()
        high = self.policy.action_space.high.ravel()
        self._middle = low / 2 + high / 2
        self._half_width = np.maximum(high / 2 - low / 2, 1e-30)
        self._log_volume = float(np.log(self._half_width).sum())

    def _gaussian(self, inputs: Inputs) -> tuple[th.Tensor, th.Tensor]:
        """The mean and the log of the deviation, before squashing."""
        if self.takes_the_shortcut:
            hidden = self._chains["body"](inputs.observations)
            return self._chains["mean"](hidden), self._chains["log_std"](hidden).clamp(LOG_STD_MIN, LOG_STD_MAX)
        actor = self.policy.actor
        mean, log_std, extra = actor.get_action_dist_params(inputs.observations)
        if actor.use_sde:
            log_std = actor.action_dist.proba_distribution(mean, log_std, **extra).distribution.scale.log()
        return mean, log_std

    def _gaussian_arrays(self, observations: Observations) -> tuple[np.ndarray, np.ndarray]:
        if self.takes_the_shortcut:
            hidden = self._chains["body"].numpy(self._rows(observations))
            log_std = np.minimum(np.maximum(self._chains["log_std"].numpy(hidden), LOG_STD_MIN), LOG_STD_MAX)
            return self._chains["mean"].numpy(hidden), log_std
        with th.no_grad():
            mean, log_deviation = self._gaussian(self.inputs(Sequences(observations)))
        return as_array(mean), as_array(log_deviation)

    def act(
        self,
        observations: Observations,
        random: Randomness,
        noise: np.ndarray | None = None,
        state: np.ndarray | None = None,
    ) -> Action:
        if self._draws_its_own:
            with th.no_grad(), random:
                actions = self.policy.predict(self._clipped(observations))[0].reshape(-1, len(self._middle))
                log_probs = self.log_probs(self.inputs(Sequences(observations)), self.action_tensor(actions))
            return Action(actions, as_array(log_probs))
        mean, log_std = self._gaussian_arrays(observations)
        if noise is None:
            noise = random.rng.standard_normal(mean.shape, dtype=np.float32)
        squashed = np.tanh(mean + np.exp(log_std) * noise)
        densities = gaussian_log_prob(noise, log_std + np.log(1 - squashed * squashed + _EPSILON))
        return Action(self._middle + self._half_width * squashed, densities - self._log_volume)

    @property
    def takes_noise(self) -> bool:
        return not self._draws_its_own

    def sample(self, inputs: Inputs) -> tuple[th.Tensor, th.Tensor]:
        """Actions that gradients pass through, and their log-probabilities."""
        if not self.takes_the_shortcut:
            return self.policy.actor.action_log_prob(inputs.observations)
        mean, log_std = self._gaussian(inputs)
        noise = th.randn_like(mean)
        actions = th.addcmul(mean, log_std.exp(), noise).tanh()
        return actions, gaussian_log_prob(noise, log_std + (1 - actions.square() + _EPSILON).log())

    def q_values(self, inputs: Inputs, actions: th.Tensor, target: bool = False) -> th.Tensor:
        """``[steps, critics]``, in the reward's units. For the actor's own actions, only the actor gets gradients."""
        critic = self.policy.critic_target if target else self.policy.critic
        if not self.takes_the_shortcut:
            return th.cat(critic(inputs.observations, actions), dim=1)
        both = th.cat([inputs.observations, actions], dim=1)
        chains = [self._chains[f"{'target' if target else 'critic'}{index}"] for index in range(critic.n_critics)]
        return th.cat([chain(both, trains=not actions.requires_grad) for chain in chains], dim=1)

    def distribution(self, inputs: Inputs) -> Normal:
        mean, log_std = self._gaussian(inputs)
        return Normal(mean, log_std.exp(), validate_args=False)

    def squashed(self, actions: th.Tensor) -> th.Tensor:
        """From the environment's units."""
        return (actions - self.tensor(self._middle)) / self.tensor(self._half_width)

    def log_probs(self, inputs: Inputs, actions: th.Tensor) -> th.Tensor:
        squashed = self.squashed(actions).clamp(-1 + _EPSILON, 1 - _EPSILON)
        squashing = (1 - squashed.square() + _EPSILON).log()
        return (self.distribution(inputs).log_prob(squashed.atanh()) - squashing).sum(dim=1) - self._log_volume

    def inspect(self) -> None:
        actor = self.policy.actor
        of_the_policy = overridden_methods(self.policy)
        for name in sorted(of_the_policy & {"scale_action", "unscale_action"}):
            raise ValueError(f"{name} cannot be overridden: the replay maps actions linearly. Use an action wrapper.")
        overridden = of_the_policy | overridden_methods(actor)
        has_own_way = overridden & {"predict", "_predict", "forward"} or overridden_methods(actor.action_dist)
        self._draws_its_own = actor.use_sde or bool(has_own_way)
        super().inspect()

    def _run_everything(self, observations: Observations) -> None:
        tensors = as_tensors(observations, self.device)
        actions = self.policy.actor(tensors, deterministic=True)
        self.policy.critic(tensors, actions)
        self.policy.critic_target(tensors, actions)

    def _critics(self) -> list[nn.Sequential]:
        return [*self.policy.critic.q_networks, *self.policy.critic_target.q_networks]

    def _value_heads(self) -> list[nn.Module]:
        if "forward" in overridden_methods(self.policy.critic):
            return []
        return [last_layer(critic) for critic in self._critics()]

    def _mlps(self) -> dict[str, list[nn.Module]]:
        actor = self.policy.actor
        mlps = {"body": [*actor.latent_pi], "mean": [actor.mu], "log_std": [actor.log_std]}
        for name, critic in [("critic", self.policy.critic), ("target", self.policy.critic_target)]:
            mlps |= {f"{name}{index}": [*network] for index, network in enumerate(critic.q_networks)}
        return mlps

    def _has_a_shortcut(self) -> bool:
        return not self._draws_its_own and super()._has_a_shortcut()
