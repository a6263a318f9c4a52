"""How a learner runs its policy, to act and to learn."""
