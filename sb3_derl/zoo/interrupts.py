"""Ctrl-C, SIGTERM and a closed terminal end training between two steps, so that what is then saved is whole."""

import os
import signal
import stat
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


def _hang_up() -> list[int]:
    """SIGHUP, unless the system has none or ``nohup`` has us ignore it."""
    return [signal.SIGHUP] if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN else []


def ignoring_the_terminal() -> AbstractContextManager[None]:
    return _handling([signal.SIGINT, *_hang_up()], signal.SIG_IGN)


def _was_a_terminal(descriptor: int) -> bool:
    return not stat.S_ISREG(os.fstat(descriptor).st_mode) and not stat.S_ISFIFO(os.fstat(descriptor).st_mode)


class StopOnSignal(BaseCallback):
    received: int | None = None

    def listening(self) -> AbstractContextManager[None]:
        return _handling([signal.SIGINT, signal.SIGTERM, *_hang_up()], self._receive)

    def _receive(self, number: int, frame: Any) -> None:
        if number in _hang_up():  # it may come twice, and writing to a terminal that is gone would raise
            with open(os.devnull, "w") as nowhere:
                for descriptor in filter(_was_a_terminal, (1, 2)):
                    os.dup2(nowhere.fileno(), descriptor)
        elif self.received is not None:  # the second one does not wait for a step that may never end
            raise KeyboardInterrupt
        self.received = number
        print("Stopping after this step, then saving.", file=sys.stderr)

    def _on_step(self) -> bool:
        return self.received is None
