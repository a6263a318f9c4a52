"""What the algorithms with an off-policy exploiter add to the interface."""

from typing import Any

from sb3_derl.algorithms.decoupled import DecoupledAlgorithm
from sb3_derl.learning.off_policy import OffPolicyLearner
from sb3_derl.saving.files import File
from sb3_derl.saving.replay_file import load_replay, save_replay


class ReplayingAlgorithm(DecoupledAlgorithm):
    """The replay holds task rewards alone."""

    _main: OffPolicyLearner

    @property
    def replay_buffer(self) -> Any:
        """SB3's buffer, which both learners draw from. Steps that you add to it count too."""
        self._loop.hand_over()
        return self._main.replay.buffer

    @replay_buffer.setter
    def replay_buffer(self, buffer: Any) -> None:
        self._main.replay.use(buffer)

    def save_replay_buffer(self, path: File) -> None:
        """Save the replayed steps, which ``save`` leaves out."""
        save_replay(self._main.replay, path)

    def load_replay_buffer(self, path: File, truncate_last_traj: bool = True) -> None:
        """Replace the replayed steps. Without a ``replay_buffer_class``, any number of environments may have made them.

        :param truncate_last_traj: end the episodes that were in progress. A reset does that in any case.
        """
        load_replay(self._main.replay, path)
        if truncate_last_traj:
            self._main.replay.cut()
