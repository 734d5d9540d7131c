"""What each step of a search costs, in seconds of one core.

The planner compares these estimates, the ledger adds them up, and the indexes size their tasks by
them. They affect only speed. They were fitted to the side-by-side benchmark, mostly to its groups
"auto" and "wide", and serve to rank steps: they are often off by a factor of two, and
by more on small jobs or at a large k.
"""

import math
from typing import Literal, NamedTuple

from knn_numba.distances.metric import Metric, Space
from knn_numba.distances.minkowski import Norm
from knn_numba.rows.sparse import SparseRows
from knn_numba.runtime import steering
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.cpu import ISA

NS, US, MS = 1e-9, 1e-6, 1e-3

Precision = Literal["bits", "bytes", "int8", "float32", "float64"]


class Device(NamedTuple):
    """What one column of one pair costs, in nanoseconds."""

    alone: float  # In float64, when the pair is measured by itself or in a tree.
    # The others are for a scan, which takes many pairs at once.
    float64: float
    float32: float
    int8: float
    bytes: float = math.nan  # Manhattan distance between bytes.
    bits: float = math.nan
    test_columns: int = 24  # Testing a pair against its limit costs as much as this many columns.

    def column(self, precision: Precision) -> float:
        return float(getattr(self, precision)) * NS


# The first record was fitted to the benchmark. The next three scale it by what each scan and the
# KD-tree took under that instruction set on the same processor, an AMD Zen 5, on 50,000 rows.
_AVX512 = Device(alone=0.1, float64=0.1, float32=1 / 80, int8=1 / 320, bytes=1 / 160, bits=1 / 640)
_AVX_VNNI = Device(alone=0.14, float64=0.18, float32=0.026, int8=0.0054, bytes=0.014, bits=0.007)
_AVX2 = Device(alone=0.14, float64=0.22, float32=0.026, int8=0.0078, bytes=0.015, bits=0.008)
_SSE2 = Device(alone=0.23, float64=0.36, float32=0.065, int8=math.nan, bytes=0.03, bits=0.019)
# Arm has not been measured. Its levels borrow the records of x86's nearest.
_BY_NAME = {"avx512vnni": _AVX512, "avxvnni": _AVX_VNNI, "avx2": _AVX2, "neon": _SSE2}
_BY_NAME |= {"i8mm": _AVX_VNNI, "dotprod": _AVX2}
CPU = _BY_NAME.get(ISA.name) or {64: _AVX512, 32: _AVX2, 16: _SSE2}[ISA.register_bytes]

# These are estimates from the peak rates of a modest workstation card. None has been measured.
GPU = Device(alone=0.04, float64=0.04, float32=4e-4, int8=4e-5, test_columns=32)

_COLUMN = CPU.alone * NS


# Threads.

TASK = 100 * MS  # A task takes about this long, so that Ctrl-C soon gets through.
SHORT_TASK = TASK / 64  # Building an index is cut this finely, so that the threads end together.
_WAKING = 50 * US  # Work that takes less is done sooner than another thread would wake.
CALL = 200 * US  # A search of one more set of rows costs this much, however small the request.


def useful_threads(seconds: float, n_threads: int) -> int:
    """Return how many threads finish this much work soonest, given that they wake one by one."""
    waking = steering.size("waking_seconds", _WAKING)
    return max(1, min(n_threads, int(math.sqrt(2 * seconds / waking))))


# One row, for one query.

_SPARSE_WIDTH = 8  # A stored value of a sparse row costs an index as much as these dense columns.
BOUNDED_SHARE = 1 / 64  # Bounding a sparse row costs at most this share of measuring it.


def columns(count: float) -> float:
    """Convert a count of Euclidean columns, such as `Metric.cost` gives, to seconds."""
    return count * _COLUMN


def distance(metric: Metric, width: int) -> float:
    return metric.cost(width) * _COLUMN


def direct_pair(metric: Metric, width: int) -> float:
    """Estimate a pair in the direct scan."""
    return (metric.cost(width) + 4) * CPU.column("float64")


def scanned_pair(metric: Metric, width: int, precision: Precision) -> float:
    """Estimate a pair in a scan of the rows' codes."""
    return CPU.column(precision) * (metric.embedded_width(width) + CPU.test_columns)


