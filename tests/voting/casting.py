import numpy as np


def cast_table(vote, distances, rows):
    """Cast a vote on neighbours that have a row for each query, as from `kneighbors`."""
    offsets = np.arange(0, rows.size + 1, rows.shape[1], dtype=np.int64)
    return vote.cast(distances, rows.ravel(), offsets)
