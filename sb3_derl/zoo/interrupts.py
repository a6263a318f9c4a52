"""Ctrl-C and SIGTERM end training between two steps, so that what is then saved is whole."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback


@contextmanager
def _handling(signals: list[int], handler: Any) -> Iterator[None]:
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in signals if in_main_thread}
    try:
        yield
    finally:
        for number, old_handler in previous.items():
            signal.signal(number, old_handler)


def ignoring_ctrl_c() -> AbstractContextManager[None]:
    return _handling([signal.SIGINT], signal.SIG_IGN)


class StopOnSignal(BaseCallback):
    received: int | None = None

    def listening(self) -> AbstractContextManager[None]:
        return _handling([signal.SIGINT, signal.SIGTERM], self._receive)

    def _receive(self, number: int, frame: Any) -> None:
        if self.received is not None:  # the second one does not wait for a step that may never end
            raise KeyboardInterrupt
        self.received = number
        print("Stopping after this step, then saving.", file=sys.stderr)

    def _on_step(self) -> bool:
        return self.received is None
