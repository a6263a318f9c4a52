"""Finding the layers of a policy that take observations as they are."""

import copy
from collections.abc import Callable

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from torch import nn

from sb3_derl.common.arrays import Observations, as_array, by_key, each
from sb3_derl.common.encoding import FlatInputs
from sb3_derl.common.spaces import parts

_PROBES = 8


def _has_a_bias(layer: nn.Module) -> bool:
    return (type(layer) is nn.Linear and layer.bias is not None) or (type(layer) is nn.LSTM and layer.bias)


def _probe(space: spaces.Space, rng: np.random.Generator) -> np.ndarray:
    space = copy.deepcopy(space)
    space.seed(int(rng.integers(2**31)))
    if isinstance(space, spaces.Box) and space.dtype.kind == "f":  # its bounds may be too wide to sample
        return rng.random((_PROBES, *space.shape)).clip(space.low, space.high).astype(space.dtype)
    return np.array([space.sample() for _ in range(_PROBES)])


def first_layers(policy: BasePolicy, run: Callable[[Observations], None]) -> dict[nn.Module, dict[str, slice]]:
    """The layers that ``run`` feeds parts of a random observation, and where each part lies among their inputs."""
    rng = np.random.default_rng(0)
    spaces_by_key = by_key(parts(policy.observation_space))
    observations = each(lambda space: _probe(space, rng), parts(policy.observation_space))
    flat = {
        key: FlatInputs(space)(by_key(observations)[key])
        for key, space in spaces_by_key.items()
        if not is_image_space(space)
    }
    layers = [own for own in policy.modules() if _has_a_bias(own)]
    found: dict[nn.Module, dict[str, slice]] = {}

    def note(layer: nn.Module, arguments: tuple) -> None:
        inputs = as_array(arguments[0].float()).reshape(-1, arguments[0].shape[-1])
        if len(inputs) == _PROBES and (places := _places(inputs, flat)):
            found[layer] = places

    handles = [layer.register_forward_pre_hook(note) for layer in layers]
    try:
        run(observations)
    finally:
        for handle in handles:
            handle.remove()
    return found


def _places(inputs: np.ndarray, flat: dict[str, np.ndarray]) -> dict[str, slice]:
    """The columns of ``inputs`` that equal each of the ``flat`` parts."""
    places: dict[str, slice] = {}
    is_free = np.ones(inputs.shape[1], bool)
    for key, part in flat.items():
        anchor = int(part.std(axis=0).argmax())
        for start in np.flatnonzero((inputs == part[:, anchor, None]).all(axis=0)) - anchor:
            place = slice(int(start), int(start) + part.shape[1])
            if start >= 0 and is_free[place].all() and np.array_equal(inputs[:, place], part):
                places[key] = place
                is_free[place] = False
                break
    return places
