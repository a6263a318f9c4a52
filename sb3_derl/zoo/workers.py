"""Environments in other processes, which may die."""

from multiprocessing.connection import wait
from typing import Any

from stable_baselines3.common.vec_env import SubprocVecEnv


class Workers(SubprocVecEnv):
    """SB3's ``close`` would wait for ever for answers that were already read when one worker died."""

    def step_async(self, actions: Any) -> None:
        self._unless_dead(super().step_async, actions)

    def step_wait(self) -> Any:
        return self._unless_dead(super().step_wait)

    def reset(self) -> Any:
        return self._unless_dead(super().reset)

    def env_method(self, *args: Any, **kwargs: Any) -> Any:
        return self._unless_dead(super().env_method, *args, **kwargs)

    def _unless_dead(self, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return method(*args, **kwargs)
        except (EOFError, ConnectionError) as error:
            for sentinel in wait([process.sentinel for process in self.processes], timeout=5):
                next(process for process in self.processes if process.sentinel == sentinel).join()
            dead = {index: p.exitcode for index, p in enumerate(self.processes) if not p.is_alive()}
            self._end()
            causes = ", ".join(f"environment {index} (exit code {code})" for index, code in dead.items())
            raise ChildProcessError(f"The worker of {causes} died. Any error of its own is printed above.") from error

    def close(self) -> None:
        if not all(process.is_alive() for process in self.processes):
            self._end()
        super().close()

    def _end(self) -> None:
        self.closed = True
        for process in self.processes:
            process.kill()
            process.join()
