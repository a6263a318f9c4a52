"""Sweeps, reports, the novelty study and saliency maps. Internal: their public face is the command."""
