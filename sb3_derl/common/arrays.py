"""Operations on observations, which may be dicts of arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch as th

#: An array, or for a Dict space a dict of arrays.
Observations = Any


def each(function: Callable[..., Any], *observations: Observations) -> Observations:
    """Apply ``function`` to arrays, or key by key to dicts of arrays."""
    if isinstance(observations[0], dict):
        return {key: function(*(part[key] for part in observations)) for key in observations[0]}
    return function(*observations)


def leaves(observations: Observations) -> list[Any]:
    """The arrays in ``observations``, in the order of their keys."""
    return [observations[key] for key in sorted(observations)] if isinstance(observations, dict) else [observations]


def by_key(observations: Observations) -> dict[str, Any]:
    """A dict as it is, and anything else under the key ``""``."""
    return observations if isinstance(observations, dict) else {"": observations}


def take(observations: Observations, index: Any) -> Observations:
    if isinstance(observations, dict):
        return {key: array[index] for key, array in observations.items()}
    return observations[index]


def put(observations: Observations, index: Any, values: Observations) -> None:
    each(lambda array, value: array.__setitem__(index, value), observations, values)


def join(parts: Sequence[Observations]) -> Observations:
    """Concatenate along the first axis."""
    return parts[0] if len(parts) == 1 else each(lambda *arrays: np.concatenate(arrays), *parts)


def flatten(observations: Observations) -> Observations:
    """Merge the axes ``[steps, n_envs]`` into one."""
    if isinstance(observations, dict):
        return {key: flatten(array) for key, array in observations.items()}
    return observations.reshape(-1, *observations.shape[2:])


def as_array(tensor: th.Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


def as_tensors(observations: Observations, device: th.device) -> Any:
    """Doubles become floats first: SB3's networks take those, and some devices have no others."""
    if isinstance(observations, dict):
        return {key: as_tensors(array, device) for key, array in observations.items()}
    tensor = th.from_numpy(observations)
    return (tensor.float() if tensor.dtype == th.float64 else tensor).to(device)


def in_place(method: str, targets: list[th.Tensor], sources: list[th.Tensor], *arguments: float) -> None:
    """``target.method(source, *arguments)`` for each pair.

    Torch's private functions do that in one call, which is quicker, and which Ctrl-C cannot cut in two.
    """
    if all_at_once := getattr(th, f"_foreach_{method}", None):
        all_at_once(targets, sources, *arguments)
        return
    for target, source in zip(targets, sources, strict=True):
        getattr(target, method)(source, *arguments)
