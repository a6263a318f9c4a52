"""The actor-critic update. A2C and PPO differ only in their policy loss and in how they pass over a rollout.

The loss is a simple function of three outputs of the policy: values, log-probabilities and entropies. NumPy works
out its derivatives with respect to those, and autograd takes them through the network. For a small network that
saves a third of the operations in the graph.
"""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.distributions import CategoricalDistribution
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.utils import explained_variance

from sb3_derl.algorithms.distributions import Choices, QuickCategorical, choices_of
from sb3_derl.algorithms.learner import SOFT, Learner, Rollout, is_stock
from sb3_derl.common.optim import Term, as_array, sloped
from sb3_derl.common.returns import Correction, Targets, ratios, td_errors, uncorrected
from sb3_derl.common.transitions import Observations, Transitions, each, flatten, join, join_steps, take


class Evaluation:
    """What the policy says about some rows, as tensors and as arrays."""

    def __init__(self, values: th.Tensor, log_probs: th.Tensor, entropy: th.Tensor | None) -> None:
        self.outputs = (values, log_probs, -log_probs if entropy is None else entropy)
        self.values, self.log_probs, self.entropy = map(as_array, self.outputs)

    def terms(self, size: int, *slopes: Any) -> list[Term]:
        """A loss that is a mean over the first ``size`` rows, from each row's derivatives for the three outputs."""
        terms: list[Term] = []
        for output, slope in zip(self.outputs, slopes, strict=True):
            if slope is not None:
                padded = np.zeros(output.shape, np.float32)
                padded[:size] = slope / size
                terms.append(sloped(output, padded))
        return terms


class Batch(NamedTuple):
    """A rollout along one axis, with its targets. A weight of ``None`` is 1.

    The observations and actions may have further rows at their end, which are only bootstrapped from.
    """

    observations: Any
    actions: th.Tensor
    old_values: np.ndarray
    old_log_probs: np.ndarray
    advantages: np.ndarray
    returns: np.ndarray
    policy_weights: np.ndarray | None
    value_weights: np.ndarray | None

    def rows(self, index: np.ndarray) -> "Batch":
        on_device = th.as_tensor(index, device=self.actions.device)
        observations = each(lambda tensor: tensor.index_select(0, on_device), self.observations)
        arrays: Any = (array if array is None else array[index] for array in self[2:])
        return Batch(observations, self.actions[on_device], *arrays)


