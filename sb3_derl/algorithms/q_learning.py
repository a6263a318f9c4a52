"""The Q-learning update: double, n-step, and optionally prioritised."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.type_aliases import TrainFrequencyUnit
from stable_baselines3.common.utils import polyak_update
from torch.nn import functional as F

from sb3_derl.algorithms.distributions import Choices
from sb3_derl.algorithms.learner import Learner, Rollout
from sb3_derl.algorithms.replay import Replay
from sb3_derl.common.checks import integer
from sb3_derl.common.optim import weighted
from sb3_derl.common.storage import File

if TYPE_CHECKING:
    from sb3_derl.algorithms.dedqn import DeDQN

# Schaul et al. (2016). The second rises to 1 over training.
_PRIORITY_EXPONENT = 0.6
_FIRST_WEIGHT_EXPONENT = 0.4


class QLearner(Learner, DQN):
    """Trains every ``train_freq``."""

    stock = DQN
    replays = True
    host: "DeDQN"
    train_freq: Any

    def _setup_model(self) -> None:
        # The stock set-up would allocate a buffer that a model loaded only to act never needs.
        size, n_steps = self.buffer_size, self.n_steps
        self.buffer_size = self.n_steps = 1
        if isinstance(self.train_freq, list):  # a tuple, after a round trip through JSON or YAML
            self.train_freq = tuple(self.train_freq)
        super()._setup_model()
        self.buffer_size, self.n_steps = size, n_steps
        self.replay_buffer = self.replay_buffer_class = None
        self._replay: Replay | None = None
        self._both_networks: Any = list(self.q_net_target.parameters()), list(self.q_net.parameters())
        integer("train_freq", self.train_freq.frequency)
        if self.train_freq.unit == TrainFrequencyUnit.EPISODE and self.n_envs > 1:
            raise ValueError("A train_freq in episodes needs a single environment")

    @property
    def replay(self) -> Replay:
        return self.use_replay(self.empty_replay()) if self._replay is None else self._replay

    def empty_replay(self) -> Replay:
        host = self.host
        return Replay(self.buffer_size, host._storage.space, self.action_space, self.n_envs, host.prioritized_replay)

    def use_replay(self, replay: Replay) -> Replay:
        self._replay, self.replay_buffer = replay, replay.buffer
        return replay

    def _first_layers(self) -> list[th.nn.Module]:
        return [self.q_net.q_net[0], self.q_net_target.q_net[0]]

    def restart(self) -> None:
        self._steps = self._episodes = 0
        if self._replay is not None:
            self._replay.cut()

    def steps_wanted(self) -> int:
        if self.train_freq.unit == TrainFrequencyUnit.EPISODE:
            return int(self._episodes < self.train_freq.frequency)
        return max(self.train_freq.frequency - self._steps, 0)

    def observe(self, rollout: Rollout) -> None:
        self.replay.add(rollout.steps)
        count = len(rollout.log_probs)
        self._steps += count
        self._episodes += int(rollout.steps.dones.sum())
        interval = max(self.target_update_interval // self.n_envs, 1)
        for _ in range((self._n_calls + count) // interval - self._n_calls // interval):
            with th.no_grad():
                th._foreach_lerp_(self._both_networks[0], self._both_networks[1], self.tau)
            polyak_update(self.batch_norm_stats, self.batch_norm_stats_target, 1.0)
        self._n_calls += count

    def update(self) -> None:
        gradient_steps = self.gradient_steps if self.gradient_steps >= 0 else self._steps * self.n_envs
        self._steps = self._episodes = 0
        if self.host.num_timesteps > self.learning_starts:
            self._follow_schedules()
            for _ in range(gradient_steps):
                self._step()
            self._set_training(False)
            self._n_updates += gradient_steps
            self._record(n_updates=self._n_updates)

    @th.no_grad()
    def _state_values(self, observations: Any) -> np.ndarray:
        inputs = self.tensors(observations)
        values = self.q_net_target(inputs)
        self._set_training(False)
        best = (self.q_net(inputs) if self.host.double_q else values).max(dim=1, keepdim=True).indices
        return values.gather(1, best).cpu().numpy()[:, 0]

    def _step(self) -> None:
        storage = self.host._storage
        sample = self.replay.sample(self.batch_size, self.n_steps, self.gamma, self.host._rng)
        returns = np.einsum("ij,ij->i", storage.rewards(sample.rewards), sample.reward_discounts)
        last_values = self._state_values(storage.observations(sample.last_observations))
        targets = self.tensors(returns + sample.last_discounts * last_values)

        self._set_training(True)
        observations = self.tensors(storage.observations(sample.observations))
        all_values = self.q_net(observations)
        values = self._of_actions(all_values, sample.actions)
        exponent = 1 - (1 - _FIRST_WEIGHT_EXPONENT) * self._current_progress_remaining
        weights = self.replay.weights(sample.rows, exponent)
        measure: Any = F.smooth_l1_loss if self.host.huber_loss else F.mse_loss
        if weights is None:
            loss = measure(values, targets)
        else:
            loss = (measure(values, targets, reduction="none") * self.tensors(weights)).mean()
            self.replay.prioritize(sample.rows, (values - targets).detach().cpu().numpy(), _PRIORITY_EXPONENT)
        self._record(loss=loss.item())
        terms = [weighted(loss)]
        if self.pull:
            terms.append(self.pull.term([all_values.log_softmax(dim=1)], observations))
        if self.examples and (examples := self.examples()):
            terms.append(weighted(self._imitation_loss(examples), self.imitation_coef))
        self._descend(self.policy.optimizer, terms, self.max_grad_norm)

    def _imitation_loss(self, examples: Any) -> th.Tensor:
        """Self-imitation for Q-learning: a return that was reached is a lower bound on its action's value."""
        values = self._of_actions(self.q_net(self.tensors(examples.observations)), examples.actions)
        loss = (self.tensors(examples.returns(self._state_values)) - values).clamp(min=0).square().mean()
        self._record(imitation_loss=loss.item())
        return loss

    def _of_actions(self, values: th.Tensor, actions: np.ndarray) -> th.Tensor:
        return values.gather(1, self.tensors(actions).long().view(-1, 1)).view(-1)

    @th.no_grad()
    def choices(self, observations: Any) -> Choices:
        self._set_training(False)
        return [self.q_net(observations).log_softmax(dim=1)]

    def log_probs(self, observations: Any, actions: np.ndarray) -> np.ndarray:
        return self._of_actions(self.choices(observations)[0], actions).cpu().numpy()  # type: ignore[index]

    def save(self, path: File, *args: Any, **kwargs: Any) -> None:
        n_steps = self.n_steps
        if isinstance(self.observation_space, spaces.Dict):  # stock DQN has no n-step returns for these
            self.n_steps = 1
        try:
            super().save(path, *args, **kwargs)
        finally:
            self.n_steps = n_steps

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_replay", "_both_networks", "_steps", "_episodes"]
