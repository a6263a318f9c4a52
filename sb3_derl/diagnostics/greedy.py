"""How the greedy policy does, which a run's sampled episodes do not show."""

import copy
import random
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecMonitor, VecNormalize

from sb3_derl.common.randomness import LOCK

_EPISODES = 10
_MOST_STEPS = 20_000
#: Their environments hold nothing but a window, which a copy does not open.
_SIMULATORS = ("gymnasium.envs.classic_control", "gymnasium.envs.toy_text", "minigrid.")


def harmless_copy(env: VecEnv | None) -> VecEnv | None:
    """A copy that pays the task's own rewards, or ``None`` if stepping one might touch anything outside it.

    An environment that has something to ``close`` may be a robot, or a simulator that its copy would share.
    """
    if isinstance(env, DummyVecEnv):
        bases = [own.unwrapped for own in env.envs]
        if not all(type(own).close is gym.Env.close or own.__module__.startswith(_SIMULATORS) for own in bases):
            return None
        files = [layer.results_writer for own in env.envs for layer in _layers(own) if isinstance(layer, Monitor)]
        if any(own.render_mode == "human" for own in bases):
            return None
        try:
            return copy.deepcopy(env, dict.fromkeys(map(id, files)))
        except TypeError:  # it holds a file, a socket or a lock
            return None
    if not isinstance(env, VecEnvWrapper) or (inner := harmless_copy(env.venv)) is None:
        return None
    if isinstance(env, VecMonitor) or "shaper" in vars(env):  # a log, or our own bonus
        return inner
    if isinstance(env, VecNormalize):
        normalizer = copy.deepcopy(env)
        normalizer.set_venv(inner)
        normalizer.training = normalizer.norm_reward = False
        return normalizer
    if type(env).__name__ not in ("VecFrameStack", "VecTransposeImage", "VecCheckNan", "VecExtractDictObs"):
        return None
    # `copy` asks an empty wrapper for its methods, which sends SB3's `__getattr__` round in a circle.
    wrapper = object.__new__(type(env))
    ready = {id(env.venv): inner, id(env.class_attributes): env.class_attributes}
    vars(wrapper).update(copy.deepcopy(vars(env), ready))
    return wrapper


def _layers(env: gym.Env) -> list[gym.Env]:
    return [env, *_layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


def greedy_episodes(model: Any, env: VecEnv, uses_masks: bool) -> list[tuple[float, float]]:
    """The return of some episodes, and whether each succeeded, or NaN. The global generators are left as they were."""
    with LOCK, th.random.fork_rng(devices=[]):
        states = random.getstate(), np.random.get_state()
        try:
            return _play(model, env, uses_masks)
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])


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
