"""Which observations are one state, and how many states a run has seen."""
