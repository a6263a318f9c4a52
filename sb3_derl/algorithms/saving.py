"""The model file: an SB3 zip whose members are settings, counters, plain data and tensors. See docs/saving.md."""

import pickle
import warnings
from abc import abstractmethod
from collections import deque
from typing import Any, Self

import cloudpickle
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import load_from_zip_file, save_to_zip_file
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.utils import check_for_correct_spaces

from sb3_derl.common.checks import described, mapping, merged
from sb3_derl.common.storage import File, atomic_write, check_stamp, reading, stamp
from sb3_derl.learning.learner import Learner
from sb3_derl.rewards.runner import RewardRunner

_COUNTERS = ("num_timesteps", "_total_timesteps", "_episode_num", "_current_progress_remaining")
#: How a model behaved whose file lacks these settings.
_BEFORE_THEY_EXISTED = {"noise_correlation": 0.0, "normalize_values": False}
_EPISODE_LOGS = ("ep_info_buffer", "ep_success_buffer")
_ARCHITECTURE = ("policy", "policy_kwargs", "use_sde", "use_rms_prop", "explorer_class")
_OF_THE_PARTS = ("explorer_kwargs", "intrinsic_reward", "intrinsic_reward_kwargs", *_BEFORE_THEY_EXISTED)


def _kind(cls: type) -> str:
    """The name of our algorithm that ``cls`` is, or derives from."""
    return next(base.__name__ for base in cls.__mro__ if base.__module__.startswith("sb3_derl.")) + " model"


class SavedAlgorithm(BaseAlgorithm):
    """Saving and loading, for a model that has these attributes."""

    _policy_choice: Any
    _setting_names: list[str]
    _built_in_attributes: set[str]
    _learners: dict[str, Learner]
    _runner: RewardRunner | None
    _reward_space: Any

    @abstractmethod
    def _build(self) -> None:
        """Build from the settings as they are, with no defaults added."""

    def _memories(self) -> dict[str, Any]:
        """Anything else to save: objects with a ``state_dict`` of plain data, by name."""
        return {}

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        prefixes = {name: f"{name}." * (len(self._learners) > 1) for name in self._learners}
        return [prefixes[name] + part for name, own in self._learners.items() for part in own.tensor_names()], []

    def save(self, path: File, exclude: Any = None, include: Any = None) -> None:
        """Save every learner, optimizer and counter, and the reward's state. The file is replaced atomically.

        As in SB3, public attributes that you added to the model are saved too, unless named in ``exclude``.
        A setting that is named there has its default when loaded.
        """
        excluded = set(exclude or ()) - set(include or ())
        if needed := excluded & {*_ARCHITECTURE, *_OF_THE_PARTS}:
            warnings.warn(f"Saving {', '.join(sorted(needed))} all the same: the model needs it to load", stacklevel=2)
        if apart := set(include or ()) & {"env", "replay_buffer", "rollout_buffer"}:
            names = ", ".join(sorted(apart))
            warnings.warn(f"Not saving {names}. Pass env to load(), and use save_replay_buffer().", stacklevel=2)
        kept = [name for name in self._setting_names if name not in excluded - needed]
        settings = {"policy": self._policy_choice, **{name: getattr(self, name) for name in kept}}
        left_out = self._built_in_attributes | excluded
        state: dict[str, Any] = {
            "counters": {name: getattr(self, name) for name in _COUNTERS},
            "learners": {name: learner.state_dict() for name, learner in self._learners.items()},
            "episode_logs": {name: list(getattr(self, name) or ()) for name in _EPISODE_LOGS},
            "last_observations": self._last_obs,
            "reward": self._runner.state() if self._runner else None,
            "memories": {name: memory.state_dict() for name, memory in self._memories().items()},
            "added_attributes": {k: v for k, v in vars(self).items() if k not in left_out and not k.startswith("_")},
        }
        data = {
            "setting_names": list(settings),
            **settings,
            "observation_space": self.observation_space,
            "action_space": self.action_space,
            "reward_space": self._reward_space,
            "n_envs": self.n_envs,
            "state": cloudpickle.dumps(state),  # as bytes, since SB3's JSON would turn keys into text
        }
        with atomic_write(path, ".zip") as file:
            save_to_zip_file(file, stamp(_kind(type(self)), data), self.get_parameters())

    @classmethod
    def load(
        cls,
        path: File,
        env: GymEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """Load a saved model. ``kwargs`` replace saved settings, but cannot change the reward or the networks."""
        with reading(path, ".zip", "model") as file:
            stored, tensors, _ = load_from_zip_file(file, True, custom_objects, "cpu", 0, print_system_info)
        if stored and "policy_class" in stored and "format_version" not in stored:
            raise ValueError(f"{path} holds a stock SB3 model. To start from it, use {cls.__name__}.from_stock.")
        data = check_stamp(stored, _kind(cls), path)
        if missing := [name for name in data["setting_names"] if name not in data and name not in kwargs]:
            raise ValueError(f"Could not read {', '.join(missing)} from {path}. Pass a value for each to load().")
        saved = {name: value for name, value in _BEFORE_THEY_EXISTED.items() if hasattr(cls, name)}
        settings = _changed(saved | {name: data[name] for name in data["setting_names"] if name in data}, kwargs, path)
        model = cls(settings.pop("policy"), env, device=device, _init_setup_model=False, **settings)  # type: ignore[call-arg]
        cls._restore(model, data, tensors, path, force_reset)
        return model

    def _restore(self, data: dict[str, Any], tensors: dict[str, Any], path: File, force_reset: bool) -> None:
        if self.env is None:
            self.observation_space, self.action_space = data["observation_space"], data["action_space"]
            self.n_envs = data["n_envs"]
        else:
            check_for_correct_spaces(self.env, data["observation_space"], data["action_space"])
        self._reward_space = data["reward_space"]
        self._build()

        state = pickle.loads(data["state"])
        if (self._runner is None) != (state["reward"] is None):
            raise ValueError(
                f"{path} was trained with intrinsic_reward={data['intrinsic_reward']!r}, which cannot change"
            )
        if self._runner:
            self._runner.load(state["reward"], path)
        self.set_parameters(tensors, device=self.device)
        vars(self).update(state["counters"], **state["added_attributes"])
        for name, learner in self._learners.items():
            learner.load_state_dict(state["learners"][name])
        for name, entries in state["episode_logs"].items():
            setattr(self, name, deque(entries, maxlen=self._stats_window_size))
        for name, memory in self._memories().items():
            if name in state["memories"]:
                memory.load_state_dict(state["memories"][name])
        if not force_reset and self.n_envs == data["n_envs"]:
            self._last_obs = state["last_observations"]


def _changed(saved: dict[str, Any], changes: dict[str, Any], path: File) -> dict[str, Any]:
    """The saved settings with ``changes`` merged in, if those leave the networks as they are."""
    settings = merged(saved, {k: mapping(k, v) if k.endswith("_kwargs") else v for k, v in changes.items()})
    for prefix, before, after in [
        ("", saved, settings),
        ("explorer_kwargs.", saved.get("explorer_kwargs", {}), settings.get("explorer_kwargs", {})),
    ]:
        for name in _ARCHITECTURE:
            if name in before and described(before[name] or None) != described(after[name] or None):
                raise ValueError(
                    f"{path} was saved with {prefix}{name}={before[name]!r}, which cannot change to {after[name]!r}"
                )
    return settings