def bit_pair(width: int) -> float:
    """Estimate a pair under a boolean metric, which counts 32 columns at a time."""
    return (2 * -(-width // 32) + 10) * _COLUMN


def nan_pair(width: int) -> float:
    """Estimate a pair in the float32 screen of ``nan_euclidean``."""
    return width * _COLUMN


def packed_row(metric: Metric, width: int) -> float:
    return 4 * distance(metric, width) + 20 * NS


def refining(metric: Metric, width: int, k: int) -> float:
    """Estimate the measuring of one query's candidates, whose rows are scattered in memory."""
    return (2 * k + 32) * 4 * distance(metric, width)


class RowCosts(NamedTuple):
    """What one row roughly costs, whatever kind of index holds it."""

    to_measure: float  # For one query, when the row is fetched from anywhere in memory.
    to_scan: float  # For one query, when the row is in an index.
    to_index: float

    @classmethod
    def of(cls, rows: Array, metric: Metric) -> "RowCosts":
        width = rows.shape[1]
        if isinstance(rows, SparseRows):
            width = _SPARSE_WIDTH * len(rows.values) // len(rows)
        each = distance(metric, width)
        return cls(2 * each + 30 * NS, each / 32 + 0.1 * NS, 16 * each + 100 * NS)


# Brute force. A "scan" here is the time that one query takes on all the rows.

# Codes repay their overhead only on this many rows, in all and for each neighbour.
FEWEST_CODED_ROWS, CODED_ROWS_PER_NEIGHBOUR = 512, 8
# The single kernel is the faster up to this many queries, rows and bytes of codes.
FEW_QUERIES, FEW_ROWS, FEW_BYTES = 3, 2**14, 2**22
SCAN_OVERHEAD = 4.5 * US  # A query costs a scan this much more than a tree, on any number of rows.
DIRECT_SCANS_PER_PACKING = 16  # Packing the rows takes about as long as this many direct scans.
FEWEST_COPIES = 16  # If the average row has fewer copies, grouping them costs more than it saves.
FEWEST_CLUSTERED_ROWS = 2048  # The clusters of fewer rows would not repay a search each.
MOST_CELLS_PER_VALUE = 16  # A sparse matrix that is fuller than this is searched faster dense.

TRIAL_QUERIES = 32  # A trial searches for this many of a request's queries.
TRIAL_SCANS = 64  # A trial cannot share the panels among many queries, so it costs this many scans.
# A choice that suited earlier queries is presumed to waste this much of a scan.
STALE_SHARE = 1 / 16

# An optimistic limit saves about an eighth of a scan, and a miss costs a whole one. The limits turn
# cautious once the misses have cost several scans more than optimism has saved.
OPTIMISM_SHARE, MISSES_BORNE = 1 / 8, 8

# A scan for fewer queries than this takes no less time, since it waits for the codes to be read.
STREAMED_QUERIES = 10
_FEW_TO_SHARE, _CACHED_BYTES = 64, 2**25
PROJECTING_CALL = 100 * US  # A projection adds this much to a request, however small that is.
PROJECTED_SHARE = 1 / 2  # A scan with a projection takes about this share of a plain scan's time.
SCANS_PER_AXIS = 2  # Projecting the rows on one axis takes as long as this many plain scans.
FINDING_AXES, CHOOSING_DEPTH = 105 * MS, 4 * MS
LEAST_SPEED_UP = 1.15  # A projection that promises less is not made.
MOST_WASTE = 0.08  # A projection is replaced if another would save more than this share of a scan.
RESTING_SHARE = 1.15  # A scan rests a projection that passes too many pairs, and then takes this.


def projection_saving(scan: float, n_queries: int) -> float:
    """Estimate what a projection saves each query of a request, given the time of a plain scan."""
    return (1 - PROJECTED_SHARE) * scan * max(1, STREAMED_QUERIES / max(1, n_queries))


def passing_weight(n_queries: int, code_bytes: int) -> float:
    """Estimate what a pair that passes on short codes costs a request, over its cost to a batch.

    A batch shares the fetching of each row. A few queries fetch it from memory for one pair.
    """
    is_shared = n_queries > _FEW_TO_SHARE or code_bytes <= _CACHED_BYTES
    return 1 if is_shared else min(n_queries, STREAMED_QUERIES)


def joining(k: int) -> float:
    """Estimate what a row of a self-join spends on its candidates, beyond the scan."""
    return (k + 8) * 200 * NS


# Trees.

TREE_TOLERANCE = 1.5  # A tree keeps the queries that cost it less than this many scans.


def tree_growth(k: int) -> float:
    """Estimate how many times as long a tree takes for k neighbours as for 10."""
    return math.pow(max(1, k / 10), 0.9)


def kd_tree_visit(metric: Metric, width: int, leaf_rows: int) -> float:
    """Estimate the visit of one leaf or node of a KD-tree."""
    count = metric.cost(width) if isinstance(metric, Norm) else metric.embedded_width(width)
    return 2 * leaf_rows * columns(count) + columns(400)


def cover_tree_visit(metric: Metric, width: int) -> float:
    """Estimate the visit of one row of a cover tree."""
    return distance(metric, width) + columns(200)


def rows_near(n_rows: int, width: int, k: int, leaf_rows: int) -> float:
    """Estimate the rows that a tree reads in uniform data (Friedman, Bentley and Finkel, 1977)."""
    width = min(width, 64)  # In wider data the tree reads every row, and the power would overflow.
    return min(n_rows, leaf_rows * math.pow((k / leaf_rows) ** (1 / width) + 1, width))


# Filters and segments.

WIDEST_SUBSET = 0.75  # A subset with more than this share of the rows gains too little by itself.
# The KD-tree of all the rows serves a query well if one row in this many is eligible.
DILUTION = 4
SETTING_UP_ROWS = 16  # Setting a query up for its subset takes as long as measuring this many rows.
# If m of the n rows are eligible, a query passes over about k * n / m ineligible rows that are
# nearer than its neighbours. An index of all the rows offers it some ten times that many, since its
# limit starts loose, and refusing one takes 20 ns.
REFUSALS = 10 * 20 * NS
SEGMENT_QUERY = 1.6 * US  # Each further segment costs a query this much besides its rows.


# Votes.

# One neighbour more costs a scan this share of what scanning again would cost.
NEIGHBOUR_SHARE = 0.008
# Brute force scans about this many rows while a cover tree measures one.
ROWS_SCANNED_PER_VISIT = 32

# One more rank costs the imputer's search as much as measuring this many rows, and costs each cell
# that picks its donors among the ranks this long.
MEASURED_PER_RANK, PICKING_DONOR = 8, 10 * NS
SEARCH_DONORS = 100  # A cell's own search costs as much as this many donors, however few it has.


# NumPy, which stands in for kernels that have not been compiled.

# An index's kernels take several seconds to compile. NumPy may spend this long instead, in all.
NUMPY_ALLOWANCE, EMBEDDING_ALLOWANCE = 1.0, 0.25
_MOST_NUMPY_VALUES = 2**24  # Larger training sets are taken to be meant for large jobs.


def numpy_search(metric: Metric, n_rows: int, n_queries: int, width: int) -> float:
    """Estimate a whole search in NumPy. The estimate is infinite if NumPy cannot do the search."""
    if not metric.runs_in_numpy or n_rows * width > _MOST_NUMPY_VALUES:
        return math.inf
    n_pairs, n_tiles = n_rows * n_queries, (1 + n_rows // 2**11) * (1 + n_queries * width // 2**20)
    each_column = n_pairs * 3 * NS + n_tiles * 20 * US + (n_rows + n_queries) * 10 * NS
    return width * each_column + n_pairs * 80 * NS  # The last term is for sorting.


def numpy_embedding(n_rows: int, width: int) -> float:
    return width * (n_rows * 30 * NS + 30 * US)


# The GPU. These times pass on the card, however many threads the host has.

GPU_START = 15.0  # Loading CUDA, and compiling one metric's kernels.
GPU_BYTE = 0.2 * NS  # Between the host and the card.
_GPU_REQUEST = 2 * MS
_GPU_NEIGHBOUR = 100 * US  # One thread keeps a query's heap, however few the queries are.
_GPU_MEASURED_PER_NEIGHBOUR = 40
_INT8_SPACES = Space.EUCLIDEAN, Space.PRODUCT


def gpu_filters_pay(n_rows: int, k: int) -> bool:
    """Say whether there are enough rows, in all and for each neighbour, to rule out most."""
    return n_rows >= steering.size("gpu_fewest_coded_rows", max(4096, 16 * k))


def gpu_pair(metric: Metric, width: int, precision: Precision) -> float:
    if precision == "float64":
        return metric.cost(width) * GPU.column(precision)
    count = width if metric.space in _INT8_SPACES else metric.cost(width)
    return (count + GPU.test_columns) * GPU.column(precision)


def gpu_search(metric: Metric, shape: tuple[int, ...], n_queries: int, k: int) -> float:
    """Estimate a whole search of rows that are on the card."""
    n_rows, width = shape
    measured = gpu_pair(metric, width, "float64")
    query = n_rows * measured
    if gpu_filters_pay(n_rows, k):
        scanned = gpu_pair(metric, width, "int8" if metric.space in _INT8_SPACES else "float32")
        query = n_rows * scanned + _GPU_MEASURED_PER_NEIGHBOUR * k * measured
    return _GPU_REQUEST + k * _GPU_NEIGHBOUR + n_queries * (query + (8 * width + 16 * k) * GPU_BYTE)


def gpu_table(metric: Metric, queries: Array, rows: Array) -> float:
    """Estimate a whole table of distances, with the copies to and from the card."""
    each = gpu_pair(metric, rows.shape[1], "float64") + 8 * GPU_BYTE
    copying = (queries.nbytes + rows.nbytes) * GPU_BYTE
    return _GPU_REQUEST + len(queries) * len(rows) * each + copying
