"""What the algorithms with an off-policy exploiter share."""

from typing import Any

import numpy as np

from sb3_derl.algorithms.collector import Collector
from sb3_derl.algorithms.decoupled import DecoupledAlgorithm
from sb3_derl.data.replay import Replay
from sb3_derl.exploration.behaviour import Decision
from sb3_derl.learning.learner import Learner
from sb3_derl.saving.files import File, load_pickle, save_pickle
from sb3_derl.sb3_compat.step_locals import StepLocals

_REPLAY = "replay buffer"


class ReplayingAlgorithm(DecoupledAlgorithm):
    """The replay holds task rewards alone."""

    _replay: Replay

    @property
    def replay_buffer(self) -> Any:
        """SB3's buffer, which both learners draw from. Steps that you add to it, such as demonstrations, count too."""
        self._hand_over()
        return self._replay.buffer

    @replay_buffer.setter
    def replay_buffer(self, buffer: Any) -> None:
        self._replay.use(buffer)

    def _held(self, learner: Learner) -> Any:
        if self.env is not None:  # a model that only acts needs no buffer
            learner.show_buffer()
        return super()._held(learner)

    def train(self, gradient_steps: int = 1, batch_size: int = 64) -> None:
        """Update the exploiter, for so many steps on the replay."""
        self._train_main(gradient_steps=gradient_steps, batch_size=batch_size)

    def _log_clock(self, iteration: int) -> int:
        return self._episode_num

    def _show_step(self, shown: StepLocals, collector: Collector, decision: Decision, actions: np.ndarray) -> None:
        shown.show_off_policy(self, self._episode_num, actions)

    def dump_logs(self, iteration: int = 0) -> None:
        self.logger.record("time/episodes", self._episode_num, exclude="tensorboard")
        super().dump_logs(iteration)

    def save_replay_buffer(self, path: File) -> None:
        """Save the replayed steps, which ``save`` leaves out."""
        save_pickle(path, _REPLAY, self._replay.state())

    def load_replay_buffer(self, path: File, truncate_last_traj: bool = True) -> None:
        """Replace the replayed steps. Without a ``replay_buffer_class``, any number of environments may have made them.

        :param truncate_last_traj: end the episodes that were in progress. A reset does that in any case.
        """
        self._replay.load(load_pickle(path, _REPLAY))
        if truncate_last_traj:
            self._replay.cut()
