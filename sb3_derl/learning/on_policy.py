"""What A2C and PPO share: gathering a rollout, and working out its advantages and returns."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.utils import explained_variance

from sb3_derl.common.arrays import as_array, flatten
from sb3_derl.common.randomness import Randomness
from sb3_derl.common.returns import CORRECTIONS, Targets, lifted_weights, ratios, td_errors, uncorrected
from sb3_derl.common.spaces import nbytes
from sb3_derl.data.rollout import Rollout, Sequences, join_rollouts
from sb3_derl.learning import losses
from sb3_derl.learning.config import OnPolicyConfig
from sb3_derl.learning.learner import Learner, Task
from sb3_derl.learning.networks.actor_critic import ActorCriticNetwork
from sb3_derl.learning.networks.base import Network
from sb3_derl.learning.networks.recurrent import RecurrentNetwork

ConfigT = TypeVar("ConfigT", bound=OnPolicyConfig)
_POPART_RATE = 0.1  # for each rollout
_MOST_COPIED = 0.95  # an action's probability. Beyond it, the policy's own updates would never try another
_LEAST_COPIED_STD = 0.7  # of a Gaussian policy's first, for the same reason
_FEW_STEPS = 16  # a rollout of this many says as much about its own states as about all


class Batch(NamedTuple):
    """Steps to train on, with one row for each. Values and returns are ``[steps, heads]``."""

    sequences: Sequences
    actions: np.ndarray
    old_values: np.ndarray
    old_log_probs: np.ndarray
    advantages: np.ndarray
    returns: np.ndarray
    policy_weights: np.ndarray
    value_weights: np.ndarray
    is_left_out: np.ndarray


class RolloutObserver(Protocol):
    """Follows a rollout as it grows, and may change its rewards and its targets."""

    #: The whole rollout, with any changes to its rewards.
    edited: Rollout

    def begin(self) -> None: ...

    def add(self, rollout: Rollout) -> None: ...

    def finish(self, rollout: Rollout) -> None: ...

    def apply(self, targets: Targets) -> None: ...


class OnPolicyLearner(Learner[ConfigT, ActorCriticNetwork]):
    """Trains on every ``n_steps`` steps. A subclass needs only :meth:`update`."""

    policy_base = ActorCriticPolicy
    is_on_policy = True

    def __init__(self, config: ConfigT, algorithm: BaseAlgorithm, network: Any, random: Randomness) -> None:
        #: The last rollout that it trained on, without its observations.
        self.latest: Batch | None = None
        #: SB3's ``rollout_buffer``, once a script has asked for it.
        self.view: RolloutObserver | None = None
        super().__init__(config, algorithm, network, random)

    @classmethod
    def network_class(cls, policy: BasePolicy) -> type[Network]:
        return RecurrentNetwork if isinstance(policy, RecurrentActorCriticPolicy) else ActorCriticNetwork

    @classmethod
    def set_up_arguments(cls, task: Task) -> dict[str, Any]:
        return {"n_steps": 2, "batch_size": 2}

    def inspect(self) -> None:
        super().inspect()
        # A rollout grows step by step, so one that can never fit would fill the memory before it failed.
        step_bytes = nbytes(self.policy.observation_space)
        np.empty(self.config.n_steps * self.algorithm.n_envs * step_bytes, np.uint8)

    def take_rollout(self) -> Rollout:
        """The steps since the last update, with any edits that a callback made to their rewards.

        Its arrays are ``[steps, envs]``, with the task's rewards and the log-probabilities of whoever acted. It may
        begin and end inside an episode. By default ``is_left_out`` marks those that were not the exploiter's alone.
        """
        self.end_rollout()
        self.steps_observed = 0
        return self.view.edited if self.view else join_rollouts(self._parts)

    def make_batch(self, rollout: Rollout) -> Batch:
        """The whole rollout, with its advantages and returns under the policy as it now is. It updates PopArt."""
        targets, values, log_probs = self.estimate(rollout)
        if self.view:
            self.view.apply(targets)
        size = rollout.log_probs.size
        returns = targets.returns.reshape(size, -1)
        value_weights = targets.value_weights.reshape(size, 1)
        if self.normalizes_values and value_weights.any():
            self.network.popart.update(returns[value_weights[:, 0] > 0], _POPART_RATE)
            values = values + self._move_value_bias(returns - values, value_weights)
        batch = Batch(
            sequences=rollout.sequences(),
            actions=flatten(rollout.steps.actions),
            old_values=values,
            # Without a correction, a probability ratio is taken against the policy that acted.
            old_log_probs=log_probs if rollout.correction else rollout.log_probs.ravel(),
            advantages=targets.advantages.ravel(),
            returns=returns,
            policy_weights=targets.policy_weights.ravel(),
            value_weights=value_weights,
            is_left_out=rollout.is_left_out.ravel(),
        )
        self._correction = rollout.correction
        self.latest = batch._replace(sequences=Sequences(None))
        return batch

    @th.no_grad()
    def estimate(self, rollout: Rollout) -> tuple[Targets, np.ndarray, np.ndarray]:
        """A rollout's targets, and the values and log-probabilities of its steps, flat."""
        rollout = rollout.with_rewards(self.limited(rollout.steps.rewards))
        network, steps = self.network, rollout.steps
        values, log_probs = self._evaluate_in_parts(rollout)
        values = values.reshape(*steps.terminated.shape, -1)

        # The next step's value is at hand, except after a time limit and after the rollout's last step.
        is_cut = steps.truncated.copy()
        is_cut[-1] = True
        next_values = np.empty_like(values)
        next_values[:-1] = values[1:]
        next_values[is_cut] = network.state_values(rollout.successors(is_cut))

        rho = ratios(log_probs.reshape(is_cut.shape) - rollout.log_probs)
        counts = ~rollout.is_left_out
        targets = self.targets(rollout, values, next_values, rho * counts)
        return targets._replace(value_weights=targets.value_weights * counts), flatten(values), log_probs

    def _evaluate_in_parts(self, rollout: Rollout) -> tuple[np.ndarray, np.ndarray]:
        """Each step's value and log-probability. As floats, a whole rollout of pictures would take too much memory."""
        network = self.network
        rows: np.ndarray = np.arange(rollout.log_probs.size).reshape(rollout.log_probs.shape)
        if not network.is_recurrent:
            rows = rows.reshape(1, -1)  # each step is a sequence of its own
        parts = np.array_split(rows, min(rollout.n_parts, rows.shape[1]), axis=1)

        actions = flatten(rollout.steps.actions)
        values, log_probs = [], []
        for part in parts:
            inputs = network.inputs(rollout.sequences_at(part))
            evaluation = network.evaluate(inputs, network.action_tensor(actions[part.ravel()]))
            values.append(as_array(evaluation.values))
            log_probs.append(as_array(evaluation.log_probs))
        order = np.argsort(np.concatenate(parts, axis=None))
        return np.concatenate(values)[order], np.concatenate(log_probs)[order]

    def targets(self, rollout: Rollout, values: np.ndarray, next_values: np.ndarray, rho: np.ndarray) -> Targets:
        """Advantages, returns and their weights, each ``[steps, envs]`` in float32.

        :param rollout: its rewards have no bootstrap for a time limit.
        :param values: ``[steps, envs, heads]``, in the reward's units. There is one head, but in DualValuePPO.
        :param next_values: the same, of the true next observations. They are not zeroed where an episode terminates.
        :param rho: this policy's probability of each action over the behaviour's, ``[steps, envs]``, not truncated.
        """
        steps = rollout.steps
        errors = td_errors(steps.rewards, values[..., 0], next_values[..., 0], steps.terminated, self.config.gamma)
        traces = np.float32(self.config.gamma * self.config.gae_lambda) * ~steps.dones
        if rollout.correction is None:
            return uncorrected(errors, values[..., 0], traces)
        return CORRECTIONS[rollout.correction](errors, values[..., 0], traces, rho, rollout.is_scripted)

    def _move_value_bias(self, errors: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Add the error that all states share to the value head's bias, and return it.

        Left to the gradient, a cost on every step makes all the head's weights negative. A ReLU network then expects
        the worst of any unusual state, and the policy learns to keep still.
        """
        popart = self.network.popart
        bias = popart.heads[0].parameters()[1]
        if self.config.vf_coef <= 0 or not bias.requires_grad:
            return np.zeros(errors.shape[1], np.float32)
        shared = weights.ravel().dot(errors) / (weights.sum() + _FEW_STEPS)
        bias.detach().add_(self.network.tensor(shared))
        return shared

    def minibatches(self, rollout: Rollout, whole: Batch, batch_size: int) -> Iterator[Batch]:
        """One pass over the rollout, in random order: by single steps, or for a recurrent policy by sequences."""
        n_steps, n_envs = rollout.log_probs.shape
        length = min(n_steps, batch_size) if self.network.is_recurrent else 1
        offsets = n_envs * np.arange(length)[:, None]
        # If `length` does not divide the rollout, the last sequence overlaps the one before it.
        first_steps = np.minimum(np.arange(0, n_steps, length), n_steps - length)
        first_rows = (first_steps[:, None] * n_envs + np.arange(n_envs)).ravel()
        first_rows = first_rows[np.random.permutation(len(first_rows))]
        count = batch_size // length
        if whole.is_left_out.any():
            first_rows = first_rows[~whole.is_left_out[first_rows + offsets].all(axis=0)]
            # The number left varies, so they are shared out evenly: a last batch of a few steps would be mostly noise.
            count = math.ceil(len(first_rows) / math.ceil(len(first_rows) / count)) if len(first_rows) else count
        for start in range(0, len(first_rows), count):
            rows = first_rows[start : start + count] + offsets
            yield Batch(rollout.sequences_at(rows), *(column.take(rows.ravel(), axis=0) for column in whole[1:]))

    def weighted_advantages(self, batch: Batch) -> th.Tensor:
        """The advantages, normalised as the settings say, times the weights of the off-policy correction."""
        advantages, weights = batch.advantages, batch.policy_weights
        counted = advantages[~batch.is_left_out]
        if self.config.normalize_advantage and len(counted) > 1:
            mean = counted.sum() / len(counted)
            spread = np.sqrt((counted - mean).dot(counted - mean) / (len(counted) - 1))
            advantages = (advantages - mean) / (spread + 1e-8 * self.network.popart.scale)
        weights = lifted_weights(self._correction, weights, batch.advantages, advantages)
        return self.network.tensor(advantages * weights)

    def value_loss(self, batch: Batch, values: th.Tensor) -> th.Tensor:
        """The weighted squared error, in PopArt's units."""
        network = self.network
        loss = losses.value_loss(values, network.tensor(batch.returns), network.tensor(batch.value_weights))
        # As in SB3, it is logged in the reward's units, and as a mean over the steps that count.
        if n_counted := np.count_nonzero(batch.value_weights):
            self.losses["value_loss"] = loss.detach() * (len(values) / n_counted)
        return loss / network.popart.scale**2

    def state_values(self, sequences: Sequences) -> np.ndarray:
        return self.network.state_values(sequences)[:, 0]

    def imitation_loss(
        self, sequences: Sequences, actions: np.ndarray, returns: np.ndarray, advantages: np.ndarray
    ) -> th.Tensor:
        network = self.network
        log_probs = network.log_probs(network.inputs(sequences), network.action_tensor(actions))
        if not isinstance(self.policy.action_space, spaces.Box):
            log_probs = log_probs.clamp(max=math.log(_MOST_COPIED))
        return losses.self_imitation_loss(log_probs, network.tensor(advantages))

    @contextmanager
    def keeping_its_noise(self) -> Iterator[None]:
        log_std = getattr(self.policy, "log_std", None)
        if log_std is None or not log_std.requires_grad:
            yield
            return
        least = self.policy.log_std_init + math.log(_LEAST_COPIED_STD)
        # Clamping the parameter would not do: Adam's momentum would carry the narrowing into the next update.
        with log_std.register_hook(lambda gradient: th.where(log_std > least, gradient, gradient.clamp(max=0))):
            yield

    def restart(self) -> None:
        super().restart()
        self._parts: list[Rollout] = []
        if self.view:
            self.view.begin()

    def cut(self) -> None:
        if self._parts:
            self._parts[-1] = self._parts[-1].cut_off()

    def steps_wanted(self) -> int:
        return max(self.config.n_steps - self.steps_observed, 0)

    def begin_rollout(self) -> None:
        """Drop the steps that were trained on. Until now a callback could still read them."""
        if self._parts and not self.steps_observed:
            self.restart()

    def observe(self, rollout: Rollout) -> None:
        self.begin_rollout()
        super().observe(rollout)
        self._parts.append(rollout)
        if self.view:
            self.view.add(rollout)

    def end_rollout(self) -> None:
        if self.view:
            self.view.finish(join_rollouts(self._parts))

    @property
    def is_watched(self) -> bool:
        return self.view is not None

    def watch_with(self, view: RolloutObserver) -> None:
        self.view = view
        for part in self._parts:
            view.add(part)
        if sum(len(part.log_probs) for part in self._parts) >= self.config.n_steps:
            self.end_rollout()

    @property
    def acts_squashed(self) -> bool:
        return self.policy.squash_output

    def record_details(self) -> None:
        if self.latest and (counts := self.latest.value_weights[:, 0] > 0).any():
            values, returns = self.latest.old_values[counts, 0], self.latest.returns[counts, 0]
            self.record(explained_variance=explained_variance(values, returns))
        if hasattr(self.policy, "log_std"):
            self.record(std=self.policy.log_std.exp().mean().item())
