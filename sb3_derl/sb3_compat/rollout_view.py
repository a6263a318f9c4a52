"""An on-policy learner's rollout as SB3's ``rollout_buffer``, for callbacks that read or edit it."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib.common.recurrent.buffers import RecurrentDictRolloutBuffer, RecurrentRolloutBuffer
from stable_baselines3.common.buffers import DictRolloutBuffer, RolloutBuffer

from sb3_derl.common.arrays import each, leaves, put, take
from sb3_derl.common.masks import split_masks
from sb3_derl.common.returns import Targets
from sb3_derl.data.rollout import Rollout
from sb3_derl.learning.networks.recurrent import lstm_states
from sb3_derl.learning.on_policy import OnPolicyLearner

_READ_ONLY = ("observations", "actions", "log_probs", "values", "episode_starts")


def _task(array: np.ndarray) -> np.ndarray:
    """Of rewards, values or returns with a column for each value head, the task's."""
    return array[..., 0] if array.ndim > 2 else array


class RolloutView:
    """It exists only once someone has asked for it. As in SB3, edits count if they are to the rewards before the
    advantages are computed, or to the advantages or the returns after that.
    """

    def __init__(self, learner: OnPolicyLearner) -> None:
        self._config = learner.config
        self._network = learner.network
        self._estimate = learner.estimate
        policy, n_envs = learner.policy, learner.algorithm.n_envs
        is_dict = isinstance(policy.observation_space, spaces.Dict)
        arguments = [1, policy.observation_space, policy.action_space]
        cls: type = DictRolloutBuffer if is_dict else RolloutBuffer
        if self._network.is_recurrent:
            cls = RecurrentDictRolloutBuffer if is_dict else RecurrentRolloutBuffer
            arguments.append((1, policy.lstm_actor.num_layers, n_envs, policy.lstm_actor.hidden_size))
        self.buffer: Any = cls(*arguments, device=self._network.device, n_envs=n_envs)
        self.buffer.compute_returns_and_advantage = self.compute
        self.begin()

    def begin(self) -> None:
        self.buffer.buffer_size = self._config.n_steps
        self.buffer.gamma = self._config.gamma
        self.buffer.gae_lambda = self._config.gae_lambda
        if self._network.is_recurrent:
            self.buffer.hidden_state_shape = (self._config.n_steps, *self.buffer.hidden_state_shape[1:])
        self.buffer.reset()
        self._shown: dict[str, Any] = {}
        self._rollout: Rollout | None = None

    def add(self, rollout: Rollout) -> None:
        buffer, steps = self.buffer, rollout.steps
        values = self._network.state_values(rollout.sequences())[:, 0].reshape(rollout.log_probs.shape)
        rewards = _task(steps.rewards).copy()
        if steps.truncated.any():  # as in SB3, a time limit adds the value of what was cut off
            cut_off = self._network.state_values(rollout.successors(steps.truncated))[:, 0]
            rewards[steps.truncated] += self._config.gamma * cut_off
        first = buffer.pos
        for step in range(min(len(rewards), buffer.buffer_size - first)):
            state = rollout.states.get(self._network.role)
            memory = {} if state is None else {"lstm_states": lstm_states(state[step], th.device("cpu"))}
            buffer.add(
                each(np.copy, split_masks(take(steps.observations, step))[0]),
                steps.actions[step],
                rewards[step],
                rollout.episode_starts[step],
                th.from_numpy(values[step]),
                th.from_numpy(rollout.log_probs[step]),
                **memory,
            )
        added = slice(first, buffer.pos)
        for name in (*_READ_ONLY, "rewards"):
            if name not in self._shown:
                self._shown[name] = each(np.zeros_like, vars(buffer)[name])
            put(self._shown[name], added, take(vars(buffer)[name], added))

    def finish(self, rollout: Rollout) -> None:
        """The rollout is whole."""
        if self._rollout is None:
            self._rollout = rollout
            self.compute()

    def compute(self, *_: Any, **__: Any) -> None:
        """Work out the learner's own advantages and returns, from the rewards as they now stand in the buffer."""
        if self._rollout is None:
            raise ValueError("The advantages can be computed only once the rollout is whole, in _on_rollout_end")
        rewards = self._rollout.steps.rewards.copy()
        _task(rewards)[:] += self.buffer.rewards - self._shown["rewards"]
        self.edited = self._rollout.with_rewards(rewards)
        targets = self._estimate(self.edited)[0]
        self._shown.update(advantages=targets.advantages, returns=_task(targets.returns))
        self.buffer.advantages, self.buffer.returns = self._shown["advantages"].copy(), self._shown["returns"].copy()

    def _now(self, name: str) -> Any:
        """``buffer.get`` lays most arrays out environment by environment."""

        def by_step(now: np.ndarray, shown: np.ndarray) -> np.ndarray:
            if self.buffer.generator_ready and name != "episode_starts":
                now = now.reshape(shown.shape[1], shown.shape[0], -1).swapaxes(0, 1)
            return np.reshape(now, shown.shape)

        return each(by_step, vars(self.buffer)[name], self._shown[name])

    def apply(self, targets: Targets) -> None:
        """Put the buffer's advantages and returns into ``targets``, if they were edited."""
        for name in _READ_ONLY:
            if not all(leaves(each(np.array_equal, self._now(name), self._shown[name]))):
                raise ValueError(
                    f"rollout_buffer.{name} was edited, which would not reach the learners. Edit rewards, advantages "
                    "or returns, or change the steps in an environment wrapper."
                )
        for name, own in [("advantages", targets.advantages), ("returns", _task(targets.returns))]:
            if not np.array_equal(now := self._now(name), self._shown[name]):
                own[:] = now


def view_of(learner: OnPolicyLearner) -> Any:
    """The learner's view, which is made when first asked for."""
    if learner.view is None:
        view = RolloutView(learner)
        learner.watch_with(view)
        learner.algorithm.rollout_buffer = view.buffer
    return learner.view
