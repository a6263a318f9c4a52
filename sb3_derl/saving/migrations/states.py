"""A state encoder's fit and the default bonus's counts, from any format to today's."""

from typing import Any

import numpy as np

State = dict[str, Any]
_PICTURE = "picture "


def adaptive_count_state(state: State) -> State:
    """Up to format 3, the encoder's parts lay beside the counts. Format 2 had no cells for pictures."""
    if "encoder" in state:
        return state
    pictures = {name.removeprefix(_PICTURE): own for name, own in state.items() if name.startswith(_PICTURE)}
    return {**state, "encoder": {"survey": state["survey"], "pictures": pictures}}


def encoder_state(state: State) -> State:
    """Up to format 3, bystanders were inputs of noise, and pixels with a range in which they counted as their mean."""
    survey = state["survey"]
    if "is_noise" not in survey:
        return state
    blend = np.zeros((2, len(survey["widths"]), 0), np.float32)
    return {
        "survey": {**survey, "is_bystander": survey["is_noise"], "blend": blend},
        "pictures": {key: _picture_cells(cells) for key, cells in state["pictures"].items()},
    }


def _picture_cells(cells: State) -> State:
    """The cells keep their numbers, and so their counts."""
    size = len(cells["mean"])
    unit = float(np.abs(cells["thumbnails"] - cells["mean"]).max(initial=0)) or 1.0
    shades = unit * np.linspace(-1, 1, 13) ** 2
    foreground = {
        "pixels": np.arange(-size, 0),  # only the last channels were seen
        "usual": cells["mean"],
        "scales": np.full(size, 1 / unit, np.float32),
        "blend": np.zeros((2, size, 0), np.float32),
        "is_counted": shades >= cells["tolerance"][:, None],
    }
    return {**cells, "foreground": foreground, "radius": cells["radius"] / unit**2}
