"""SB3's training return, which is that of the policy being trained: here, of the exploiter's own episodes."""

import csv
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor, ResultsWriter
from stable_baselines3.common.utils import safe_mean
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecMonitor

from sb3_derl.data.episodes import Role

#: In ``info["episode"]`` and in Monitor's files: whether anything but the exploiter's own policy acted.
EXPLORING = "exploring"


class EpisodeInfos:
    """Fills a model's ``ep_info_buffer`` and ``ep_success_buffer``, and keeps exploring episodes apart."""

    def __init__(self, model: Any) -> None:
        self._model = model
        #: Who acts in the present step. It is empty for a model with one learner.
        self.roles: tuple[Role, ...] = ()
        self._exploring: deque[dict[str, Any]] = deque(maxlen=model.stats_window_size)

    def _explores(self, env: int) -> bool:
        return bool(self.roles) and not self.roles[env].is_exploiters_own

    def label(self, infos: list[dict[str, Any]]) -> None:
        for env, info in enumerate(infos):
            if self.roles and info.get("episode") is not None:
                info["episode"][EXPLORING] = self._explores(env)

    def add(self, ended: list[int], infos: list[dict[str, Any]]) -> None:
        """Until the exploiter has had an episode to itself, the others stand in."""
        model = self._model
        self.label(infos)
        for env in ended:
            episode, explores = infos[env].get("episode"), self._explores(env)
            has_own = bool(model.ep_info_buffer) and not model.ep_info_buffer[-1].get(EXPLORING)
            if episode is not None and explores:
                self._exploring.append(episode)
            if explores and has_own:
                continue
            if model.ep_info_buffer and not (explores or has_own):
                model.ep_info_buffer.clear()
                model.ep_success_buffer.clear()
            model._update_info_buffer([infos[env]], np.ones(1, bool))

    def record(self) -> None:
        if self._exploring:
            self._model.logger.record("explorer/ep_rew_mean", safe_mean([episode["r"] for episode in self._exploring]))
            self._model.logger.record("explorer/ep_len_mean", safe_mean([episode["l"] for episode in self._exploring]))

    @contextmanager
    def labelling_rows(self, env: VecEnv) -> Iterator[None]:
        """Meanwhile, each row that a monitor in this process writes says whether its episode explored."""
        monitors = [(own, index) for own, index in _monitors(env) if own.results_writer is not None]
        for monitor, index in monitors:
            _add_column(monitor.results_writer)
            monitor.results_writer.write_row = partial(self._write_row, monitor, index)
        try:
            yield
        finally:
            for monitor, _ in monitors:
                del monitor.results_writer.write_row

    def _write_row(self, monitor: Any, env: int | None, row: dict[str, Any]) -> None:
        if env is None:  # a VecMonitor has just cleared the length of the episode that it writes
            env = int(np.flatnonzero(monitor.episode_lengths == 0)[-1])
        ResultsWriter.write_row(monitor.results_writer, {**row, EXPLORING: self._explores(env)})


def _monitors(env: VecEnv) -> Iterator[tuple[Any, int | None]]:
    """Each monitor, with its environment's index if it has just one."""
    while isinstance(env, VecEnvWrapper):
        if isinstance(env, VecMonitor):
            yield env, None
        env = env.venv
    for index, layer in enumerate(env.envs if isinstance(env, DummyVecEnv) else ()):
        while isinstance(layer, gym.Wrapper):
            if isinstance(layer, Monitor):
                yield layer, index
            layer = layer.env


def _add_column(writer: ResultsWriter) -> None:
    """A monitor's file has a line of JSON, a line of column names, and its rows."""
    if EXPLORING in writer.logger.fieldnames:
        return
    path = Path(writer.file_handler.name)
    lines = path.read_bytes().splitlines(keepends=True) if path.is_file() else []
    if len(lines) >= 2 and EXPLORING not in next(csv.reader([lines[1].decode()])):
        lines[1] = lines[1].rstrip() + f",{EXPLORING}\r\n".encode()
        with path.open("r+b") as file:  # in place, since the monitor holds it open
            file.writelines(lines)
        writer.file_handler.seek(0, 2)
    writer.logger.fieldnames = (*writer.logger.fieldnames, EXPLORING)
