"""Turns what a VecEnv returns into :class:`Transitions`. Episode ends are repaired here and nowhere else."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_derl.common.arrays import Observations, each, leaves, put, take
from sb3_derl.data.transitions import Transitions

_SHORT = 32


def raw_observation_space(env: VecEnv) -> Any:
    """The space of the observations that a reward sees: beneath ``VecNormalize``, if that changes them."""
    normalizer = unwrap_vec_normalize(env)
    return (normalizer.venv if normalizer is not None and normalizer.norm_obs else env).observation_space


class Tap:
    """Stands in for a VecEnv's ``step_wait``, to keep its terminal observations and make its rewards floats.

    ``VecNormalize`` clips and rounds the first for good, and a bonus cannot be added in place to the integer
    rewards that ``SubprocVecEnv`` passes on. A wrapper would do the same job, but ``EvalCallback`` refuses a
    training environment that has one wrapper more than the evaluation environment.
    """

    def __init__(self, step_wait: Callable[[], Any]) -> None:
        self._step_wait = step_wait
        self.terminals: list[Observations] = []

    @classmethod
    def on(cls, env: Any) -> "Tap":
        if not isinstance(env.step_wait, cls):
            env.step_wait = cls(env.step_wait)
        return env.step_wait

    def __call__(self) -> Any:
        observations, rewards, dones, infos = self._step_wait()
        self.terminals = [info.get("terminal_observation") for info in infos]
        return observations, rewards if rewards.dtype.kind == "f" else rewards.astype(np.float32), dones, infos


def _check_finite(what: str, batch: Any, timestep: int, first_env: int = 0) -> None:
    for array in leaves(batch):
        array = np.asarray(array)
        if array.dtype.kind == "f" and not math.isfinite(np.vdot(array, array)) and not np.isfinite(array).all():
            index = first_env + np.argwhere(~np.isfinite(np.atleast_1d(array)))[0, 0]
            raise ValueError(f"Environment {index} returned a NaN or infinite {what} at step {timestep}")


class _Track:
    """One version of the observations and rewards: the agent's, or the raw one."""

    def __init__(self, first: Observations) -> None:
        self.observations = [first]
        self.rewards: list[list[float]] = []
        self.terminals: dict[tuple[int, int], Observations] = {}

    def transitions(self, actions: np.ndarray, terminated: np.ndarray, truncated: np.ndarray) -> Transitions:
        stacked = each(lambda *arrays: np.array(arrays), *self.observations)
        following = take(stacked, slice(1, None))
        if self.terminals:
            following = each(np.copy, following)
            for index, terminal in self.terminals.items():
                put(following, index, terminal)
        rewards = np.array(self.rewards, dtype=np.float32)
        return Transitions(take(stacked, slice(-1)), actions, following, rewards, terminated, truncated)


class Recorder:
    """Collects the steps of ``env``, and refuses NaN and infinity as they appear.

    :param observations: where the environments stand now.
    :param timestep: the host's step counter, for errors.
    """

    def __init__(self, env: VecEnv, observations: Observations, timestep: int) -> None:
        self.normalizer = unwrap_vec_normalize(env)
        self._tap: Tap | None = None
        raw = observations
        if self.normalizer is not None and self.normalizer.norm_obs:
            self._tap = Tap.on(self.normalizer.venv)
            raw = self.normalizer.old_obs
        _check_finite("observation", raw, timestep)
        self._restart(each(np.copy, observations), each(np.copy, raw))

    def _restart(self, observations: Observations, raw: Observations) -> None:
        self._seen, self._raw = _Track(observations), _Track(raw)
        self._actions: list[np.ndarray] = []
        self._timeouts: list[tuple[int, int]] = []

    def __len__(self) -> int:
        return len(self._actions)

    @property
    def raw_observations(self) -> Observations:
        """Where the environments stand now, as a reward sees it."""
        return (self._seen if self.normalizer is None else self._raw).observations[-1]

    def add(
        self,
        actions: np.ndarray,
        observations: Observations,
        rewards: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
        timestep: int,
    ) -> list[int]:
        """Record a step, and return the environments whose episodes it ended."""
        raw: Observations = self.normalizer.old_obs if self.normalizer is not None and self._tap else observations
        # This runs at every step, where a NumPy call costs more than a short list does.
        raw_rewards = (rewards if self.normalizer is None else self.normalizer.old_reward).tolist()
        if not math.isfinite(sum(raw_rewards)):
            _check_finite("reward", raw_rewards, timestep)
        if isinstance(raw, dict) or raw.size > _SHORT or not math.isfinite(sum(raw.ravel().tolist())):
            _check_finite("observation", raw, timestep)

        step = len(self._actions)
        ended = [env for env, done in enumerate(dones.tolist()) if done]
        for env in ended:
            if "terminal_observation" not in infos[env]:
                raise ValueError(f"Environment {env} ended an episode without info['terminal_observation']")
            terminal = infos[env]["terminal_observation"]
            raw_terminal = self._tap.terminals[env] if self._tap else terminal
            _check_finite("observation", each(lambda x: np.asarray(x)[None], raw_terminal), timestep, env)
            self._seen.terminals[step, env], self._raw.terminals[step, env] = terminal, raw_terminal
            if infos[env].get("TimeLimit.truncated", False):
                self._timeouts.append((step, env))
        self._actions.append(actions)
        self._seen.observations.append(observations)
        self._seen.rewards.append(rewards.tolist())  # a copy: on-policy SB3 goes on to add a value in place
        if self.normalizer is not None:
            self._raw.observations.append(raw)
            self._raw.rewards.append(raw_rewards)
        return ended

    def take(self) -> tuple[Transitions, Transitions]:
        """The steps since the last call: as the agent saw them, and as they were before ``VecNormalize``."""
        actions = np.array(self._actions)
        terminated, truncated = np.zeros((2, *actions.shape[:2]), dtype=bool)
        for index in self._seen.terminals:
            terminated[index] = True
        for index in self._timeouts:
            terminated[index], truncated[index] = False, True
        seen = self._seen.transitions(actions, terminated, truncated)
        raw = seen if self.normalizer is None else self._raw.transitions(actions, terminated, truncated)
        self._restart(self._seen.observations[-1], self._raw.observations[-1])
        return seen, raw