class ActorCritic(Learner, OnPolicyAlgorithm):
    """Trains on every ``n_steps`` steps, with values computed once for the whole rollout."""

    normalize_advantage: Any
    #: Corrects for steps that another policy took.
    correction: Correction | None = None

    def _setup_model(self) -> None:
        super()._setup_model()
        if type(self.policy.action_dist) is CategoricalDistribution and is_stock(self.policy):
            self.policy.action_dist = QuickCategorical(self.policy.action_dist.action_dim)
        self._latest: Batch | None = None

    def _first_layers(self) -> list[th.nn.Module]:
        bodies = self.policy.mlp_extractor
        return [[*bodies.policy_net, self.policy.action_net][0], [*bodies.value_net, self.policy.value_net][0]]

    def restart(self) -> None:
        self._parts: list[Rollout] = []
        self._steps = 0

    def steps_wanted(self) -> int:
        return max(self.n_steps - self._steps, 0)

    def observe(self, rollout: Rollout) -> None:
        self._parts.append(rollout)
        self._steps += len(rollout.log_probs)

    def update(self) -> None:
        rollout = Rollout(join_steps([p.steps for p in self._parts]), join([p.log_probs for p in self._parts]))
        self.restart()
        self._follow_schedules()
        self._train_on(rollout)
        self._set_training(False)
        self._record(n_updates=self._n_updates)

    @abstractmethod
    def _train_on(self, rollout: Rollout) -> None: ...

    @abstractmethod
    def _policy_loss(self, batch: Batch, log_probs: np.ndarray, advantages: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss summed over the rows, and its derivative with respect to each log-probability."""

    def _value_errors(self, batch: Batch, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The errors whose squares are the value loss, and those of them that a change of value would change."""
        errors = values - batch.returns
        return errors, errors

    def _evaluate(self, observations: Any, actions: th.Tensor) -> Evaluation:
        return Evaluation(*self.policy.evaluate_actions(observations, actions))

    def _action_tensor(self, actions: np.ndarray) -> th.Tensor:
        return self.tensors(actions.astype(np.int64 if isinstance(self.action_space, spaces.Discrete) else np.float32))

    def _assess(self, rollout: Rollout, with_gradients: bool) -> tuple[Batch, Evaluation]:
        """Evaluate a rollout, and the states that it bootstraps from, in one pass."""
        steps = rollout.steps
        shape, size = steps.terminated.shape, steps.terminated.size
        cut = steps.truncated.copy()
        cut[-1] = True
        actions = self._action_tensor(np.concatenate([flatten(steps.actions), steps.actions[cut]]))
        observations = self.tensors(join([flatten(steps.observations), take(steps.next_observations, cut)]))
        self._set_training(False)
        with th.set_grad_enabled(with_gradients):
            now = self._evaluate(observations, actions)

        all_values = now.values
        own_values = all_values[:size].reshape(*shape, -1)
        next_values = np.empty_like(own_values)
        next_values[:-1] = own_values[1:]
        next_values[cut] = all_values[size:]
        own_log_probs = now.log_probs[:size]
        rho = ratios(own_log_probs.reshape(shape) - rollout.log_probs) if self.correction else None
        advantages, returns, policy_weights, value_weights = self._targets(steps, own_values, next_values, rho)
        self._latest = Batch(
            observations,
            actions,
            all_values[:size],
            own_log_probs if self.correction else rollout.log_probs.reshape(size),
            advantages.reshape(size),
            returns.reshape(size, -1),
            None if policy_weights is None else policy_weights.reshape(size),
            None if value_weights is None else value_weights.reshape(size, 1),
        )
        return self._latest, now

    def _targets(self, steps: Transitions, values: np.ndarray, next_values: np.ndarray, rho: Any) -> Targets:
        errors = td_errors(steps.rewards, values[..., 0], next_values[..., 0], steps.terminated, self.gamma)
        traces = np.float32(self.gamma * self.gae_lambda) * ~steps.dones
        if self.correction is None:
            return uncorrected(errors, values[..., 0], traces)
        return self.correction(errors, values[..., 0], traces, rho)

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

    def _step(self, batch: Batch, now: Evaluation) -> None:
        """One gradient step. ``now`` is the policy's latest evaluation, and covers ``batch``."""
        size, advantages = len(batch.advantages), self._weighted_advantages(batch)
        log_probs = now.log_probs[:size]
        policy_loss, log_prob_slopes = self._policy_loss(batch, log_probs, advantages)
        errors, live_errors = self._value_errors(batch, now.values[:size])
        weights = 1 if batch.value_weights is None else batch.value_weights
        value_slopes = 2 * self.vf_coef * weights * live_errors
        terms = now.terms(size, value_slopes, log_prob_slopes, -self.ent_coef or None)
        if self.pull:
            observations = take(batch.observations, slice(size))
            terms.append(self.pull.term(choices_of(self.policy.get_distribution(observations)), observations))
        if self.examples and (examples := self.examples()):
            terms += self._imitation(examples)
        self._descend(self.policy.optimizer, terms, self.max_grad_norm)
        self._record(
            policy_loss=policy_loss / size,
            value_loss=float(np.vdot(errors, weights * errors)) / size,
            entropy_loss=-float(now.entropy[:size].sum()) / size,
        )

    def _imitation(self, examples: Any) -> list[Term]:
        """Self-imitation (Oh et al., 2018): copy an action as far as its return beat the value of its state."""
        now = self._evaluate(self.tensors(examples.observations), self._action_tensor(examples.actions))
        gains = np.maximum(examples.returns(lambda states: self.values(states)[:, 0]) - now.values[:, 0], 0)
        self._record(imitation_loss=-float(now.log_probs.dot(gains)) / len(gains))
        return now.terms(len(gains), None, -self.imitation_coef * gains, None)

    @th.no_grad()
    def values(self, observations: Observations) -> np.ndarray:
        return self.policy.predict_values(self.tensors(observations)).cpu().numpy()

    @th.no_grad()
    def choices(self, observations: Any) -> Choices:
        self._set_training(False)
        return choices_of(self.policy.get_distribution(observations))

    @th.no_grad()
    def log_probs(self, observations: Any, actions: np.ndarray) -> np.ndarray:
        self._set_training(False)
        return self._evaluate(observations, self._action_tensor(actions)).log_probs

    def record_details(self) -> None:
        if self._latest:
            self._record(
                explained_variance=explained_variance(self._latest.old_values[:, 0], self._latest.returns[:, 0])
            )
        if hasattr(self.policy, "log_std"):
            self._record(std=self.policy.log_std.exp().mean().item())

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "correction", "_parts", "_steps", "_latest"]


