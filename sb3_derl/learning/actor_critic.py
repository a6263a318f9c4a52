"""The actor-critic update. A2C and PPO differ only in their policy loss and in how they pass over a rollout."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.buffers import DictRolloutBuffer, RolloutBuffer
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.utils import explained_variance

from sb3_derl.common.arrays import Observations, as_array, each, flatten, join, take
from sb3_derl.common.returns import CORRECTIONS, Targets, ratios, td_errors, uncorrected
from sb3_derl.data.best_episodes import Examples
from sb3_derl.data.transitions import join_steps
from sb3_derl.learning import losses
from sb3_derl.learning.learner import Learner, Rollout
from sb3_derl.learning.networks import ActorCriticNetwork, Evaluation, actor_critic_network
from sb3_derl.learning.rollout_view import RolloutView
from sb3_derl.learning.scaling import shared_error
from sb3_derl.learning.settings import SOFT, A2CSettings, OnPolicySettings, PPOSettings


class Batch(NamedTuple):
    """Steps along one axis, with their targets. A weight of ``None`` is 1."""

    observations: Observations
    actions: np.ndarray
    old_values: np.ndarray
    old_log_probs: np.ndarray
    advantages: np.ndarray
    returns: np.ndarray
    policy_weights: np.ndarray | None
    value_weights: np.ndarray | None

    def rows(self, index: np.ndarray) -> "Batch":
        fields: Any = (field if field is None else each(lambda a: a.take(index, axis=0), field) for field in self)
        return Batch(*fields)


class ActorCritic(OnPolicySettings, Learner, OnPolicyAlgorithm):
    """Trains on every ``n_steps`` steps, with values computed once for the whole rollout."""

    policy_base = ActorCriticPolicy
    network: ActorCriticNetwork
    #: The last rollout that it trained on.
    latest: Batch | None = None
    _view: RolloutView | None = None

    def _stock_arguments(self) -> dict[str, Any]:
        cls = DictRolloutBuffer if isinstance(self._model.observation_space, spaces.Dict) else RolloutBuffer
        return {**super()._stock_arguments(), "rollout_buffer_class": cls, "rollout_buffer_kwargs": None}

    def _make_network(self) -> ActorCriticNetwork:
        return actor_critic_network(self.policy)

    def restart(self) -> None:
        super().restart()
        self._parts: list[Rollout] = []
        self._starts = np.ones(self.n_envs, bool)
        if self._view:
            self._view.begin(self._starts)

    def begin_rollout(self) -> None:
        if self._parts and not self._steps:  # those were trained on
            self._parts, self._starts = [], self._parts[-1].steps.dones[-1]
            if self._view:
                self._view.begin(self._starts)

    def steps_wanted(self) -> int:
        return max(self.n_steps - self._steps, 0)

    def observe(self, rollout: Rollout) -> None:
        self.begin_rollout()
        super().observe(rollout)
        self._parts.append(rollout)
        if self._view:
            self._view.add(rollout)

    def skip(self) -> None:
        self._steps = 0

    def end_rollout(self) -> None:
        if self._view:
            self._view.finish(self._whole())

    def _whole(self) -> Rollout:
        steps, log_probs = join_steps([p.steps for p in self._parts]), join([p.log_probs for p in self._parts])
        return replace(self._parts[-1], steps=steps, log_probs=log_probs)

    @property
    def rollout_buffer(self) -> Any:
        if self._view is None:
            self._view, self.is_watched = RolloutView(self, self._targets_of), True
            self._view.begin(self._starts)
            for part in self._parts:
                self._view.add(part)
            if self._view.buffer.full:
                self.end_rollout()
        return self._view.buffer

    @rollout_buffer.setter
    def rollout_buffer(self, buffer: Any) -> None:
        if self._scratch is None:
            raise ValueError("rollout_buffer cannot be replaced. To change its length, set n_steps.")

    @property
    def _moves_bias(self) -> bool:
        return self._scales_values and self.vf_coef > 0 and self.policy.optimizer.param_groups[0]["lr"] > 0

    def _update(self) -> None:
        self.end_rollout()
        self._steps = 0
        self._train_on(self._view.edited if self._view else self._whole())
        if self._moves_bias:
            (head,) = self.network.value_heads()
            head.bias.detach().add_(self.tensor(self._shared_error / self.network.unit))

    @abstractmethod
    def _train_on(self, rollout: Rollout) -> None: ...

    @abstractmethod
    def _policy_loss(self, batch: Batch, log_probs: th.Tensor, advantages: th.Tensor) -> th.Tensor: ...

    def _value_loss(self, batch: Batch, values: th.Tensor) -> th.Tensor:
        weights = None if batch.value_weights is None else self.tensor(batch.value_weights)
        return losses.value_loss(values, self.tensor(batch.returns), weights)

    def _step(self, batch: Batch, inputs: Any, now: Evaluation) -> None:
        """One gradient step. ``now`` is what the policy says about ``batch``."""
        policy_loss = self._policy_loss(batch, now.log_probs, self.tensor(self._weighted_advantages(batch)))
        value_loss = self._value_loss(batch, now.values)
        entropy_loss = -now.entropy.mean()
        loss = policy_loss + self.vf_coef / self.network.unit**2 * value_loss + self.ent_coef * entropy_loss
        self._descend(self.policy.optimizer, self._with_terms(loss, batch.observations, inputs), self.max_grad_norm)
        self._losses.update(policy_loss=policy_loss, value_loss=value_loss, entropy_loss=entropy_loss)

    def _evaluate(self, batch: Batch) -> tuple[Any, Evaluation]:
        inputs = self.inputs(batch.observations)
        return inputs, self.network.evaluate(inputs, self.action_tensor(batch.actions))

    @th.no_grad()
    def _targets_of(self, rollout: Rollout, now: Evaluation | None = None) -> Targets:
        steps = rollout.steps
        if now is None:
            now = self.network.evaluate(
                self.inputs(flatten(steps.observations)), self.action_tensor(flatten(steps.actions))
            )
        values = as_array(now.values).reshape(*steps.terminated.shape, -1)
        cut = steps.truncated.copy()
        cut[-1] = True
        next_values = np.empty_like(values)
        next_values[:-1] = values[1:]
        next_values[cut] = self.values(take(steps.next_observations, cut))
        rho = ratios(as_array(now.log_probs).reshape(cut.shape) - rollout.log_probs)
        return self._targets(rollout, values, next_values, rho)

    def _assess(self, rollout: Rollout, with_gradients: bool) -> tuple[Batch, Any, Evaluation]:
        """Evaluate a rollout, and work out its targets."""
        observations, actions = flatten(rollout.steps.observations), flatten(rollout.steps.actions)
        inputs, size = self.inputs(observations), len(actions)
        with th.set_grad_enabled(with_gradients):
            now = self.network.evaluate(inputs, self.action_tensor(actions))
        advantages, returns, policy_weights, value_weights = targets = self._targets_of(rollout, now)
        if self._view:
            self._view.apply(targets)
        self._observe_targets(returns)
        values, returns = as_array(now.values), returns.reshape(size, -1)
        if self._moves_bias:  # the bias gets this part after the update, and the other weights learn the rest
            self._shared_error = shared_error(returns - values, value_weights)
            returns = returns - self._shared_error
        self.latest = Batch(
            observations,
            actions,
            values,
            as_array(now.log_probs) if rollout.correction else rollout.log_probs.reshape(size),
            advantages.reshape(size),
            returns,
            None if policy_weights is None else policy_weights.reshape(size),
            None if value_weights is None else value_weights.reshape(size, 1),
        )
        return self.latest, inputs, now

    def _targets(self, rollout: Rollout, values: np.ndarray, next_values: np.ndarray, rho: np.ndarray) -> Targets:
        steps = rollout.steps
        errors = td_errors(steps.rewards, values[..., 0], next_values[..., 0], steps.terminated, self.gamma)
        traces = np.float32(self.gamma * self.gae_lambda) * ~steps.dones
        if rollout.correction is None:
            return uncorrected(errors, values[..., 0], traces)
        return CORRECTIONS[rollout.correction](errors, values[..., 0], traces, rho)

    def _weighted_advantages(self, batch: Batch) -> np.ndarray:
        advantages, weights = batch.advantages, batch.policy_weights
        if self.normalize_advantage and len(advantages) > 1:
            if self.normalize_advantage == SOFT:
                # Large advantages shrink, but the tiny ones of a sparse task, mostly noise, are not blown up.
                mean = advantages.mean() if weights is None else advantages.dot(weights) / (weights.sum() + 1e-8)
                advantages = (advantages - mean) / max(advantages.std(), np.float32(1))
            else:
                centred = advantages - advantages.sum() / len(advantages)
                advantages = centred / (np.sqrt(centred.dot(centred) / (len(centred) - 1)) + 1e-8)
        return advantages if weights is None else advantages * weights

    def imitation_loss(self, examples: Examples) -> th.Tensor:
        inputs = self.inputs(examples.observations)
        log_probs = self.network.log_probs(inputs, self.action_tensor(examples.actions))
        with th.no_grad():
            values = self.network.values(inputs)[:, 0]
        returns = self.tensor(examples.returns(lambda states: self.values(states)[:, 0]))
        return losses.self_imitation_loss(log_probs, values, returns) / self.network.unit

    @th.no_grad()
    def values(self, observations: Observations) -> np.ndarray:
        return as_array(self.network.values(self.inputs(observations)))

    def record_details(self) -> None:
        if self.latest:
            self._record(explained_variance=explained_variance(self.latest.old_values[:, 0], self.latest.returns[:, 0]))
        if hasattr(self.policy, "log_std"):
            self._record(std=self.policy.log_std.exp().mean().item())


class A2CLearner(A2CSettings, ActorCritic, A2C):  # type: ignore[misc]
    stock = A2C

    def _stock_arguments(self) -> dict[str, Any]:
        arguments = super()._stock_arguments()
        if arguments["use_rms_prop"] is None:
            arguments["use_rms_prop"] = arguments["rms_prop_eps"] is not None
        return {**arguments, "rms_prop_eps": arguments["rms_prop_eps"] or 1e-5}

    def _train_on(self, rollout: Rollout) -> None:
        # With one step for each rollout, the pass that gave the targets also gives the gradients.
        batch, inputs, now = self._assess(rollout, with_gradients=not self._has_modes)
        if self._has_modes:
            self._set_training(True)
            inputs, now = self._evaluate(batch)
        self._step(batch, inputs, now)
        self._n_updates += 1

    def _policy_loss(self, batch: Batch, log_probs: th.Tensor, advantages: th.Tensor) -> th.Tensor:
        return losses.policy_gradient_loss(log_probs, advantages)


class PPOLearner(PPOSettings, ActorCritic, PPO):  # type: ignore[misc]
    """Without a correction, the ratio is taken against the policy that acted.

    With one, it is taken against this policy before the update, and the correction weights the steps.
    """

    stock = PPO

    def _train_on(self, rollout: Rollout) -> None:
        whole, *_ = self._assess(rollout, with_gradients=False)
        self._set_training(True)
        log_ratios = np.zeros(1)
        for _ in range(self.n_epochs):
            self._n_updates += 1
            order = np.random.permutation(len(whole.advantages))
            for start in range(0, len(order), self.batch_size):
                batch = whole.rows(order[start : start + self.batch_size])
                inputs, now = self._evaluate(batch)
                log_ratios = as_array(now.log_probs) - batch.old_log_probs
                if self.target_kl is not None and _approximate_kl(log_ratios) > 1.5 * self.target_kl:
                    return self._record_clipping(log_ratios)
                self._step(batch, inputs, now)
        self._record_clipping(log_ratios)

    def _policy_loss(self, batch: Batch, log_probs: th.Tensor, advantages: th.Tensor) -> th.Tensor:
        clip = self.clip_range(self._current_progress_remaining)
        return losses.clipped_surrogate_loss(log_probs - self.tensor(batch.old_log_probs), advantages, clip)

    def _value_loss(self, batch: Batch, values: th.Tensor) -> th.Tensor:
        if self.clip_range_vf is not None:
            clip = self.clip_range_vf(self._current_progress_remaining)
            values = losses.clipped_values(values, self.tensor(batch.old_values), clip)
        return super()._value_loss(batch, values)

    def _record_clipping(self, log_ratios: np.ndarray) -> None:
        clip = self.clip_range(self._current_progress_remaining)
        clipped = np.abs(ratios(log_ratios) - 1) > clip
        self._record(approx_kl=_approximate_kl(log_ratios), clip_fraction=float(clipped.mean()), clip_range=clip)


def _approximate_kl(log_ratios: np.ndarray) -> float:
    return float((ratios(log_ratios) - 1 - log_ratios).mean())
