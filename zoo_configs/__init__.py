"""The rl-zoo presets and sweep files that ship with sb3-derl."""
