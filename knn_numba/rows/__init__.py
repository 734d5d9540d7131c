"""Rows as data, whatever the metric: sparse or on a GPU, sampled, and grouped where equal."""
