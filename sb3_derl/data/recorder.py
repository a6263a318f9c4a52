"""Turns what a VecEnv returns into :class:`Transitions`. Episode ends are repaired here and nowhere else."""

import math
import warnings
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_derl.common.arrays import Observations, each, leaves, put, take
from sb3_derl.data.terminals import Terminals
from sb3_derl.data.transitions import Transitions

_SHORT = 32


def raw_observation_space(env: VecEnv) -> Any:
    """The space of the observations that a reward sees: beneath ``VecNormalize``, if that changes them."""
    normalizer = unwrap_vec_normalize(env)
    return (normalizer.venv if normalizer is not None and normalizer.norm_obs else env).observation_space


def _check_finite(what: str, batch: Any, timestep: int, env: int | None = None) -> None:
    """``batch`` has a row for each environment, unless it is that of ``env`` alone."""
    for array in leaves(batch):
        array = np.asarray(array)
        if array.dtype.kind == "f" and not math.isfinite(np.vdot(array, array)) and not np.isfinite(array).all():
            index = np.argwhere(~np.isfinite(array))[0, 0] if env is None else env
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
        self._finder = Terminals(env, self.normalizer)
        self._warned = False
        self._taken_unknown: list[tuple[int, int]] = []
        raw = observations
        self._unscales = self.normalizer is not None and self.normalizer.norm_obs
        if self.normalizer is not None and self._unscales:
            raw = self.normalizer.old_obs
        _check_finite("observation", raw, timestep)
        self._restart(each(np.copy, observations), each(np.copy, raw))

    def _restart(self, observations: Observations, raw: Observations) -> None:
        self._seen, self._raw = _Track(observations), _Track(raw)
        self._actions: list[np.ndarray] = []
        self._timeouts: list[tuple[int, int]] = []
        self._unknown: list[tuple[int, int]] = []
        self._infos: list[Any] = []

    def __len__(self) -> int:
        return len(self._actions)

    @property
    def observations(self) -> Observations:
        """Where the environments stand now, in arrays that they cannot overwrite."""
        return self._seen.observations[-1]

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
        raw: Observations = self.normalizer.old_obs if self.normalizer is not None and self._unscales else observations
        # This runs at every step, where a NumPy call costs more than a short list does.
        raw_rewards = (rewards if self.normalizer is None else self.normalizer.old_reward).tolist()
        if not math.isfinite(sum(raw_rewards)):
            _check_finite("reward", raw_rewards, timestep)
        if isinstance(raw, dict) or raw.size > _SHORT or not math.isfinite(sum(raw.ravel().tolist())):
            _check_finite("observation", raw, timestep)

        step = len(self._actions)
        ended = [env for env, done in enumerate(dones.tolist()) if done]
        for env in ended:
            terminal, raw_terminal = self._terminals(step, env, infos[env], observations)
            _check_finite("observation", raw_terminal, timestep, env)
            self._seen.terminals[step, env], self._raw.terminals[step, env] = terminal, raw_terminal
            if infos[env].get("TimeLimit.truncated", False):
                self._timeouts.append((step, env))
        self._actions.append(actions)
        self._infos.append(infos)
        self._seen.observations.append(each(np.array, observations))  # some environments reuse their arrays
        self._seen.rewards.append(rewards.tolist())  # a copy: on-policy SB3 goes on to add a value in place
        if self.normalizer is not None:
            self._raw.observations.append(each(np.array, raw))
            self._raw.rewards.append(raw_rewards)
        return ended

    def _terminals(self, step: int, env: int, info: dict[str, Any], observations: Observations) -> tuple[Any, Any]:
        found = self._finder.find(env, info, self.observations, observations)
        if found is not None and found[1] is not None:
            return found
        if not self._warned:
            self._warned = True
            warnings.warn(
                f"{self._finder.cause} The observation before stands in for it, and such steps get no bonus.",
                stacklevel=2,
            )
        self._unknown.append((step, env))
        return take(self.observations, env), take(self.raw_observations, env)

    def blank(self, bonus: np.ndarray) -> np.ndarray:
        """Clear the bonus of those steps of the last :meth:`take` whose end is unknown."""
        for index in self._taken_unknown:
            bonus[index] = 0
        return bonus

    def take(self) -> tuple[Transitions, Transitions]:
        """The steps since the last call: as the agent saw them, and as they were before ``VecNormalize``."""
        actions, self._taken_unknown, self.taken_infos = np.array(self._actions), self._unknown, self._infos
        terminated, truncated = np.zeros((2, *actions.shape[:2]), dtype=bool)
        for index in self._seen.terminals:
            terminated[index] = True
        for index in self._timeouts:
            terminated[index], truncated[index] = False, True
        seen = self._seen.transitions(actions, terminated, truncated)
        raw = seen if self.normalizer is None else self._raw.transitions(actions, terminated, truncated)
        self._restart(self._seen.observations[-1], self._raw.observations[-1])
        return seen, raw
