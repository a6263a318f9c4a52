"""Stand-ins for the ``step_wait`` of SB3's own VecEnvs.

A wrapper would do the same jobs, but ``EvalCallback`` refuses a training environment that has one wrapper more than
the evaluation environment.
"""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper

from sb3_derl.common.arrays import Observations, each, leaves

_IMMUTABLE = frozenset([bool, int, float, str, type(None), np.bool_, np.int64, np.float32, np.float64])


def terminal_of(info: dict[str, Any], observations: Observations) -> Observations | None:
    """A copy of an episode's last observation, or ``None`` if it is lost.

    EnvPool's adapter and Isaac Lab give a view of ``observations``, which by now show the next episode.
    """
    terminal = info.get("terminal_observation")
    if terminal is None or np.may_share_memory(leaves(terminal)[0], leaves(observations)[0]):
        return None
    return each(np.array, terminal)


class Tap:
    """Keeps the terminal observations, and makes the rewards floats of our own.

    ``VecNormalize`` clips and rounds the first for good, and a bonus cannot be added in place to the integer
    rewards that ``SubprocVecEnv`` passes on.
    """

    def __init__(self, step_wait: Callable[[], Any]) -> None:
        self._step_wait = step_wait
        self.terminals: dict[int, Observations | None] = {}

    @classmethod
    def on(cls, env: Any) -> "Tap":
        if not isinstance(env.step_wait, cls):
            env.step_wait = cls(env.step_wait)
        return env.step_wait

    def __call__(self) -> Any:
        observations, rewards, dones, infos = self._step_wait()
        self.terminals = {env: terminal_of(infos[env], observations) for env, done in enumerate(dones.tolist()) if done}
        return observations, rewards.astype(rewards.dtype if rewards.dtype.kind == "f" else np.float32), dones, infos


class InProcess:
    """Steps a ``DummyVecEnv`` as SB3 does, but copies a last observation before the reset can overwrite it.

    It also copies only those values of an info that can change, which is several times faster.
    """

    def __init__(self, env: Any) -> None:
        self._env = env

    @classmethod
    def beneath(cls, env: VecEnv) -> None:
        while isinstance(env, VecEnvWrapper):
            env = env.venv
        if getattr(env.step_wait if isinstance(env, DummyVecEnv) else None, "__func__", None) is DummyVecEnv.step_wait:
            env.step_wait = cls(env)  # type: ignore[method-assign]

    def __call__(self) -> Any:
        venv, infos = self._env, []
        buffers, rewards, dones = venv.buf_obs, venv.buf_rews, venv.buf_dones
        for index, env in enumerate(venv.envs):
            observation, rewards[index], terminated, truncated, info = env.step(venv.actions[index])
            info = {key: item if type(item) in _IMMUTABLE else _copied(item) for key, item in info.items()}
            dones[index], info["TimeLimit.truncated"] = terminated or truncated, truncated and not terminated
            if terminated or truncated:
                info["terminal_observation"] = _copied(observation)
                observation, venv.reset_infos[index] = env.reset()
            for key, buffer in buffers.items():
                buffer[index] = observation if key is None else observation[key]
            infos.append(info)
        venv.buf_infos = list(infos)
        if None in buffers:
            return buffers[None].copy(), rewards.copy(), dones.copy(), infos
        return {key: buffer.copy() for key, buffer in buffers.items()}, rewards.copy(), dones.copy(), infos


def _copied(value: Any) -> Any:
    if type(value) is dict:
        return {key: item if type(item) in _IMMUTABLE else _copied(item) for key, item in value.items()}
    return value.copy() if type(value) is np.ndarray and not value.dtype.hasobject else copy.deepcopy(value)
