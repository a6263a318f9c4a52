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
    survey = state["survey"]
    if "is_noise" not in survey:
        return state
    blend = np.zeros((2, len(survey["widths"]), 0), np.float32)
    return {**state, "survey": {**survey, "is_bystander": survey["is_noise"], "blend": blend}}
