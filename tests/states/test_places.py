"""The states that the frontier plans over."""

import numpy as np
import pytest
from gymnasium import spaces

from sb3_derl.states.encoder import StateEncoder
from sb3_derl.states.places import Places


def corridor(unit=1.0, glitch=None):
    """A walk along ten cells, seen through twelve noisy sensors. Returns the cells and their observations."""
    rng = np.random.default_rng(0)
    actions, cells = rng.integers(2, size=4096), [0]
    for action in actions:
        cells.append(min(max(cells[-1] + 2 * action - 1, 0), 9))
    cells = np.array(cells)
    seen = np.float32(unit * rng.normal(np.sin(cells[:, None] * rng.normal(0, 0.5, 12) + rng.random(12) * 6), 0.05))
    if glitch:
        seen[100] = glitch
    encoder = StateEncoder(spaces.Box(-np.inf, np.inf, (12,)), spaces.Discrete(2), rng)
    encoder.observe(seen[:-1], actions, seen[1:], len(actions))
    return Places(encoder), cells[200:], seen[200:]


@pytest.mark.parametrize("settings", [{}, {"unit": 1000}, {"unit": 0.001}, {"glitch": 1e9}])
def test_a_noisy_state_stays_whole_and_apart_from_its_neighbours(settings):
    places, cells, seen = corridor(**settings)
    keys = places(seen, len(seen))
    assert len(set(keys)) == len(set(zip(keys, cells, strict=True))) < 2 * 10


def test_places_keep_their_keys_after_loading():
    places, _, seen = corridor()
    keys, loaded = places(seen, len(seen)), corridor()[0]
    loaded.load_state_dict(places.state_dict())
    assert loaded(seen[::-1], len(seen)) == keys[::-1]
