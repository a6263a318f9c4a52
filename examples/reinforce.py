"""Add an exploiter of your own: REINFORCE with a learned baseline.

Run it with `python examples/reinforce.py`. It builds on internal classes, which a later release may change.
"""

import numpy as np
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_derl import DeA2C
from sb3_derl.common.returns import Targets
from sb3_derl.learning.config import A2CConfig
from sb3_derl.learning.on_policy import OnPolicyLearner


class ReinforceLearner(OnPolicyLearner[A2CConfig]):
    """Learns from Monte-Carlo returns, with the critic as a baseline."""

    stock = A2C
    config_class = A2CConfig

    def targets(self, rollout, values, next_values, rho):
        steps = rollout.steps
        values = values[..., 0]
        # Nothing follows a true end. After a time limit, the critic stands in for the rest of the episode.
        tails = np.where(steps.terminated, 0.0, next_values[..., 0])
        # Capping each ratio at 1 adds some bias, but keeps a product of many from exploding.
        ratios = np.minimum(rho, 1.0)

        returns = np.zeros_like(values)
        weights = np.zeros_like(values)
        # The critic also stands in where the rollout ends inside an episode.
        later_return = tails[-1]
        later_weight = 1.0
        for t in reversed(range(len(values))):
            later_return = np.where(steps.dones[t], tails[t], later_return)
            later_weight = np.where(steps.dones[t], 1.0, later_weight)
            returns[t] = steps.rewards[t] + self.config.gamma * later_return
            # A return depends on every action from here on, and the explorer may have chosen them.
            weights[t] = ratios[t] * later_weight
            later_return = returns[t]
            later_weight = weights[t]

        return Targets(advantages=returns - values, returns=returns, policy_weights=weights, value_weights=weights)

    def update(self):
        config, network = self.config, self.network
        batch = self.make_batch(self.take_rollout())

        network.set_training(True)
        inputs = network.inputs(batch.sequences)
        actions = network.action_tensor(batch.actions)
        values, log_probs, entropy = network.evaluate(inputs, actions)

        policy_loss = -(self.weighted_advantages(batch) * log_probs).mean()
        value_loss = self.value_loss(batch, values)
        loss = policy_loss + config.vf_coef * value_loss - config.ent_coef * entropy.mean()
        # This adds any divergence term. Self-imitation, which keeps a rare success, follows this update.
        loss = self.with_terms(loss, batch.sequences, inputs)

        self.descend(self.policy.optimizer, loss, config.max_grad_norm)
        self.n_updates += 1
        self.losses["policy_loss"] = policy_loss
        self.losses["value_loss"] = value_loss


class DeReinforce(DeA2C):
    """DeA2C's explorer and settings, with REINFORCE as the exploiter."""

    main_class = ReinforceLearner


if __name__ == "__main__":
    # An episode has 10 steps, so a rollout of 10 holds a whole one.
    model = DeReinforce("MlpPolicy", "DeepSea-10-v0", n_steps=10, seed=100)
    model.learn(20_000)

    eval_env = make_vec_env("DeepSea-10-v0", seed=100)
    mean_return, _ = evaluate_policy(model, eval_env)
    print(f"Final return: {mean_return:.2f}")
