"""Training and replaying through rl_zoo3. Internal: its public face is the ``sb3-derl`` command."""
