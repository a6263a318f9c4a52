"""What a saved model holds of each of its parts."""

from collections import deque
from typing import Any

import torch as th
from stable_baselines3.common.save_util import recursive_getattr, recursive_setattr

from sb3_derl.algorithms.method import Parts
from sb3_derl.saving.model_file import Contents

_COUNTERS = ("num_timesteps", "_total_timesteps", "_episode_num", "_current_progress_remaining")
_EPISODE_LOGS = ("ep_info_buffer", "ep_success_buffer")


def torch_parts(parts: Parts) -> dict[str, Any]:
    """The policies and optimizers, by their names in the file."""
    return {
        f"{role}.{name}" if len(parts.learners) > 1 else name: part
        for role, learner in parts.learners.items()
        for name, part in learner.torch_parts().items()
    }


def load_parameters(model: Any, modules: dict[str, Any], given: dict[str, Any], exact_match: bool) -> None:
    """As SB3's ``set_parameters``. Not all of ``modules`` are attributes, which that would need."""
    if exact_match and given.keys() != modules.keys():
        raise ValueError(
            f"Names of parameters do not match agents' parameters: expected {set(modules)}, got {set(given)}"
        )
    for name, state in given.items():
        try:
            module = modules.get(name) or recursive_getattr(model, name)
        except AttributeError as error:
            raise ValueError(f"Key {name} is an invalid object name.") from error
        if isinstance(module, th.optim.Optimizer):
            module.load_state_dict(state)
        else:
            module.load_state_dict(state, strict=exact_match)


def state_of(model: Any, parts: Parts, memories: dict[str, Any], left_out: set[str]) -> dict[str, Any]:
    """All but the settings and the tensors. As in SB3, a public attribute that is not ``left_out`` is saved too."""
    added = {name: value for name, value in vars(model).items() if name not in left_out and not name.startswith("_")}
    return {
        "counters": {name: getattr(model, name) for name in _COUNTERS},
        "learners": {role: learner.state_dict() for role, learner in parts.learners.items()},
        "episode_logs": {name: list(getattr(model, name) or ()) for name in _EPISODE_LOGS},
        "last_observations": model._last_obs,
        "reward": parts.runner.state() if parts.runner else None,
        "has_automatic_rate": parts.main.config.has_automatic_rate,
        "memories": {name: memory.state_dict() for name, memory in memories.items()},
        "added_attributes": added,
    }


def restore(model: Any, parts: Parts, memories: dict[str, Any], contents: Contents) -> None:
    """Undo :func:`state_of`, on a model that was built with the file's settings and has the reward's state."""
    state = contents.state
    model.set_parameters(contents.parameters, device=model.device)
    for name, tensor in contents.variables.items():
        recursive_setattr(model, f"{name}.data", tensor.data.to(model.device))
    vars(model).update(state["counters"], **state["added_attributes"])
    for name, entries in state["episode_logs"].items():
        setattr(model, name, deque(entries, maxlen=model.stats_window_size))
    parts.main.config.has_automatic_rate |= state["has_automatic_rate"]
    for role, learner in parts.learners.items():
        learner.load_state_dict(state["learners"][role])
        learner.show_state()
    for name, memory in memories.items():
        if name in state["memories"]:
            memory.load_state_dict(state["memories"][name])
