"""An actor-critic with memory, on sb3-contrib's recurrent policies."""

import copy
from typing import Any

import numpy as np
import torch as th
from sb3_contrib.common.recurrent.type_aliases import RNNStates
from torch.distributions import Normal

from sb3_derl.common.arrays import Observations, as_array, each, leaves
from sb3_derl.common.fast import is_enabled, lstm
from sb3_derl.common.masks import split_masks
from sb3_derl.common.overrides import overridden_methods
from sb3_derl.common.randomness import Randomness
from sb3_derl.data.rollout import Sequences
from sb3_derl.learning.distributions import ActionDistribution, from_sb3, masked
from sb3_derl.learning.networks.actor_critic import ActorCriticNetwork, Evaluation
from sb3_derl.learning.networks.base import Action, Inputs, choose


class RecurrentNetwork(ActorCriticNetwork):
    """A state is ``[sequences, 4, layers, size]``: the actor's hidden and cell states, and then the critic's.

    :class:`Sequences` go step by step, and sb3-contrib's policies take one sequence after another. So :meth:`inputs`
    reorders the rows, and every result is put back.
    """

    is_recurrent = True

    def blank_state(self, n_envs: int) -> np.ndarray:
        layers, _, size = self.policy.lstm_hidden_state_shape
        return np.zeros((n_envs, 4, layers, size), np.float32)

    def inputs(self, sequences: Sequences) -> Inputs:
        state = sequences.states[self.role] if sequences.states else self.blank_state(1)
        starts = sequences.episode_starts
        if starts is None:
            starts = np.zeros(len(leaves(sequences.observations)[0]), bool)
        flat = super().inputs(sequences)
        observations = each(lambda rows: _by_sequence(rows, len(state)), flat.observations)
        return Inputs(
            observations, flat.masks, _by_sequence(self.tensor(starts).float(), len(state)), self.tensor(state)
        )

    def act(
        self,
        observations: Observations,
        random: Randomness,
        noise: np.ndarray | None = None,
        state: np.ndarray | None = None,
    ) -> Action:
        assert state is not None
        plain, masks = split_masks(observations)
        if self.takes_the_shortcut:
            rows = self._rows(plain)
            state = state.copy()
            features = lstm.step(self._actor_weights, rows, state[:, 0], state[:, 1])
            lstm.step(self._critic_weights, rows, state[:, 2], state[:, 3])
            return Action(*self._draw(self._chains["actor"].numpy(features), masks, random, noise), state)
        with th.no_grad(), random:
            inputs = self.inputs(Sequences(observations, None, {self.role: state}))
            actions, _, log_probs, after = self.policy(inputs.observations, _states(inputs), inputs.episode_starts)
            state = as_array(th.stack([*after.pi, *after.vf]).permute(2, 0, 1, 3))
            if self._draws_for_itself(masks, noise):
                return Action(*self._draw_from(self.distribution(inputs), random, noise), state)
        return Action(as_array(actions.flatten(1) if actions.ndim > 2 else actions), as_array(log_probs), state)

    def evaluate(self, inputs: Inputs, actions: th.Tensor) -> Evaluation:
        if self.takes_the_shortcut or inputs.masks is not None:
            return super().evaluate(inputs, actions)
        actions = _by_sequence(actions, _count(inputs))
        values, log_probs, entropy = self._on_sequences().evaluate_actions(
            inputs.observations, actions, _states(inputs), inputs.episode_starts
        )
        results = (values, log_probs, -log_probs if entropy is None else entropy)
        return Evaluation(*(_by_step(rows, _count(inputs)) for rows in results))

    def values(self, inputs: Inputs) -> th.Tensor:
        if self.takes_the_shortcut:
            return super().values(inputs)
        values = self._on_sequences().predict_values(inputs.observations, _states(inputs).vf, inputs.episode_starts)
        return _by_step(values, _count(inputs))

    def distribution(self, inputs: Inputs) -> ActionDistribution:
        if self.takes_the_shortcut:
            return super().distribution(inputs)
        stock, _ = self._on_sequences().get_distribution(inputs.observations, _states(inputs).pi, inputs.episode_starts)
        distribution = from_sb3(stock)
        if isinstance(distribution, Normal):
            return Normal(_by_step(distribution.loc, _count(inputs)), _by_step(distribution.scale, _count(inputs)))
        return masked([_by_step(rows, _count(inputs)) for rows in distribution], inputs.masks)

    @th.no_grad()
    def predict(
        self, observations: Observations, deterministic: bool, state: Any, episode_start: np.ndarray | None
    ) -> tuple[np.ndarray, Any]:
        plain, masks = split_masks(observations)
        assert masks is not None
        if state is None:
            state = tuple(self.blank_state(len(masks))[:, :2].transpose(1, 2, 0, 3))
        starts = np.zeros(len(masks)) if episode_start is None else np.reshape(episode_start, -1)
        before = tuple(self.tensor(np.array(part, np.float32, order="C")) for part in state)
        stock, after = self.policy.get_distribution(self.tensor(plain), before, self.tensor(starts).float())
        return choose(masked(from_sb3(stock), self.tensor(masks)), deterministic), tuple(
            as_array(part.contiguous()) for part in after
        )

    def _on_sequences(self) -> Any:
        """The policy, with its loop over steps replaced. The copy shares all its modules."""
        if self._keeps_its_loop:
            return self.policy
        policy = copy.copy(self.policy)
        policy._process_sequence = lstm.process_sequences
        return policy

    def _actor_features(self, inputs: Inputs) -> th.Tensor:
        return self._remembered(inputs, _states(inputs).pi, self.policy.lstm_actor)

    def _critic_features(self, inputs: Inputs) -> th.Tensor:
        return self._remembered(inputs, _states(inputs).vf, self.policy.lstm_critic)

    def _remembered(self, inputs: Inputs, state: Any, memory: Any) -> th.Tensor:
        assert inputs.episode_starts is not None
        outputs, _ = lstm.process_sequences(inputs.observations, state, inputs.episode_starts, memory.forward)
        return _by_step(outputs, _count(inputs))

    def inspect(self) -> None:
        self._keeps_its_loop = not is_enabled() or "_process_sequence" in overridden_methods(self.policy)
        super().inspect()

    def prepare(self) -> None:
        super().prepare()
        if self.takes_the_shortcut:
            self._actor_weights = lstm.views(self.policy.lstm_actor)
            self._critic_weights = lstm.views(self.policy.lstm_critic)

    def _run_everything(self, observations: Observations) -> None:
        state = self.blank_state(len(leaves(observations)[0]))
        inputs = self.inputs(Sequences(observations, None, {self.role: state}))
        self.policy(inputs.observations, _states(inputs), inputs.episode_starts)

    def _has_a_shortcut(self) -> bool:
        memories = (self.policy.lstm_actor, self.policy.lstm_critic)
        return all(map(lstm.is_plain, memories)) and super()._has_a_shortcut()


def _count(inputs: Inputs) -> int:
    assert inputs.state is not None
    return len(inputs.state)


def lstm_states(state: np.ndarray | th.Tensor, device: th.device) -> RNNStates:
    """A state as sb3-contrib has it."""
    actor_hidden, actor_cell, critic_hidden, critic_cell = (
        th.as_tensor(state, device=device).permute(1, 2, 0, 3).clone(memory_format=th.contiguous_format)
    )
    return RNNStates((actor_hidden, actor_cell), (critic_hidden, critic_cell))


def _states(inputs: Inputs) -> RNNStates:
    assert inputs.state is not None
    return lstm_states(inputs.state, inputs.state.device)


def _by_sequence(rows: th.Tensor, n_sequences: int) -> th.Tensor:
    return rows.unflatten(0, (-1, n_sequences)).transpose(0, 1).flatten(0, 1)


def _by_step(rows: th.Tensor, n_sequences: int) -> th.Tensor:
    return rows.unflatten(0, (n_sequences, -1)).transpose(0, 1).flatten(0, 1)
