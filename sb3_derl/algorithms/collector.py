"""Steps the environments, and keeps what the learners need of each step."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from sb3_derl.common.arrays import Observations
from sb3_derl.common.masks import checked_masks, with_masks
from sb3_derl.data.episodes import Role
from sb3_derl.data.recorder import Recorder
from sb3_derl.data.rollout import Rollout, Sequences, States
from sb3_derl.data.stepping import is_plain, step_in_process
from sb3_derl.data.transitions import Transitions
from sb3_derl.exploration.behaviour import Decision
from sb3_derl.learning.networks.base import Actor


class Collected(NamedTuple):
    """The latest steps: as the agent saw and drew them, with any masks, and as they were before ``VecNormalize``."""

    rollout: Rollout
    raw: Transitions
    infos: list[Any]
    roles: list[tuple[Role, ...]]
    #: Clears the bonus of those steps whose end is unknown.
    blank: Callable[[np.ndarray], np.ndarray]


class _Step(NamedTuple):
    decision: Decision
    episode_starts: np.ndarray
    masks: np.ndarray | None
    next_states: States


class Collector:
    """:param observations: where the environments stand now, each at the start of an episode.
    :param timestep: the model's step counter, for errors.
    :param actors: by role. Their states are recorded at every step.
    """

    def __init__(
        self, env: VecEnv, observations: Observations, timestep: int, use_masking: bool, actors: dict[str, Actor]
    ) -> None:
        self.recorder = Recorder(env, observations, timestep)
        self.actors = actors
        self.episode_starts = np.ones(env.num_envs, bool)
        self._env = env
        self._is_plain = is_plain(env)
        self._use_masking = use_masking
        self._masks = self._read_masks()
        self._recurrent = {role: actor for role, actor in actors.items() if actor.state is not None}
        self._first_states = self._states()
        self._steps: list[_Step] = []

    def __len__(self) -> int:
        return len(self._steps)

    @property
    def observations(self) -> Observations:
        """What the actors see now."""
        return with_masks(self.recorder.observations, self._masks)

    @property
    def states(self) -> States:
        """The recurrent actors', after the last step that was recorded."""
        return self._steps[-1].next_states if self._steps else self._first_states

    def present(self) -> Sequences:
        """The step being taken, with the states from before it."""
        return Sequences(self.observations, self.episode_starts, self.states)

    def _read_masks(self) -> np.ndarray | None:
        if not self._use_masking:
            return None
        return checked_masks(self._env.env_method("action_masks"), self._env.action_space, self._env.num_envs)

    def _states(self) -> Any:
        return {role: actor.state for role, actor in self._recurrent.items()}

    def step(self, actions: np.ndarray) -> VecEnvStepReturn:
        return step_in_process(self._env, actions) if self._is_plain else self._env.step(actions)

    def record(self, decision: Decision, actions: np.ndarray, result: VecEnvStepReturn, timestep: int) -> list[int]:
        """Keep a step whose ``actions`` the environments received. Returns those whose episodes it ended."""
        observations, rewards, dones, infos = result
        ended = self.recorder.add(actions, observations, rewards, dones, infos, timestep)
        self._steps.append(_Step(decision, self.episode_starts, self._masks, self._states()))
        self.episode_starts = dones.astype(bool)
        self._masks = self._read_masks()
        return ended

    def take(self) -> Collected:
        """The steps since the last call."""
        decisions, episode_starts, masks, next_states = zip(*self._steps, strict=True)
        actions, log_probs, is_scripted, roles = zip(*decisions, strict=True)
        self._steps = []
        seen, raw = self.recorder.take()
        seen = replace(seen, actions=np.array(actions))
        if self._masks is not None:
            # The mask of an episode's last observation is gone with the reset, so no action there counts as legal.
            after = np.array([*masks[1:], self._masks]) & ~seen.dones[..., None]
            seen = replace(
                seen,
                observations=with_masks(seen.observations, np.array(masks)),
                next_observations=with_masks(seen.next_observations, after),
            )
        states = {role: np.array([own[role] for own in (self._first_states, *next_states)]) for role in self._recurrent}
        self._first_states = next_states[-1]
        rollout = Rollout(
            steps=seen,
            log_probs=np.array(log_probs),
            episode_starts=np.array(episode_starts),
            is_scripted=np.array(is_scripted),
            is_left_out=np.zeros_like(seen.terminated),
            states={role: own[:-1] for role, own in states.items()},
            next_states={role: own[1:] for role, own in states.items()},
            latest=self.observations,
        )
        return Collected(rollout, raw, self.recorder.taken_infos, list(roles) if roles[0] else [], self.recorder.blank)
