"""Exact k-nearest-neighbour classification and regression."""

__version__ = "0.1.0"
