"""The PPO update (Schulman et al., 2017)."""

import numpy as np
from sb3_contrib import RecurrentPPO
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3 import PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy

from sb3_derl.common.arrays import as_array
from sb3_derl.common.returns import ratios
from sb3_derl.learning import losses
from sb3_derl.learning.config import PPOConfig
from sb3_derl.learning.on_policy import OnPolicyLearner


class PPOLearner(OnPolicyLearner[PPOConfig]):
    stock = PPO
    config_class = PPOConfig

    def update(self) -> None:
        """Several passes over the rollout, in minibatches."""
        config, network = self.config, self.network
        clip_range = config.clip_range(self.progress_remaining)
        rollout = self.take_rollout()
        whole = self.make_batch(rollout)
        if whole.is_left_out.all():
            return None

        network.set_training(True)
        for _ in range(config.n_epochs):
            self.n_updates += 1
            for batch in self.minibatches(rollout, whole, config.batch_size):
                inputs = network.inputs(batch.sequences)
                values, log_probs, entropy = network.evaluate(inputs, network.action_tensor(batch.actions))

                log_ratios = log_probs - network.tensor(batch.old_log_probs)
                if config.target_kl is not None and _approximate_kl(as_array(log_ratios)) > 1.5 * config.target_kl:
                    return self._record_clipping(as_array(log_ratios), clip_range)
                if config.clip_range_vf is not None:
                    value_range = config.clip_range_vf(self.progress_remaining)
                    values = losses.clipped_values(values, network.tensor(batch.old_values), value_range)

                policy_loss = losses.clipped_surrogate_loss(log_ratios, self.weighted_advantages(batch), clip_range)
                value_loss = self.value_loss(batch, values)
                entropy_loss = -entropy.mean()
                loss = policy_loss + config.vf_coef * value_loss + config.ent_coef * entropy_loss
                loss = self.with_terms(loss, batch.sequences, inputs)

                self.descend(self.policy.optimizer, loss, config.max_grad_norm)
                self.losses.update(policy_loss=policy_loss, entropy_loss=entropy_loss)
        self._record_clipping(as_array(log_ratios), clip_range)

    def _record_clipping(self, log_ratios: np.ndarray, clip_range: float) -> None:
        clip_fraction = float(np.mean(np.abs(ratios(log_ratios) - 1) > clip_range))
        self.record(approx_kl=_approximate_kl(log_ratios), clip_fraction=clip_fraction, clip_range=clip_range)

    @classmethod
    def stock_for(cls, policy: str | type[BasePolicy]) -> type[BaseAlgorithm]:
        return RecurrentPPO if isinstance(policy, type) and issubclass(policy, RecurrentActorCriticPolicy) else PPO


def _approximate_kl(log_ratios: np.ndarray) -> float:
    return float((ratios(log_ratios) - 1 - log_ratios).mean())
