"""The A2C update (Mnih et al., 2016)."""

from typing import Any

from stable_baselines3 import A2C

from sb3_derl.learning import losses
from sb3_derl.learning.config import A2CConfig
from sb3_derl.learning.on_policy import OnPolicyLearner


class A2CLearner(OnPolicyLearner[A2CConfig]):
    stock = A2C
    config_class = A2CConfig

    def update(self) -> None:
        """One gradient step on the whole rollout."""
        config, network = self.config, self.network
        batch = self.make_batch(self.take_rollout())

        network.set_training(True)
        inputs = network.inputs(batch.sequences)
        values, log_probs, entropy = network.evaluate(inputs, network.action_tensor(batch.actions))

        policy_loss = losses.policy_gradient_loss(log_probs, self.weighted_advantages(batch))
        value_loss = self.value_loss(batch, values)
        entropy_loss = -entropy.mean()
        loss = policy_loss + config.vf_coef * value_loss + config.ent_coef * entropy_loss
        loss = self.with_terms(loss, batch.sequences, inputs)

        self.descend(self.policy.optimizer, loss, config.max_grad_norm)
        self.n_updates += 1
        self.losses.update(policy_loss=policy_loss, entropy_loss=entropy_loss)

    @classmethod
    def stock_arguments(cls, config: A2CConfig) -> dict[str, Any]:
        use_rms_prop = config.rms_prop_eps is not None if config.use_rms_prop is None else config.use_rms_prop
        optimizer = {"use_rms_prop": use_rms_prop, "rms_prop_eps": config.rms_prop_eps or 1e-5}
        return {**super().stock_arguments(config), **optimizer}
