"""How rows are cut to fit a GPU, and the order in which a search visits them."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from knn_numba.distances.metric import Metric
from knn_numba.runtime import steering
from knn_numba.runtime.arrays import Array
from knn_numba.search.costs import Precision, gpu_pair
from knn_numba.search.cuda.toolchain import device_function, free_bytes

# The budget is divided into eighths. Five hold the slabs that stay on the GPU. Two hold streamed
# slabs, one in use and one being uploaded. The last holds a search's own arrays.
RESIDENT_SLABS = 5
_MOST_SLAB_ROWS = 2**30  # The scan numbers a slab's positions in int32.
MOST_QUERIES = 2**14  # A block has at most this many queries.
WARP_QUERIES, WARP_ROWS = 64, 32  # A warp of scan.cu takes these queries and rows at once.

# A tile should list about this many rows over all its queries, so that measuring them takes longer
# than launching the tile's kernels does.
_TILE_ENTRIES = 2**15
_MOST_QUERY_ENTRIES = 512  # One thread moves a query's list into its heap, so a list is kept short.
_LEAST_GROWTH, _MOST_GROWTH = 3, 31
# A filter's rounding errors let two or three times too many rows pass. So a list has room for
# _HEADROOM times the rows that are expected to beat the k-th best, plus _SPARE_ENTRIES.
_SPARE_ENTRIES, _HEADROOM = 1024, 6

# On a card that also drives a display, the driver may end a kernel after about two seconds.
_LAUNCH_SECONDS = 0.25
_BUSY_PAIRS = 2**20  # A launch with fewer pairs would leave part of a large GPU idle.

_SHARE_OF_FREE = 0.8
# More work space would not help: a tile that fills this much takes a millisecond or more, which is
# far longer than launching its kernels.
_MOST_WORK_BYTES = 2**32


class Budget(NamedTuple):
    """The bytes that one slab may take, and those that the arrays of one search may take."""

    slab: int
    work: int

    def work_now(self) -> int:
        """Return the bytes for a search, which are fewer if the GPU has filled up since ``fit``."""
        return min(self.work, int(_SHARE_OF_FREE * free_bytes()))


def memory_budget() -> Budget:
    """Divide ``KNN_NUMBA_GPU_MEMORY`` bytes, or else most of what the current GPU has free."""
    setting = os.environ.get("KNN_NUMBA_GPU_MEMORY", "").strip()
    if setting and not (setting.isdecimal() and int(setting) > 0):
        raise ValueError(f"KNN_NUMBA_GPU_MEMORY must be a number of bytes, got {setting!r}.")
    eighth = int(setting or _SHARE_OF_FREE * free_bytes()) // 8
    return Budget(eighth, min(eighth, _MOST_WORK_BYTES))


def most_slab_rows() -> int:
    return steering.size("gpu_slab_rows", _MOST_SLAB_ROWS)


class Slab(NamedTuple):
    """Consecutive rows on the GPU.

    A search visits them in a scrambled order: position ``i`` is row ``i * stride % len(rows)``.
    """

    rows: Array
    first: int = 0  # This is the row number of ``rows[0]`` among all the rows.
    stride: int = 1


@device_function
def row_at(slab: Slab, position: int) -> int:
    return position * slab.stride % len(slab.rows)


class Pace(NamedTuple):
    """The sizes of a search's tiles and lists.

    The first tiles are small, since a query's k-th best distance rules out few rows at first. A
    tile with ``growth`` times the rows seen so far has about ``growth * k`` rows that beat it.
    """

    first: int  # The first tile has this many rows, which fill a whole number of warps.
    growth: int
    capacity: int  # A filter can list this many rows for each query.

    def tiles(self, n_rows: int, widest: int) -> Iterator[tuple[int, int]]:
        """Yield each tile's first position and its count of rows, which is at most ``widest``."""
        start = 0
        while start < n_rows:
            count = min(max(self.growth * start, self.first), widest, n_rows - start)
            yield start, count
            start += count


def pace_for(n_queries: int, k: int) -> Pace:
    """Size the tiles for a block of queries.

    For many queries the tiles grow slowly, so that few rows are measured. For few queries they grow
    fast, so that few kernels are launched.
    """
    entries = min(_TILE_ENTRIES // n_queries, _MOST_QUERY_ENTRIES)
    growth = steering.size("gpu_tile_growth", min(max(entries // k, _LEAST_GROWTH), _MOST_GROWTH))
    first = steering.size("gpu_first_tile_rows", max(k, WARP_ROWS * (growth + 1)))
    capacity = steering.size("gpu_list_entries", _SPARE_ENTRIES + _HEADROOM * growth * k)
    return Pace(round_up(first, WARP_ROWS), growth, capacity)


def rows_per_launch(metric: Metric, n_queries: int, n_features: int, precision: Precision) -> int:
    """Return the most rows that one launch should compare with this many queries."""
    n_pairs = max(_BUSY_PAIRS, int(_LAUNCH_SECONDS / gpu_pair(metric, n_features, precision)))
    return max(1, steering.size("gpu_launch_pairs", n_pairs) // max(1, n_queries))


def round_up(count: int, unit: int) -> int:
    return count + -count % unit
