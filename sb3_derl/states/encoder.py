"""One notion of a state, which the bonus, the frontier and coverage share."""

from collections.abc import Callable
from itertools import compress
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_derl.common.arrays import Observations, by_key, each, leaves
from sb3_derl.common.encoding import ActionEncoder
from sb3_derl.common.spaces import is_picture, parts
from sb3_derl.saving.migrations.states import encoder_state
from sb3_derl.states.cells import Cells, Survey
from sb3_derl.states.pictures import PictureCells

_FINE_AXES = 6
_MANY = 0.1  # of the inputs


class StateEncoder:
    """Turns observations into 64-bit keys. It fits itself to the steps that it observes.

    A picture becomes the number of its cell. Then bystanders are left out, categorical ones count exactly, and
    continuous ones count on several coarse grids, or on one fine one.

    :param select: picks the inputs of ``space`` out of so many whole observations.
    """

    def __init__(
        self,
        space: spaces.Space,
        action_space: spaces.Space,
        rng: np.random.Generator,
        n_grids: int = 8,
        n_axes: int = 3,
        select: Callable[[Observations, int], Observations] | None = None,
    ) -> None:
        self._select = select
        self._actions = ActionEncoder(action_space)
        self._pictures = each(lambda part: PictureCells(part, rng) if is_picture(part) else None, parts(space))
        #: By their keys in the observation, the cells of its pictures.
        self.pictures: dict[str, PictureCells] = {key: cells for key, cells in by_key(self._pictures).items() if cells}
        numbered = each(lambda part, cells: spaces.Discrete(2**24) if cells else part, parts(space), self._pictures)
        self.survey = Survey(spaces.Dict(numbered) if isinstance(numbered, dict) else numbered, action_space, rng)
        is_number = [cells is not None for cells in leaves(self._pictures)]
        self._is_picture = np.repeat(is_number, [int(np.prod(part.shape)) for part in leaves(numbered)])
        self._coarse = Cells(self.survey, n_grids, n_axes)
        self._fine = Cells(self.survey, 1, _FINE_AXES)
        self._exact = Cells(self.survey, 1, 0)
        #: Rises whenever states get other keys.
        self.version = 0

    @property
    def is_exact(self) -> bool:
        """Whether no input is continuous, so that there is one key for each state."""
        return not np.count_nonzero(self.survey.widths)

    @property
    def bystanders(self) -> np.ndarray:
        """Which inputs now make no new state. Pictures are left out, and a Discrete input is one, not a one-hot."""
        return self.survey.is_bystander[~self._is_picture]

    @property
    def has_many_bystanders(self) -> bool:
        """Whether some are blended with the other inputs, or they are a material share of all."""
        return bool(self.survey.blend.size or self.bystanders.sum() > _MANY * self.bystanders.size)

    def bystanders_in(self, space: spaces.Space) -> list[int | str]:
        """Their indices in a whole observation of this space, once flattened. In a Dict they are as ``"key[2]"``."""
        indices = each(lambda part: np.arange(int(np.prod(part.shape))).reshape(1, *part.shape), parts(space))
        chosen = by_key(self.selected(indices, 1))
        inputs = [(key, int(index)) for key in sorted(chosen.keys() - self.pictures) for index in chosen[key].ravel()]
        return [f"{key}[{index}]" if key else index for key, index in compress(inputs, self.bystanders)]

    def _numbered(self, observations: Observations) -> Observations:
        if not self.pictures:
            return observations
        return each(lambda cells, array: cells(array) if cells else array, self._pictures, observations)

    def rows(self, observations: Observations, count: int) -> np.ndarray:
        """``[count, inputs]``, for observations of the encoder's own space."""
        return self.survey.flat(self._numbered(observations), count)

    def selected(self, observations: Observations, count: int) -> Observations:
        """Whole observations as those of the encoder's own space."""
        return self._select(observations, count) if self._select else observations

    def coarse_keys(self, rows: np.ndarray) -> np.ndarray:
        """``[rows, grids]``."""
        return self._coarse(rows)

    def fine_keys(self, rows: np.ndarray) -> list[int]:
        return (self._coarse if self.is_exact else self._fine)(rows).ravel().tolist()

    def exact_keys(self, rows: np.ndarray) -> list[int]:
        """Of the inputs that are not continuous."""
        return self._exact(rows).ravel().tolist() if self._exact.has_exact_inputs else [0] * len(rows)

    def observe(self, before: Observations, actions: np.ndarray, after: Observations, count: int) -> bool:
        """Take in ``count`` steps. True if states have other keys from now on."""
        has_changed = False
        for key, cells in self.pictures.items():
            has_changed |= cells.observe(by_key(before)[key], self._actions(actions), by_key(after)[key])
        if has_changed:
            self.survey.forget_sample()
        has_changed |= self.survey.observe(self._numbered(before), actions, self._numbered(after), count)
        if has_changed:
            self.refit()
            self.version += 1
        return has_changed

    def refit(self) -> None:
        self._coarse.refit()
        self._fine.refit()
        self._exact.refit()

    def state_dict(self) -> dict[str, Any]:
        pictures = {key: cells.state_dict() for key, cells in self.pictures.items()}
        return {"survey": self.survey.state_dict(), "pictures": pictures}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        state = encoder_state(state)
        if state["pictures"].keys() != self.pictures.keys():  # a fit to other inputs says nothing of these
            return
        self.survey.load_state_dict(state["survey"])
        for key, cells in self.pictures.items():
            cells.load_state_dict(state["pictures"][key])
        self.refit()
