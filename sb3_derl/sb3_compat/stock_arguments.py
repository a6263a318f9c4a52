"""The stock algorithms' arguments that have no meaning here."""

import warnings
from collections.abc import Iterable
from typing import Any

from sb3_derl.learning.config import stock_defaults

#: Each one, and why.
MEANINGLESS = {
    **dict.fromkeys(
        ("exploration_fraction", "exploration_initial_eps", "exploration_final_eps"), "the explorer does the exploring"
    ),
    **dict.fromkeys(("rollout_buffer_class", "rollout_buffer_kwargs"), "rollouts do not go through SB3's buffer"),
    "optimize_memory_usage": "n-step returns need every step's next observation",
    "use_sde_at_warmup": "the explorer acts from the first step",
}


def without_meaningless(stock: type, settings: dict[str, Any], meant: Iterable[str] = ()) -> dict[str, Any]:
    """``settings`` with SB3's defaults for those that have no meaning here, after one warning."""
    defaults = {name: value for name, value in stock_defaults(stock).items() if name in MEANINGLESS.keys() - set(meant)}
    given = [name for name, value in defaults.items() if (settings.get(name, value) or None) != (value or None)]
    if given:
        reasons = "; ".join(f"{name} ({MEANINGLESS[name]})" for name in given)
        warnings.warn(f"Ignoring what has no meaning here: {reasons}", stacklevel=5)
    return {**settings, **defaults}
