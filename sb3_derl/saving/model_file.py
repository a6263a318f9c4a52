"""The model file: an SB3 zip whose members are settings, counters, plain data and tensors. See docs/saving.md."""

import pickle
import warnings
from typing import Any, NamedTuple

import cloudpickle
from gymnasium import spaces
from stable_baselines3.common.save_util import (
    load_from_zip_file,
    save_to_zip_file,
)

from sb3_derl.common.checks import described, mapping, merged, parameters
from sb3_derl.saving.files import File, atomic_write, check_stamp, reading, stamp
from sb3_derl.saving.migrations.models import migrate_model

_ARCHITECTURE = ("policy", "policy_kwargs", "use_sde", "use_rms_prop", "explorer_class")
#: Other settings without which the saved parts would not fit, or would mean something else.
_OF_THE_PARTS = ("explorer_kwargs", "intrinsic_reward", "intrinsic_reward_kwargs", "scale_inputs", "normalize_values")


class Spaces(NamedTuple):
    observation_space: spaces.Space
    action_space: spaces.Space
    reward_space: spaces.Space
    n_envs: int


class Contents(NamedTuple):
    """:param settings: the constructor's arguments.
    :param state: counters and memories, as plain data.
    :param parameters: the ``state_dict`` of each policy and optimizer.
    :param variables: any tensors that a subclass saves.
    """

    settings: dict[str, Any]
    spaces: Spaces
    state: dict[str, Any]
    parameters: dict[str, Any]
    variables: dict[str, Any]


def _kind(cls: type) -> str:
    """The name of our algorithm that ``cls`` is, or derives from."""
    return next(base.__name__ for base in cls.__mro__ if base.__module__.startswith("sb3_derl.")) + " model"


def write(path: File, cls: type, contents: Contents, exclude: set[str], include: set[str]) -> None:
    excluded = exclude - include
    if needed := excluded & {*_ARCHITECTURE, *_OF_THE_PARTS}:
        warnings.warn(f"Saving {', '.join(sorted(needed))} all the same: the model needs it to load", stacklevel=3)
    if apart := include & {"env", "replay_buffer", "rollout_buffer"}:
        names = ", ".join(sorted(apart))
        warnings.warn(f"Not saving {names}. Pass env to load(), and use save_replay_buffer().", stacklevel=3)
    settings = {name: value for name, value in contents.settings.items() if name not in excluded - needed}
    added = {name: value for name, value in contents.state["added_attributes"].items() if name not in excluded}
    data = {
        "setting_names": list(settings),
        **settings,
        **contents.spaces._asdict(),
        # As bytes, since SB3's JSON would turn keys into text.
        "state": cloudpickle.dumps({**contents.state, "added_attributes": added}),
    }
    with atomic_write(path, ".zip") as file:
        save_to_zip_file(file, stamp(_kind(cls), data), contents.parameters, contents.variables or None)


def read(
    path: File, cls: type, custom_objects: dict[str, Any] | None, print_system_info: bool, changes: dict[str, Any]
) -> Contents:
    with reading(path, ".zip", "model") as file:
        stored, tensors, variables = load_from_zip_file(file, True, custom_objects, "cpu", 0, print_system_info)
    if stored and "policy_class" in stored and "format_version" not in stored:
        raise ValueError(f"{path} holds a stock SB3 model. To start from it, use {cls.__name__}.from_stock.")
    data = check_stamp(stored, _kind(cls), path)
    if missing := [name for name in data["setting_names"] if name not in data and name not in changes]:
        raise ValueError(f"Could not read {', '.join(missing)} from {path}. Pass a value for each to load().")
    found = Spaces(*(data[name] for name in Spaces._fields))
    saved = {name: data[name] for name in data["setting_names"] if name in data}
    saved, state = migrate_model(data["format_version"], saved, pickle.loads(data["state"]), found.observation_space)
    saved = {name: value for name, value in saved.items() if name in parameters(cls)[0] or name in data}
    if "learning_rate" in {*changes, *(custom_objects or ())}:
        state["has_automatic_rate"] = False
    return Contents(_changed(saved, changes, path), found, state, tensors, variables or {})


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
