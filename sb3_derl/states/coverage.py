"""How many different states a run has been in."""

import math
from typing import Any

import numpy as np

from sb3_derl.common.arrays import flatten
from sb3_derl.data.transitions import Transitions, join_steps
from sb3_derl.states.encoder import StateEncoder

_BITS = 22
_RARE = 2  # visits
_BATCH = 256  # steps that are counted at once


class Coverage:
    """Counts cells in a table of 4 MiB, as the mean over the grids, and allows for collisions (Whang et al., 1990).

    :param trains_encoder: false where a reward does that.
    """

    def __init__(self, encoder: StateEncoder, trains_encoder: bool = True) -> None:
        self.encoder = encoder
        self._trains_encoder = trains_encoder
        self._version = encoder.version
        self._visits = np.zeros(2**_BITS, np.uint8)  # up to one more than a rare cell has
        self._cells = 0
        self._waiting: list[Transitions] = []
        self._waiting_steps = 0
        self.steps = 0
        #: It never falls, though the cells may change.
        self.count = 0
        #: The cells that were new when first seen. After a change of the cells, all but the sampled ones are new again.
        self.discoveries = 0.0

    def add(self, steps: Transitions) -> None:
        self._waiting.append(steps)
        self._waiting_steps += steps.rewards.size
        if self._waiting_steps >= _BATCH:
            self.catch_up()

    def catch_up(self) -> None:
        if not self._waiting:
            return
        steps, count, encoder = join_steps(self._waiting), self._waiting_steps, self.encoder
        self._waiting = []
        self._waiting_steps = 0
        before = encoder.selected(flatten(steps.observations), count)
        after = encoder.selected(flatten(steps.next_observations), count)
        if self._trains_encoder:
            encoder.observe(before, flatten(steps.actions), after, count)
        if encoder.version != self._version:
            self._version = encoder.version
            self.forget()
            self._mark(np.concatenate(encoder.survey.sample()[::2]))
        if not self.steps:
            self._mark(encoder.rows(before, count))
        self.steps += count
        self.discoveries += self._mark(encoder.rows(after, count))

    def forget(self) -> None:
        """From now on, every state is a discovery again."""
        self._visits[:] = 0
        self._cells = 0

    def _mark(self, rows: np.ndarray) -> float:
        """Returns how many of their cells are new."""
        keys = self.encoder.coarse_keys(rows)
        places = (keys.ravel() >> np.uint64(64 - _BITS)).view(np.int64)
        places, visits = np.unique(places[self._visits[places] <= _RARE], return_counts=True)
        new = int(np.count_nonzero(self._visits[places] == 0))
        self._visits[places] = np.minimum(self._visits[places] + visits, _RARE + 1)
        self._cells += new
        size = len(self._visits)
        self.count = max(self.count, round(size * math.log(size / max(size - self._cells, 1)) / keys.shape[1]))
        return new / keys.shape[1]

    @property
    def rare_share(self) -> float:
        """The share of the cells that were seen only once or twice. While there are such, there are unseen ones too."""
        return 1 - int(np.count_nonzero(self._visits > _RARE)) / self._cells if self._cells else 1.0

    def state_dict(self) -> dict[str, Any]:
        places = np.flatnonzero(self._visits).astype(np.int32)
        return {
            "encoder": self.encoder.state_dict() if self._trains_encoder else None,
            "places": places,
            "visits": self._visits[places],
            "steps": self.steps,
            "count": self.count,
            "discoveries": self.discoveries,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        self.count = state["count"]
        if state["encoder"] and self._trains_encoder:
            self.encoder.load_state_dict(state["encoder"])
        self._version = self.encoder.version
        self._visits[state["places"]] = state["visits"]
        self._cells = len(state["places"])
        self.discoveries = state["discoveries"]
