"""Stepping SB3's ``DummyVecEnv`` with less copying."""

import copy
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

_IMMUTABLE = frozenset([bool, int, float, str, type(None), np.bool_, np.int64, np.float32, np.float64])


def is_plain(env: VecEnv) -> bool:
    """Whether :func:`step_in_process` can stand in for ``env.step``."""
    return type(env) is DummyVecEnv and not vars(env).keys() & {"step", "step_async", "step_wait"}


def step_in_process(venv: Any, actions: np.ndarray) -> VecEnvStepReturn:
    """Give what ``venv.step`` would. It copies only those values of an info that can change, which is much faster.

    It also copies an episode's last observation before the reset can overwrite it.
    """
    venv.actions = actions
    buffers, rewards, dones = venv.buf_obs, venv.buf_rews, venv.buf_dones
    infos = []
    for index, env in enumerate(venv.envs):
        observation, rewards[index], terminated, truncated, info = env.step(actions[index])
        info = {key: item if type(item) in _IMMUTABLE else _copied(item) for key, item in info.items()}
        dones[index] = terminated or truncated
        info["TimeLimit.truncated"] = truncated and not terminated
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
