"""Internal building blocks. Nothing here knows about rewards or algorithms."""
