"""Judging table models: on held-out files, over a grid of parameters, and against the baselines."""
