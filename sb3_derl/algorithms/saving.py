"""The model file: an SB3 zip whose members are settings, counters, plain data and tensors. See docs/saving.md."""

import pickle
from collections import deque
from typing import Any

import cloudpickle
from stable_baselines3.common.save_util import load_from_zip_file, save_to_zip_file
from stable_baselines3.common.utils import check_for_correct_spaces

from sb3_derl.common.checks import mapping, merged
from sb3_derl.common.storage import File, atomic_write, check_stamp, reading, stamp

_COUNTERS = ("num_timesteps", "_total_timesteps", "_episode_num", "_current_progress_remaining")
_LEARNER_COUNTERS = ("num_timesteps", "_n_updates", "_n_calls")
_EPISODE_LOGS = ("ep_info_buffer", "ep_success_buffer")
_ARCHITECTURE = ("policy_kwargs", "use_sde", "use_rms_prop", "explorer_class")


def _kind(cls: type) -> str:
    """The name of our algorithm that ``cls`` is, or derives from."""
    return next(base.__name__ for base in cls.__mro__ if base.__module__.startswith("sb3_derl.")) + " model"


def save(model: Any, path: File, exclude: set[str]) -> None:
    settings = {
        "policy": model._policy_choice,
        **model._main_settings,
        **{name: getattr(model, name) for name in (*model._own_names, "seed", "verbose", "tensorboard_log")},
        "stats_window_size": model._stats_window_size,
    }
    added = {
        name: value
        for name, value in vars(model).items()
        if name not in model._built_in_attributes | exclude and not name.startswith("_")
    }
    state: dict[str, Any] = {
        "counters": {name: getattr(model, name) for name in _COUNTERS},
        "learners": {
            name: {counter: getattr(learner, counter) for counter in _LEARNER_COUNTERS if hasattr(learner, counter)}
            for name, learner in model._learners.items()
        },
        "episode_logs": {name: list(getattr(model, name) or ()) for name in _EPISODE_LOGS},
        "last_observations": model._last_obs,
        "reward": model._runner.state() if model._runner else None,
        "memories": {name: memory.state_dict() for name, memory in model._memories().items()},
        "added_attributes": added,
    }
    data = {
        "setting_names": list(settings),
        **settings,
        "observation_space": model.observation_space,
        "action_space": model.action_space,
        "reward_space": model._reward_space,
        "n_envs": model.n_envs,
        "state": cloudpickle.dumps(state),  # as bytes, since SB3's JSON would turn keys into text
    }
    with atomic_write(path, ".zip") as file:
        save_to_zip_file(file, stamp(_kind(type(model)), data), model.get_parameters())


def load(
    cls: Any,
    path: File,
    env: Any,
    device: Any,
    custom_objects: dict[str, Any] | None,
    print_system_info: bool,
    force_reset: bool,
    changes: dict[str, Any],
) -> Any:
    with reading(path, ".zip", "model") as file:
        data, tensors, _ = load_from_zip_file(file, True, custom_objects, device, print_system_info=print_system_info)
    data = check_stamp(data, _kind(cls), path)
    if missing := [name for name in data["setting_names"] if name not in data and name not in changes]:
        raise ValueError(f"Could not read {', '.join(missing)} from {path}. Pass a value for each to load().")
    saved = {name: data[name] for name in data["setting_names"] if name in data}
    state = pickle.loads(data["state"])

    settings = _changed(saved, changes, path)
    model = cls(settings.pop("policy"), env, device=device, _init_setup_model=False, **settings)
    if env is None:
        model.observation_space, model.action_space = data["observation_space"], data["action_space"]
        model.n_envs = data["n_envs"]
    else:
        check_for_correct_spaces(model.env, data["observation_space"], data["action_space"])
    model._reward_space = data["reward_space"]
    model._setup_model()

    if (model._runner is None) != (state["reward"] is None):
        raise ValueError(f"{path} was trained with intrinsic_reward={saved['intrinsic_reward']!r}, which cannot change")
    if model._runner:
        model._runner.load(state["reward"], path)
    model.set_parameters(tensors, device=device)
    vars(model).update(state["counters"], **state["added_attributes"])
    for name, learner in model._learners.items():
        vars(learner).update(state["learners"][name])
        if learner.use_sde:
            learner.policy.reset_noise()
    for name, entries in state["episode_logs"].items():
        setattr(model, name, deque(entries, maxlen=model._stats_window_size))
    for name, memory in model._memories().items():
        if name in state["memories"]:
            memory.load_state_dict(state["memories"][name])
    if not force_reset and model.n_envs == data["n_envs"]:
        model._last_obs = state["last_observations"]
    return model


def _changed(saved: dict[str, Any], changes: dict[str, Any], path: File) -> dict[str, Any]:
    """The saved settings with ``changes`` merged in, if those leave the networks as they are."""
    settings = merged(saved, {k: mapping(k, v) if k.endswith("_kwargs") else v for k, v in changes.items()})
    for prefix, before, after in [
        ("", saved, settings),
        ("explorer_kwargs.", saved.get("explorer_kwargs", {}), settings.get("explorer_kwargs", {})),
    ]:
        for name in (*_ARCHITECTURE, "policy"):
            if name in before and before[name] != after[name]:
                raise ValueError(
                    f"{path} was saved with {prefix}{name}={before[name]!r}, which cannot change to {after[name]!r}"
                )
    return settings
