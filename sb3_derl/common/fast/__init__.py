"""Shortcuts for small networks on the CPU. Each gives the results of the plain way, to rounding."""

import os


def is_enabled() -> bool:
    """Setting ``SB3_DERL_PLAIN=1`` turns them all off."""
    return os.environ.get("SB3_DERL_PLAIN") != "1"
