"""Counts of SimHash codes (Tang et al., 2017)."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_derl.common.arrays import leaves
from sb3_derl.common.checks import integer
from sb3_derl.common.encoding import ObservationEncoder
from sb3_derl.common.spaces import Keys
from sb3_derl.data.transitions import Transitions
from sb3_derl.rewards.scaled import BuiltInReward
from sb3_derl.rewards.tables import MAX_STATES, CountTable


class HashCount(BuiltInReward):
    """``1 / sqrt(N(sign(A s)))`` for a fixed Gaussian matrix ``A`` and the state acted in.

    :param n_bits: the length of the code. More bits tell more states apart.
    :param increment: what a visit adds to ``N``.
    :param normalize_observations: standardise ``s`` first. The first update fixes the statistics, because
        codes must not drift. Without this, states far from the origin tend to share one code.
    :param newest_frame: of stacked frames, hash only the newest.
    :param max_states: the cap on the table.
    """

    n_bits: int = 16
    increment: float = 1.0
    normalize_observations: bool = True
    newest_frame: bool = False
    max_states: int = MAX_STATES

    def __post_init__(self) -> None:
        super().__post_init__()
        n_bits, normalize = integer("n_bits", self.n_bits, 1, 4096), self.normalize_observations
        self._encoder = ObservationEncoder(
            self.observation_space, self.device, normalize, self.newest_frame, is_frozen=True
        )
        self._table = CountTable(self.increment, self.max_states)
        self._code_keys = Keys(spaces.MultiBinary(n_bits))
        matrix = self.rng.standard_normal((spaces.flatdim(self._encoder.space), n_bits), dtype=np.float32)
        self._hash = th.nn.Module()
        self._hash.register_buffer("matrix", th.from_numpy(matrix))
        self._hash.register_buffer("settled", th.tensor(not normalize))
        self._hash.to(self.device)

    def _keys(self, transitions: Transitions) -> list[bytes]:
        states = th.cat([part.flatten(1) for part in leaves(self._encoder(transitions.observations))], dim=1)
        return self._code_keys((states @ self._hash.get_buffer("matrix") > 0).cpu().numpy(), len(states))

    def raw_bonus(self, transitions: Transitions) -> np.ndarray:
        return np.array(self._table.visit(self._keys(transitions))) ** -0.5

    def _lasting(self, transitions: Transitions) -> np.ndarray:
        return self._table.look_up(self._keys(transitions)) ** -0.5

    def _update(self, transitions: Transitions, returns: np.ndarray | None) -> dict[str, float]:
        settled = self._hash.get_buffer("settled")
        if not settled:
            settled.fill_(True)
            self._encoder.observe(transitions.observations)
            self._table.counts.clear()
            self._table.visit(self._keys(transitions))  # the same visits, under their final codes
        return {}

    def _parts(self) -> dict[str, Any]:
        return {"table": self._table, "hash": self._hash, "observations": self._encoder}
