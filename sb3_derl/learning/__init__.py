"""Learners, and the losses that they descend."""
