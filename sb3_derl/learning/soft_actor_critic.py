"""The SAC update (Haarnoja et al., 2018), with n-step returns."""

import math
from typing import Any

import numpy as np
import torch as th
from stable_baselines3 import SAC
from stable_baselines3.sac.policies import SACPolicy

from sb3_derl.common.arrays import Observations, as_array
from sb3_derl.common.fast.adam import GradientStep
from sb3_derl.data.best_episodes import Examples
from sb3_derl.data.replay import Sample
from sb3_derl.learning import losses
from sb3_derl.learning.off_policy import OffPolicy, follow_softly
from sb3_derl.learning.settings import SACSettings
from sb3_derl.learning.soft_networks import SoftNetwork, soft_network


class SACLearner(SACSettings, OffPolicy, SAC):  # type: ignore[misc]
    stock = SAC
    policy_base = SACPolicy
    network: SoftNetwork
    log_ent_coef: Any
    ent_coef_optimizer: Any

    def _stock_arguments(self) -> dict[str, Any]:
        """The temperature can always be learned, so that ``ent_coef`` may change on a built model."""
        return {**super()._stock_arguments(), "ent_coef": "auto", "target_entropy": 0.0}

    def _exported_arguments(self) -> dict[str, Any]:
        return {**super()._exported_arguments(), "ent_coef": self.ent_coef, "target_entropy": self._entropy_target()}

    def _exported_attributes(self) -> dict[str, Any]:
        names = ("actor", "critic", *(("log_ent_coef", "ent_coef_optimizer") * isinstance(self.ent_coef, str)))
        own = {name: getattr(self, name) for name in names}
        return {**super()._exported_attributes(), **own, "ent_coef_tensor": th.tensor(self._temperature())}

    def _setup_model(self) -> None:
        super()._setup_model()
        self._descend_critics, self._descend_temperature = GradientStep(), GradientStep()
        self._started_from: str | None = None

    def _make_network(self) -> SoftNetwork:
        self._both_networks = list(self.critic_target.parameters()), list(self.critic.parameters())
        return soft_network(self.policy)

    def _optimizers(self) -> list[th.optim.Optimizer]:
        return [self.actor.optimizer, self.critic.optimizer, self.ent_coef_optimizer]

    def _entropy_target(self) -> float:
        return -float(np.prod(self.action_space.shape)) if self.target_entropy == "auto" else self.target_entropy  # type: ignore[arg-type]

    def _temperature(self) -> float:
        if not isinstance(self.ent_coef, str):
            return self.ent_coef
        if self.ent_coef != self._started_from:
            self._started_from = self.ent_coef
            self.log_ent_coef.detach().fill_(math.log(float(self.ent_coef.partition("_")[2] or 1)))
        return math.exp(self.log_ent_coef.item())

    def _step(self, sample: Sample, returns: np.ndarray) -> None:
        network, temperature = self.network, self._temperature()
        self._set_training(True)
        if self.use_sde:
            self.actor.reset_noise()
        inputs = self.inputs(sample.observations)
        own = network.sample(inputs) if self._n_updates % self.policy_delay == 0 else None

        targets = returns + sample.last_discounts * self._state_values(sample.last_observations, temperature)
        self._observe_targets(targets)
        critic_loss = losses.critics_loss(network.values(inputs, self.tensor(sample.actions)), self.tensor(targets))
        self._descend_critics(self.critic.optimizer, critic_loss)
        self._losses.update(critic_loss=critic_loss, ent_coef=np.float64(temperature))

        if own is not None:
            actions, log_probs = own
            self._losses["actor_loss"] = loss = losses.soft_policy_loss(
                log_probs, network.values(inputs, actions), temperature
            )
            self._descend(self.actor.optimizer, self._with_terms(loss, sample.observations, inputs))
            if isinstance(self.ent_coef, str):
                loss = losses.temperature_loss(self.log_ent_coef, log_probs, self._entropy_target())
                self._descend_temperature(self.ent_coef_optimizer, loss)
                self._losses["ent_coef_loss"] = loss
        if self._n_updates % self.target_update_interval == 0:
            follow_softly(*self._both_networks, self.tau)
            follow_softly(self.batch_norm_stats_target, self.batch_norm_stats, 1.0)

    @th.no_grad()
    def _state_values(self, observations: Observations, temperature: float) -> np.ndarray:
        """``min Q(s, a) - temperature * log pi(a|s)`` for one action drawn, by the target critics."""
        inputs = self.inputs(observations)
        actions, log_probs = self.network.sample(inputs)
        values = as_array(self.network.values(inputs, actions, target=True))
        return values.min(axis=1) - temperature * as_array(log_probs)

    def imitation_loss(self, examples: Examples) -> th.Tensor:
        log_probs = self.network.log_probs(self.inputs(examples.observations), self.action_tensor(examples.actions))
        returns = examples.returns(lambda states: self._state_values(states, 0.0))
        values = self._state_values(examples.observations, 0.0)
        return losses.self_imitation_loss(log_probs, self.tensor(values), self.tensor(returns))

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "log_ent_coef": self.log_ent_coef.item(), "started_from": self._started_from}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.log_ent_coef.detach().fill_(state["log_ent_coef"])
        self._started_from = state["started_from"]
