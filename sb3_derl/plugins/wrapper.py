"""An intrinsic reward as a VecEnv wrapper."""

import time
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, unwrap_vec_normalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from sb3_derl.common.checks import integer, read_numbers
from sb3_derl.common.settings import names_mistakes
from sb3_derl.common.spaces import check_spaces
from sb3_derl.plugins.shaper import Shaper, check_coefs
from sb3_derl.rewards import IntrinsicReward
from sb3_derl.rewards.registry import RewardChoice
from sb3_derl.rewards.scaled import BuiltInReward
from sb3_derl.saving.files import File, load_pickle, save_pickle
from sb3_derl.saving.migrations.rewards import reward_settings

_KIND = "VecIntrinsicReward"


class VecIntrinsicReward(VecEnvWrapper):
    """Returns ``extrinsic_coef * reward + intrinsic_coef * bonus`` as the reward.

    :param venv: a VecEnv, or a plain environment, which gets a ``Monitor`` and a ``DummyVecEnv``.
    :param intrinsic_reward: a registered name, an ``IntrinsicReward`` subclass, or ``"auto"``.
    :param intrinsic_reward_kwargs: the reward's settings.
    :param intrinsic_coef: the weight of the bonus, as for the callback.
    :param extrinsic_coef: the weight of the task reward. 0 gives pure curiosity.
    :param total_timesteps: the length of training, which a schedule needs, and ``"auto"`` in order to fade.
    :param gamma: discounts the returns that the reward is given to learn from.
    :param training: if false, steps pass through untouched, as an evaluation needs.
    :param device: where the reward's networks live.
    :param verbose: 1 prints what ``"auto"`` chose.
    """

    @names_mistakes
    def __init__(
        self,
        venv: VecEnv | gym.Env,
        intrinsic_reward: RewardChoice = "auto",
        intrinsic_reward_kwargs: dict[str, Any] | None = None,
        intrinsic_coef: float | str | Schedule = "auto",
        extrinsic_coef: float | Schedule = 1.0,
        *,
        total_timesteps: int | None = None,
        gamma: float = 0.99,
        training: bool = True,
        device: th.device | str = "auto",
        verbose: int = 0,
    ) -> None:
        check_spaces(venv.observation_space, venv.action_space)
        if not isinstance(venv, VecEnv):
            env = venv if is_wrapped(venv, Monitor) else Monitor(venv)
            venv = DummyVecEnv([lambda: env])
        super().__init__(venv)
        self.intrinsic_coef = intrinsic_coef
        self.extrinsic_coef = extrinsic_coef
        check_coefs(self)
        if total_timesteps is not None:
            total_timesteps = integer("total_timesteps", read_numbers(total_timesteps))
        elif any(callable(coef) or str(coef).startswith("lin_") for coef in (intrinsic_coef, extrinsic_coef)):
            raise ValueError("With a schedule for a coefficient, VecIntrinsicReward needs total_timesteps")
        self.total_timesteps = total_timesteps
        self.num_timesteps = 0
        self._is_new = True
        self.training = training
        self._reward = (intrinsic_reward, intrinsic_reward_kwargs, read_numbers(gamma))
        # Follows a global seed that is already set, without drawing from the global generator.
        self.shaper = Shaper(venv, *self._reward, device, th.initial_seed())
        self.shaper.runner.announce(None, verbose)
        self._observations: VecEnvObs | None = None
        self._recording = False
        self._returns, self._lengths = np.zeros(self.num_envs), np.zeros(self.num_envs, int)
        self._began = time.time()
        self._normalizer = unwrap_vec_normalize(venv)

    @property
    def reward_module(self) -> IntrinsicReward:
        return self.shaper.runner.module

    def seed(self, seed: int | None = None) -> Any:
        """Seed the environments and, before its first step, a built-in reward. A seeded model calls this."""
        if seed is not None and self._is_new and isinstance(self.reward_module, BuiltInReward):
            seeded = Shaper(self.venv, *self._reward, self.reward_module.device, seed).runner.module
            self.reward_module.load_state_dict(seeded.state_dict())
        return self.venv.seed(seed)

    def reset(self) -> VecEnvObs:
        self._observations = self.venv.reset()
        self._recording = False
        self._returns[:], self._lengths[:] = 0, 0
        return self._observations

    def step_async(self, actions: np.ndarray) -> None:
        if self.training and not self._recording:
            if self._observations is None:
                raise ValueError("Call reset() on VecIntrinsicReward before its first step")
            self.shaper.restart()
            self.shaper.start(self._observations, self.num_timesteps)
        self._recording = self.training
        self._actions = np.array(actions)
        self.venv.step_async(actions)

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        self._observations = observations
        infos = self._with_episodes(rewards, dones, infos)
        if not self._recording:
            return observations, rewards, dones, infos
        self.num_timesteps += self.num_envs
        self._is_new = False
        self.shaper.recorder.add(self._actions, observations, rewards, dones, infos, self.num_timesteps)
        progress_remaining = 1 - self.num_timesteps / self.total_timesteps if self.total_timesteps else 1.0
        (change,), (raw_change,) = self.shaper.changes(self, progress_remaining, progress_remaining)
        self.shaper.change_stored_reward(raw_change)
        return observations, rewards + change, dones, infos

    def _with_episodes(
        self, rewards: np.ndarray, dones: np.ndarray, infos: list[dict[str, Any]]
    ) -> list[dict[str, Any]]:
        """Report the task's return as a ``Monitor`` does, where none has: SB3 would otherwise sum the bonus too."""
        self._returns += rewards if self._normalizer is None else self._normalizer.old_reward
        self._lengths += 1
        infos = list(infos)
        for env in dones.nonzero()[0]:
            if infos[env].get("episode") is None:
                episode = {"r": float(self._returns[env]), "l": int(self._lengths[env]), "t": time.time() - self._began}
                infos[env] = {**infos[env], "episode": episode}
            self._returns[env], self._lengths[env] = 0, 0
        return infos

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        """It stands in for a ``Monitor``, so that ``evaluate_policy`` reads the episodes that it reports."""
        if wrapper_class is Monitor:
            return [True for _ in self._get_indices(indices)]
        return super().env_is_wrapped(wrapper_class, indices)

    def logging_callback(self) -> BaseCallback:
        """A callback that logs the ``intrinsic/*`` curves. A wrapper cannot reach the model's logger itself."""
        return _LogBonus(self.shaper)

    def save(self, save_path: File) -> None:
        """Save the settings and the reward's state, without the environments."""
        reward, kwargs, gamma = self._reward
        settings = {
            "intrinsic_reward": reward,
            "intrinsic_reward_kwargs": kwargs,
            "intrinsic_coef": self.intrinsic_coef,
            "extrinsic_coef": self.extrinsic_coef,
            "total_timesteps": self.total_timesteps,
            "gamma": gamma,
            "training": self.training,
        }
        content = {"settings": settings, "num_timesteps": self.num_timesteps, "reward": self.shaper.state_dict()}
        save_pickle(save_path, _KIND, content)

    @classmethod
    def load(cls, load_path: File, venv: VecEnv | gym.Env, **kwargs: Any) -> "VecIntrinsicReward":
        """Wrap ``venv`` as the saved wrapper did, and carry on. ``kwargs`` replace saved settings."""
        saved = load_pickle(load_path, _KIND)
        wrapper = cls(venv, **{**reward_settings(saved["settings"], saved["reward"]), **kwargs})
        wrapper.load_reward(load_path)
        wrapper.num_timesteps = saved["num_timesteps"]
        return wrapper

    def load_reward(self, path: File) -> None:
        """Take the reward's state from a saved wrapper, and keep this one's settings and step counter."""
        self.shaper.load(load_pickle(path, _KIND)["reward"], path)
        self._is_new = False


class _LogBonus(BaseCallback):
    def __init__(self, shaper: Shaper) -> None:
        super().__init__()
        self.shaper = shaper

    def _on_training_start(self) -> None:
        self.shaper.runner.announce(self.logger, self.model.verbose)

    def _on_step(self) -> bool:
        self.shaper.record(self.logger)
        return True
