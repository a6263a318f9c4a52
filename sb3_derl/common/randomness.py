"""A model's own random numbers."""

from typing import Any

import numpy as np
import torch as th
from numpy.random.mtrand import get_bit_generator, set_bit_generator


class Randomness:
    """``rng`` serves our code. SB3 and torch draw from the global generators, so ``with`` swaps ours in for those.

    Whatever else the process builds, seeds or trains then has no effect on the model.
    """

    def __init__(self, device: th.device) -> None:
        self._device = device
        self._depth = 0
        self.reseed()

    def reseed(self) -> None:
        """Follow the global generators, which may just have been seeded."""
        self.rng = np.random.default_rng(np.random.randint(2**32, dtype=np.int64))
        self.take_over()

    def take_over(self) -> None:
        """Go on from where the global generators stand."""
        numpy = type(get_bit_generator())()
        numpy.state = get_bit_generator().state
        self._states = numpy, *self._globals()[1:]

    def _globals(self) -> tuple[Any, th.Tensor, th.Tensor | None]:
        on_device = (
            None if self._device.type == "cpu" else th.get_device_module(self._device).get_rng_state(self._device)
        )
        return get_bit_generator(), th.get_rng_state(), on_device

    def _swap(self) -> None:
        (numpy, torch, on_device), self._states = self._states, self._globals()
        set_bit_generator(numpy)
        th.set_rng_state(torch)
        if on_device is not None:
            th.get_device_module(self._device).set_rng_state(on_device, self._device)

    def __enter__(self) -> None:
        self._depth += 1
        if self._depth == 1:
            self._swap()

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._swap()
