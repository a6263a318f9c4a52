"""How the greedy policy does in an environment that the user hands over, which a run's sampled episodes do not show."""

import copy
import random
from collections.abc import Iterator
from contextlib import ExitStack, nullcontext
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecNormalize, unwrap_vec_normalize

from sb3_derl.common.randomness import LOCK

_EPISODES = 30
_MOST_STEPS = 20_000


def greedy_episodes(model: Any, env: gym.Env | VecEnv | str, uses_masks: bool) -> list[tuple[float, float]]:
    """The task's own return in some episodes, and whether each succeeded, or NaN."""
    if isinstance(env, VecEnv):
        return _play_without_a_trace(model, env, uses_masks)
    with gym.make(env) if isinstance(env, str) else nullcontext(env) as single:  # the user's own stays open
        return _play_without_a_trace(model, DummyVecEnv([lambda: single]), uses_masks)


def _play_without_a_trace(model: Any, env: VecEnv, uses_masks: bool) -> list[tuple[float, float]]:
    """The wrappers' statistics and the global generators are left as they were."""
    own = model.get_vec_normalize_env()
    if own is not None and unwrap_vec_normalize(env) is None and env.observation_space == own.observation_space:
        bare, env = env, copy.copy(own)  # a VecNormalize is copied without its environments
        env.set_venv(bare)
    with LOCK, th.random.fork_rng(devices=[]), ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        for layer in _wrappers(env):
            for name, value in _for_evaluation(layer, own).items():
                undo.enter_context(patch.object(layer, name, value))
        return _play(model, env, uses_masks)


def _wrappers(env: VecEnv) -> Iterator[VecEnvWrapper]:
    while isinstance(env, VecEnvWrapper):
        yield env
        env = env.venv


def _for_evaluation(wrapper: VecEnvWrapper, own: VecNormalize | None) -> dict[str, Any]:
    """The attributes under which a wrapper learns nothing, and passes the task's rewards on."""
    changes: dict[str, Any] = {"training": False} if "training" in vars(wrapper) else {}
    if isinstance(wrapper, VecNormalize):
        changes["norm_reward"] = False
        if wrapper.norm_obs and own is not None and own.norm_obs:  # as EvalCallback does
            changes["obs_rms"] = own.obs_rms
    return changes


def _play(model: Any, env: VecEnv, uses_masks: bool) -> list[tuple[float, float]]:
    # Each environment plays the same number, or the short episodes would count more than their share.
    left = np.full(env.num_envs, -(-_EPISODES // env.num_envs))
    returns = np.zeros(env.num_envs)
    observations, state, dones = env.reset(), None, np.ones(env.num_envs, bool)
    episodes = []
    for _ in range(max(_MOST_STEPS // env.num_envs, 2_000)):
        masks = {"action_masks": np.array(env.env_method("action_masks"))} if uses_masks else {}
        actions, state = model.predict(observations, state, dones, deterministic=True, **masks)
        observations, rewards, dones, infos = env.step(actions)
        returns += rewards
        for index in np.flatnonzero(dones & (left > 0)):
            success = infos[index].get("is_success")
            episodes.append((float(returns[index]), np.nan if success is None else float(success)))
        returns[dones] = 0
        left -= dones
        if (left <= 0).all():
            break
    return episodes
