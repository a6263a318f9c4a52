"""What the algorithms with an off-policy exploiter share."""

from typing import Any

from sb3_derl.algorithms.decoupled import DecoupledAlgorithm
from sb3_derl.common.storage import File, load_pickle, save_pickle

_REPLAY = "replay buffer"


class ReplayingAlgorithm(DecoupledAlgorithm):
    """The replay holds task rewards alone."""

    @property
    def replay_buffer(self) -> Any:
        """SB3's buffer, which both learners draw from. Steps that you add to it, such as demonstrations, count too."""
        self._flush()
        return self.exploiter.replay_buffer

    @replay_buffer.setter
    def replay_buffer(self, buffer: Any) -> None:
        self.exploiter.replay_buffer = buffer

    def save_replay_buffer(self, path: File) -> None:
        """Save the replayed steps, which ``save`` leaves out."""
        save_pickle(path, _REPLAY, self.exploiter.replay.state())

    def load_replay_buffer(self, path: File, truncate_last_traj: bool = True) -> None:
        """Replace the replayed steps. Without a ``replay_buffer_class``, any number of environments may have made them.

        :param truncate_last_traj: end the episodes that were in progress. A reset does that in any case.
        """
        self.exploiter.replay.load(load_pickle(path, _REPLAY))
        if truncate_last_traj:
            self.exploiter.replay.cut()