class A2CLearner(ActorCritic, A2C):
    stock = A2C

    def _train_on(self, rollout: Rollout) -> None:
        # With one step for each rollout, the pass that gave the targets also gives the gradients.
        batch, now = self._assess(rollout, with_gradients=not self._has_modes)
        if self._has_modes:
            self._set_training(True)
            batch = batch.rows(np.arange(len(batch.advantages)))
            now = self._evaluate(batch.observations, batch.actions)
        self._step(batch, now)
        self._n_updates += 1

    def _policy_loss(self, batch: Batch, log_probs: np.ndarray, advantages: np.ndarray) -> tuple[float, np.ndarray]:
        return -float(log_probs.dot(advantages)), -advantages


class PPOLearner(ActorCritic, PPO):
    """Without a correction, the ratio is taken against the policy that acted.

    With one, it is taken against this policy before the update, and the correction weights the steps.
    """

    stock = PPO

    def _train_on(self, rollout: Rollout) -> None:
        whole, _ = self._assess(rollout, with_gradients=False)
        self._set_training(True)
        log_ratios = np.zeros(1)
        for _ in range(self.n_epochs):
            self._n_updates += 1
            order = np.random.permutation(len(whole.advantages))
            for start in range(0, len(order), self.batch_size):
                batch = whole.rows(order[start : start + self.batch_size])
                now = self._evaluate(batch.observations, batch.actions)
                log_ratios = now.log_probs - batch.old_log_probs
                if self.target_kl is not None and _approximate_kl(log_ratios) > 1.5 * self.target_kl:
                    return self._record_clipping(log_ratios)
                self._step(batch, now)
        self._record_clipping(log_ratios)

    def _policy_loss(self, batch: Batch, log_probs: np.ndarray, advantages: np.ndarray) -> tuple[float, np.ndarray]:
        clip = self.clip_range(self._current_progress_remaining)  # type: ignore[operator]
        ratio = ratios(log_probs - batch.old_log_probs)
        free, clipped = advantages * ratio, advantages * ratio.clip(1 - clip, 1 + clip)
        return -float(np.minimum(free, clipped).sum()), -free * (free <= clipped)

    def _value_errors(self, batch: Batch, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.clip_range_vf is None:
            return super()._value_errors(batch, values)
        clip = self.clip_range_vf(self._current_progress_remaining)  # type: ignore[operator]
        moves = values - batch.old_values
        errors = batch.old_values + moves.clip(-clip, clip) - batch.returns
        return errors, errors * (np.abs(moves) <= clip)

    def _record_clipping(self, log_ratios: np.ndarray) -> None:
        clip = self.clip_range(self._current_progress_remaining)  # type: ignore[operator]
        clipped = np.abs(ratios(log_ratios) - 1) > clip
        self._record(approx_kl=_approximate_kl(log_ratios), clip_fraction=float(clipped.mean()), clip_range=clip)


def _approximate_kl(log_ratios: np.ndarray) -> float:
    return float((ratios(log_ratios) - 1 - log_ratios).mean())
