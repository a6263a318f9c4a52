"""A model's own random numbers."""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch as th
from numpy.random.mtrand import get_bit_generator, set_bit_generator

#: Held while a model has the global generators, and so throughout an update. ``predict`` takes it too, so that
#: another thread sees a policy before an update or after it.
LOCK = threading.RLock()


class _Generators(NamedTuple):
    numpy: np.random.BitGenerator
    torch: th.Tensor
    on_device: th.Tensor | None


class Randomness:
    """``rng`` serves our code. SB3 and torch draw from the global generators, so ``with`` swaps ours in for those.

    Whatever else the process builds, seeds or trains then has no effect on the model.
    """

    def __init__(self, device: th.device) -> None:
        self._device = device
        self._outer: list[_Generators | None] = []
        self.reseed()

    def reseed(self) -> None:
        """Follow the global generators, which may just have been seeded."""
        self.rng = np.random.default_rng(np.random.randint(2**32, dtype=np.int64))
        self.take_over()

    def take_over(self) -> None:
        """Go on from where the global generators stand."""
        numpy = type(get_bit_generator())()
        numpy.state = get_bit_generator().state
        self._own = self._globals()._replace(numpy=numpy)
        # An environment may draw from the global generator, whose numbers `numpy` repeats. Action noise must not.
        self._for_noise = self.rng.bit_generator.spawn(1)[0]

    def draw_noise(self, noise: Callable[[], np.ndarray]) -> np.ndarray:
        """Call one of SB3's action noises, which draw from NumPy's global generator."""
        with self:
            own = get_bit_generator()
            set_bit_generator(self._for_noise)
            try:
                return noise()
            finally:
                set_bit_generator(own)

    def _globals(self) -> _Generators:
        on_device = None
        if self._device.type != "cpu":
            on_device = th.get_device_module(self._device).get_rng_state(self._device)
        return _Generators(get_bit_generator(), th.get_rng_state(), on_device)

    def _install(self, generators: _Generators) -> None:
        set_bit_generator(generators.numpy)
        th.set_rng_state(generators.torch)
        if generators.on_device is not None:
            th.get_device_module(self._device).set_rng_state(generators.on_device, self._device)

    def __enter__(self) -> None:
        LOCK.acquire()
        is_nested = bool(self._outer)
        self._outer.append(None if is_nested else self._globals())
        if not is_nested:
            self._install(self._own)

    def __exit__(self, *_: object) -> None:
        try:
            if (outer := self._outer.pop()) is not None:
                self._own = self._globals()
                self._install(outer)
        finally:
            LOCK.release()
