"""Records of runs that are written by hand."""

from types import SimpleNamespace

import numpy as np

from sb3_derl.diagnostics.episode_table import EpisodeTable
from sb3_derl.diagnostics.record import KIND
from sb3_derl.saving.files import stamp


def chances(curve, count=800):
    """Successes, as 0 or 1, whose chance follows this curve."""
    chance = np.interp(np.linspace(0, 1, count), np.linspace(0, 1, len(curve)), curve)
    return np.diff(np.floor(np.cumsum(chance)), prepend=0)


def record(returns, successes=None, own=None, peak=None, steps=200_000, **changes):
    """A stock PPO's, with episodes that are equally long, and by default pay all at once."""
    table = EpisodeTable()
    for index, value in enumerate(returns):
        episode = SimpleNamespace(
            task_return=value,
            length=steps // len(returns),
            peak=value if peak is None else peak,
            is_success=None if successes is None else successes[index],
            role=SimpleNamespace(is_exploiters_own=own is None or own[index]),
        )
        table.add(episode, (index + 1) * steps // len(returns))
    state = {"steps": steps, "episodes": table.state_dict(), "facts": {"algorithm": "PPO"}, "evaluations": []}
    state |= {"noisy_inputs": [], "coverage": {"count": 100}, "rare_share": 0.0}
    return stamp(KIND, state | changes)
