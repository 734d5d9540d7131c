"""Step 2: from cells to values, and from a training table's header and values to its roles."""
