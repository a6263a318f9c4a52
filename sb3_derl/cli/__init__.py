"""The ``sb3-derl`` command."""

from sb3_derl.cli.command import main

__all__ = ["main"]
