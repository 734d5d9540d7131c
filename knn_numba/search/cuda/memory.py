"""How rows are cut to fit a GPU, and the order in which a search visits them."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from knn_numba.distances.metric import Metric
from knn_numba.runtime import steering
from knn_numba.runtime.arrays import Array
from knn_numba.search.costs import Precision, gpu_pair
from knn_numba.search.cuda.toolchain import device_function, free_bytes

# The budget is spent in eighths: five on slabs that stay, two on slabs that pass through (one
# in use and one arriving), and one on a search's own arrays.
RESIDENT_SLABS = 5
MOST_SLAB_ROWS = 2**30  # The scan numbers a slab's positions in int32.
MOST_QUERIES = 2**14  # In a block.
WARP_QUERIES, WARP_ROWS = 64, 32  # What a warp of scan.cu takes at once.

# A tile should list about this many rows in all, whose measuring then outweighs its launches...
_TILE_ENTRIES = 2**15
_MOST_QUERY_ENTRIES = 512  # ...but one thread absorbs all those of a query.
_LEAST_GROWTH, _MOST_GROWTH = 3, 31
_SPARE_ENTRIES, _HEADROOM = 1024, 6  # A filter's errors let two or three times too many rows pass.

# On a card that also drives a display, the driver may end a kernel after about two seconds.
_LAUNCH_SECONDS = 0.25
_BUSY_PAIRS = 2**20  # A launch with fewer pairs would leave part of a large GPU idle.

_SHARE_OF_FREE = 0.8
_MOST_WORK_BYTES = 2**32  # A tile then takes a millisecond or more, which hides its launches.


class Budget(NamedTuple):
    """Bytes for one slab, and for the arrays of one search."""

    slab: int
    work: int

    def work_now(self) -> int:
        """Return the bytes for a search, fewer if the GPU has since filled up."""
        return min(self.work, int(_SHARE_OF_FREE * free_bytes()))


def memory_budget() -> Budget:
    """Divide ``KNN_NUMBA_GPU_MEMORY`` bytes, or else most of what the current GPU has free."""
    setting = os.environ.get("KNN_NUMBA_GPU_MEMORY", "").strip()
    if setting and not (setting.isdecimal() and int(setting) > 0):
        raise ValueError(f"KNN_NUMBA_GPU_MEMORY must be a number of bytes, got {setting!r}.")
    eighth = int(setting or _SHARE_OF_FREE * free_bytes()) // 8
    return Budget(eighth, min(eighth, _MOST_WORK_BYTES))


class Slab(NamedTuple):
    """Consecutive rows on the GPU. Position ``i`` of a visit is row ``i * stride % len(rows)``."""

    rows: Array
    first: int = 0  # The number of ``rows[0]`` among all the rows.
    stride: int = 1


@device_function
def row_at(slab: Slab, position: int) -> int:
    return position * slab.stride % len(slab.rows)


class Pace(NamedTuple):
    """How tiles grow. They begin small, while a query's k-th best still rules out little.

    A tile of ``growth`` times the rows seen so far holds about ``growth * k`` that beat it.
    """

    first: int  # The first tile's rows, in whole warps.
    growth: int
    capacity: int  # The room in a filter's list.

    def tiles(self, n_rows: int, widest: int) -> Iterator[tuple[int, int]]:
        """Yield (start, count)."""
        start = 0
        while start < n_rows:
            count = min(max(self.growth * start, self.first), widest, n_rows - start)
            yield start, count
            start += count


def pace_for(n_queries: int, k: int) -> Pace:
    """Give many queries few rows to measure, and few queries few tiles to launch."""
    entries = min(_TILE_ENTRIES // n_queries, _MOST_QUERY_ENTRIES)
    growth = min(max(entries // k, _LEAST_GROWTH), _MOST_GROWTH)
    first = round_up(max(k, WARP_ROWS * (growth + 1)), WARP_ROWS)
    return Pace(first, growth, _SPARE_ENTRIES + _HEADROOM * growth * k)


def rows_per_launch(metric: Metric, n_queries: int, n_features: int, precision: Precision) -> int:
    """Return the most rows that one launch should set against this many queries."""
    n_pairs = max(_BUSY_PAIRS, int(_LAUNCH_SECONDS / gpu_pair(metric, n_features, precision)))
    return max(1, steering.size("gpu_launch_pairs", n_pairs) // max(1, n_queries))


def round_up(count: int, unit: int) -> int:
    return count + -count % unit
