"""The SAC update (Haarnoja et al., 2018), with n-step returns."""

import math
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import SAC
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.sac.policies import SACPolicy

from sb3_derl.common.arrays import as_array
from sb3_derl.common.randomness import Randomness
from sb3_derl.data.rollout import Sequences
from sb3_derl.learning import losses
from sb3_derl.learning.config import RELATIVE, SACConfig
from sb3_derl.learning.learner import Task
from sb3_derl.learning.networks.base import Inputs, Network
from sb3_derl.learning.networks.soft import SoftNetwork
from sb3_derl.learning.off_policy import OffPolicyLearner, TargetNetwork

_FIRST_RELATIVE_TEMPERATURE = 0.01
_CLONING_TEMPERATURE = 0.002
_GUIDE_COEF = 3.0
_LEAST_PACE = 0.1


class SACLearner(OffPolicyLearner[SACConfig, SoftNetwork]):
    stock = SAC
    policy_base = SACPolicy
    config_class = SACConfig

    def __init__(self, config: SACConfig, algorithm: BaseAlgorithm, network: SoftNetwork, random: Randomness) -> None:
        super().__init__(config, algorithm, network, random)
        self._target = TargetNetwork(self.policy.critic, self.policy.critic_target)
        self._log_temperature: th.Tensor = self.algorithm.log_ent_coef
        self._temperature_optimizer: th.optim.Optimizer = self.algorithm.ent_coef_optimizer
        self._started_from: str | None = None
        if config.target_entropy == "auto":
            config.target_entropy = self._target_entropy()

    def update(self, gradient_steps: int = 1, batch_size: int = 64) -> None:
        config, network = self.config, self.network
        network.set_training(True)
        for _ in range(gradient_steps):
            sample = self.sample(batch_size)
            if config.use_sde:
                self.policy.actor.reset_noise()
            sequences = Sequences(sample.observations)
            inputs = network.inputs(sequences)
            trains_actor = self.n_updates % config.policy_delay == 0
            if trains_actor:
                actions, log_probs = network.sample(inputs)

            # The critics
            temperature = self.temperature()
            is_relative = config.ent_coef == RELATIVE
            last_values = self._soft_values(Sequences(sample.last_observations), 0.0 if is_relative else temperature)
            targets = sample.returns + sample.last_discounts * last_values
            self.update_value_normalization(targets)
            scale = network.popart.scale
            values = network.q_values(inputs, network.tensor(sample.actions))
            critic_loss = losses.critics_loss(values, network.tensor(targets))
            self.descend(self.policy.critic.optimizer, critic_loss / scale**2)
            self.losses.update(critic_loss=critic_loss, ent_coef=temperature)

            # The actor, and the temperature
            if trains_actor:
                in_reward_units = temperature * scale if is_relative else temperature
                actor_loss = losses.soft_policy_loss(log_probs, network.q_values(inputs, actions), in_reward_units)
                pace = max(1 - self.guide_weight, _LEAST_PACE)
                self._descend_actor(self.with_terms(pace * actor_loss / scale, sequences, inputs), pace)
                self.losses["actor_loss"] = actor_loss
            # A skill that a guide keeps may not survive the noise of the target entropy.
            if trains_actor and isinstance(config.ent_coef, str) and not self.guide_weight:
                temperature_loss = losses.temperature_loss(self._log_temperature, log_probs, self._target_entropy())
                self.descend(self._temperature_optimizer, temperature_loss)
                self.losses["ent_coef_loss"] = temperature_loss

            if self.n_updates % config.target_update_interval == 0:
                self._target.polyak_update(config.tau)
            self.n_updates += 1

    def _descend_actor(self, loss: th.Tensor, pace: float) -> None:
        """Adam's steps are as long for noise as for a signal, so an actor that a guide holds takes shorter ones."""
        optimizer = self.policy.actor.optimizer
        rates = [group["lr"] for group in optimizer.param_groups]
        try:
            for group in optimizer.param_groups:
                group["lr"] *= pace
            self.descend(optimizer, loss)
        finally:
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                group["lr"] = rate

    @th.no_grad()
    def _soft_values(self, sequences: Sequences, temperature: float) -> np.ndarray:
        """``min Q(s, a) - temperature * log pi(a|s)`` for one action drawn, by the target critics."""
        inputs = self.network.inputs(sequences)
        actions, log_probs = self.network.sample(inputs)
        values = as_array(self.network.q_values(inputs, actions, target=True))
        return values.min(axis=1) - temperature * as_array(log_probs)

    def state_values(self, sequences: Sequences) -> np.ndarray:
        return self._soft_values(sequences, 0.0)

    def imitation_loss(
        self, sequences: Sequences, actions: np.ndarray, returns: np.ndarray, advantages: np.ndarray
    ) -> th.Tensor:
        network = self.network
        log_probs = network.log_probs(network.inputs(sequences), network.action_tensor(actions))
        return losses.self_imitation_loss(log_probs, network.tensor(advantages))

    def cloning_loss(self, inputs: Inputs, actions: th.Tensor) -> th.Tensor:
        return self._distance(inputs, self.network.squashed(actions))

    def guide_loss(self, guide: SoftNetwork, sequences: Sequences, inputs: Inputs) -> th.Tensor:
        with th.no_grad():
            greedy = guide.distribution(guide.inputs(sequences)).loc.tanh()
        return _GUIDE_COEF * self._distance(inputs, greedy)

    def _distance(self, inputs: Inputs, targets: th.Tensor) -> th.Tensor:
        """``E[|greedy action - target|^2 + sigma^2 - temperature log sigma]``, so it narrows the noise too.

        The likelihood would chase actions at their bounds, which lie infinitely far away before squashing.
        """
        gaussian = self.network.distribution(inputs)
        of_the_noise = gaussian.scale.square() - _CLONING_TEMPERATURE * gaussian.scale.log()
        return ((gaussian.loc.tanh() - targets).square() + of_the_noise).sum(dim=1).mean()

    def _target_entropy(self) -> float:
        entropy = self.config.target_entropy
        return -float(spaces.flatdim(self.algorithm.action_space)) if isinstance(entropy, str) else entropy

    def temperature(self) -> float:
        setting = self.config.ent_coef
        if not isinstance(setting, str):
            return setting
        if setting != self._started_from:
            self._started_from = setting
            first = _FIRST_RELATIVE_TEMPERATURE if setting == RELATIVE else float(setting.partition("_")[2] or 1)
            self._log_temperature.detach().fill_(math.log(first))
        return math.exp(self._log_temperature.item())

    def _temperature_attributes(self) -> dict[str, Any]:
        """As SAC has them: the first two for a learned temperature, and the last for a fixed one."""
        temperature = self.temperature()
        if isinstance(self.config.ent_coef, str):
            return {"log_ent_coef": self._log_temperature, "ent_coef_optimizer": self._temperature_optimizer}
        fixed = th.tensor(temperature, device=self.network.device)
        return {"log_ent_coef": None, "ent_coef_optimizer": None, "ent_coef_tensor": fixed}

    def show_state(self) -> None:
        super().show_state()
        vars(self.algorithm).pop("ent_coef_tensor", None)
        vars(self.algorithm).update(self._temperature_attributes())

    @classmethod
    def network_class(cls, policy: BasePolicy) -> type[Network]:
        return SoftNetwork

    @classmethod
    def set_up_arguments(cls, task: Task) -> dict[str, Any]:
        """The temperature can always be learned, so that ``ent_coef`` may change on a built model."""
        return {**super().set_up_arguments(task), "ent_coef": "auto", "target_entropy": 0.0}

    def optimizers(self) -> list[th.optim.Optimizer]:
        return [self.policy.actor.optimizer, self.policy.critic.optimizer, self._temperature_optimizer]

    def torch_parts(self) -> dict[str, Any]:
        names = ("actor.optimizer", "critic.optimizer", "ent_coef_optimizer")
        return {"policy": self.policy, **dict(zip(names, self.optimizers(), strict=True))}

    def state_dict(self) -> dict[str, Any]:
        temperature = {"log_ent_coef": self._log_temperature.item(), "started_from": self._started_from}
        return {**super().state_dict(), **temperature}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._log_temperature.detach().fill_(state["log_ent_coef"])
        self._started_from = state["started_from"]

    def exported_arguments(self) -> dict[str, Any]:
        ent_coef = "auto" if self.config.ent_coef == RELATIVE else self.config.ent_coef
        return {**super().exported_arguments(), "ent_coef": ent_coef, "target_entropy": self._target_entropy()}

    def exported_attributes(self) -> dict[str, Any]:
        attributes = {**super().exported_attributes(), **self._temperature_attributes()}
        if self.config.ent_coef == RELATIVE:  # SAC's temperature is in the reward's units
            in_reward_units = self._log_temperature.detach() + math.log(self.network.popart.scale)
            attributes["log_ent_coef"] = in_reward_units.requires_grad_()
        return {**attributes, "actor": self.policy.actor, "critic": self.policy.critic}
