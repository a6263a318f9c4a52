"""How many different states a run has been in."""

import math
import zlib
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_derl.common.arrays import Observations, each
from sb3_derl.common.cells import Cells, Survey
from sb3_derl.common.spaces import is_picture, parts

_BITS = 22
_SETTLED = 2048  # steps, after which the cells stay as they are
_AXES, _CELLS_ACROSS = 4, 6
_THUMBNAIL, _SHADES = 12, 8


def _thumbnail(space: Any, images: np.ndarray) -> np.ndarray:
    """A few pixels in a few shades, as in Go-Explore."""
    if not is_picture(space):
        return images
    steps = [max(side // _THUMBNAIL, 1) if side > 4 else 1 for side in space.shape]
    small = images[:, steps[0] // 2 :: steps[0], steps[1] // 2 :: steps[1], steps[2] // 2 :: steps[2]]
    return np.floor(small * np.float32(_SHADES / min(float(space.high.max()), 256)))


class Coverage:
    """Counts cells in a bitmap of 4 MiB, and allows for collisions (Whang et al., 1990)."""

    def __init__(self, space: spaces.Space) -> None:
        self._parts = parts(space)
        small = each(lambda part: _thumbnail(part, np.zeros((1, *part.shape)))[0].shape, self._parts)
        named = each(lambda part, shape: spaces.MultiBinary(shape) if is_picture(part) else part, self._parts, small)
        self.survey = Survey(
            spaces.Dict(named) if isinstance(named, dict) else named, np.random.default_rng(0), _CELLS_ACROSS, 1
        )
        self._cells = Cells(self.survey, 1, _AXES)
        self._seen, self._set_bits = np.zeros(2**_BITS, bool), 0
        self._steps = self.count = 0

    def add(self, before: Observations, actions: np.ndarray, after: Observations) -> None:
        """Steps along one axis."""
        before, after = (each(_thumbnail, self._parts, x) for x in (before, after))
        if self._steps < _SETTLED and self.survey.observe(before, actions, after, len(actions)):
            self._cells.refit()
            self._seen[:], self._set_bits = False, 0
            self._mark(self.survey.sample()[0])
            self._mark(self.survey.sample()[2])
        if not self._steps:
            self._mark(self.survey.flat(before, len(actions)))
        self._steps += len(actions)
        self._mark(self.survey.flat(after, len(actions)))
        free = max(len(self._seen) - self._set_bits, 1)
        self.count = max(self.count, round(len(self._seen) * math.log(len(self._seen) / free)))

    def _mark(self, rows: np.ndarray) -> None:
        places = (self._cells(rows)[:, 0] >> np.uint64(64 - _BITS)).view(np.int64)
        places = places[~self._seen[places]]
        if len(places):
            self._seen[places] = True
            self._set_bits += len(np.unique(places))

    def state_dict(self) -> dict[str, Any]:
        seen = zlib.compress(np.packbits(self._seen).tobytes(), 1)
        steps = self._steps and max(self._steps, _SETTLED)  # the survey's sample is not saved, so the cells must stay
        return {"survey": self.survey.state_dict(), "seen": seen, "steps": steps, "count": self.count}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.survey.load_state_dict(state["survey"])
        self._cells.refit()
        self._seen = np.unpackbits(np.frombuffer(zlib.decompress(state["seen"]), np.uint8)).view(bool)
        self._set_bits, self.count = int(self._seen.sum()), state["count"]
        self._steps = state["steps"]
