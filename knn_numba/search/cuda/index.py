"""Searching rows on one GPU, and computing a table of distances there.

The rows are cut into slabs. As many slabs as the memory budget allows stay on the GPU, and the
others are uploaded again for each block of queries.
"""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from knn_numba.distances.metric import Metric
from knn_numba.rows.gpu import is_on_gpu
from knn_numba.runtime import record
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.threads import spans
from knn_numba.search import lists
from knn_numba.search.checks import check_distances
from knn_numba.search.costs import gpu_filters_pay
from knn_numba.search.cuda import codes, collect, direct, filters, memory, self_test, toolchain
from knn_numba.search.cuda.codes import Codes
from knn_numba.search.cuda.memory import Pace, Slab, rows_per_launch
from knn_numba.search.cuda.toolchain import download, upload, upload_fields, working_on
from knn_numba.search.index import scrambling_stride
from knn_numba.search.request import ALL_ANSWERED, Answer, Found, Neighbors, Request, empty_found


def _empty_beside(queries: Array, n_columns: int, dtype: Any, gpu: int) -> Array:
    """Allocate a result on the GPU if the queries are on one, and otherwise on the host."""
    shape = len(queries), n_columns
    on_gpu = is_on_gpu(queries)
    return toolchain.empty_result(gpu, shape, dtype) if on_gpu else np.empty(shape, dtype)


def _deliver(part: Array, out: Array, target: Any) -> None:
    out[target] = part if is_on_gpu(out) else download(part)


def _query_blocks(queries: Array, query_bytes: int, n_bytes: int) -> Iterator[tuple[slice, Array]]:
    """Upload the queries as float64, in blocks that each need at most ``n_bytes``.

    A query needs ``query_bytes`` for its results, as well as room for the copies of its values.
    """
    size = n_bytes // (query_bytes + 32 * queries.shape[1])
    for span in spans(len(queries), min(memory.MOST_QUERIES, max(1, size))):
        yield span, toolchain.as_float64(upload(queries[span]))


class CudaIndex:
    """Brute force on one GPU. The rows and the queries may be NumPy or CuPy arrays.

    A *level* numbers one of the metric's filters, coarsest first. The level after the last filter
    is the direct search.
    """

    def __init__(self, rows: Array, metric: Metric, gpu: int) -> None:
        self.rows, self.metric, self.gpu = rows, metric, gpu
        with working_on(gpu):
            self._filters = self._usable_filters()
            self._coders = [codes.coder_for(codec, metric, rows) for _, codec in self._filters[:1]]
            self._coders += [self._coders[0]._replace(codec=c) for _, c in self._filters[1:]]
            self._budget, self._metric = memory.memory_budget(), upload_fields(metric)
            self._take_in_rows()
        record.count(f"rows for cuda:{gpu}", len(rows))
        record.count("filters", len(self._filters))

    def _usable_filters(self) -> list[filters.GpuFilter]:
        n_rows, n_features = self.rows.shape
        sound = filters.filters_for(self.metric, n_features, toolchain.architecture())
        usable = sound and gpu_filters_pay(n_rows, 1)
        return sound if usable and self_test.passes(self.gpu, sound[0].form, self.metric) else []

    def _take_in_rows(self) -> None:
        """Cut the rows into slabs, and upload and encode those that can stay on the GPU."""
        (n_rows, n_features), slab_bytes = self.rows.shape, self._budget.slab
        width, row_bytes = self.metric.embedded_width(n_features), self.rows.itemsize * n_features
        code_bytes = [codes.code_bytes(codec, width) for _, codec in self._filters] or [0]
        room = memory.RESIDENT_SLABS * slab_bytes
        # A later filter's codes are made when a query first needs them. They are kept only if the
        # rows and all their codes fit on the GPU together.
        self._all_fits = n_rows * (row_bytes + sum(code_bytes)) <= room
        fitting = n_rows if self._all_fits else slab_bytes // (row_bytes + max(code_bytes))
        self._slab_rows = min(max(1, fitting), memory.most_slab_rows())
        self._spans = spans(n_rows, self._slab_rows)
        n_kept = room // (self._slab_rows * (row_bytes + code_bytes[0]))
        self._kept = [self._load(span) for span in self._spans[:n_kept]]
        self.streamed_bytes = row_bytes * (n_rows - sum(len(slab.rows) for slab in self._kept))
        record.count("slabs", len(self._spans))
        record.count("slabs kept", len(self._kept))
        record.count("bytes of rows kept", sum(slab.rows.nbytes for slab in self._kept))
        self._kept_codes: dict[tuple[int, int], Codes] = {}  # The keys are (level, slab number).
        for number, slab in enumerate(self._kept if self._filters else ()):
            self._codes(0, number, slab)

    def search(self, request: Request) -> Answer:
        """Answer every query. The k nearest are on the GPU if the queries are on one."""
        queries, k = request.queries, request.k
        parts = (_empty_beside(queries, k, t, self.gpu) for t in (np.float64, np.int64))
        out: Found = empty_found(request) if request.within else Neighbors(*parts)
        pace = memory.pace_for(max(1, len(queries)), k)
        counts: Counter[str] = Counter()
        level = 0 if gpu_filters_pay(len(self.rows), k) else len(self._filters)
        with working_on(self.gpu):
            request, work = collect.with_keys_on_gpu(request), self._budget.work_now()
            # Tiles get half of the work space, the queries a quarter, and encoding rows an eighth.
            n_entries = 2 * k + (pace.capacity if level < len(self._filters) else pace.first)
            for span, values in _query_blocks(queries, collect.ENTRY_BYTES * n_entries, work // 4):
                block = request.of_queries(span)._replace(queries=values)
                found = self._search_from(level, block, pace, work // 2, counts)
                if request.within:
                    out.put(span, found)
                else:
                    _deliver(found.distances, out.distances, span)
                    _deliver(found.rows, out.rows, span)
        return Answer(out, work=counts)

    def _search_from(
        self, level: int, block: Request, pace: Pace, n_bytes: int, counts: Counter[str]
    ) -> Found:
        """Search at one level. The queries whose lists overflow start again at the next."""
        best, queries = collect.empty_heaps(block), block.queries
        kept = block.within and lists.empty_lists(len(queries), block.within)
        take = kept and partial(collect.take_hits, best, kept)
        form = self._filters[level].form if level < len(self._filters) else None
        if form is None or not self_test.passes(self.gpu, form, self.metric):
            counts["queries in float64"] += len(queries)
            sizes, overflowed = (self._slab_rows, n_bytes), ALL_ANSWERED
            direct.search(self._metric, queries, self._slabs(), best, pace, *sizes, take)
        else:
            counts[f"queries in {'int8' if form == 'Int8' else 'float32'}"] += len(queries)
            coded = ((slab, self._codes(level, n, slab)) for n, slab in enumerate(self._slabs()))
            coder = self._coders[level]
            overflowed = filters.search(form, coder, queries, coded, best, pace, n_bytes, take)
        found: Found = lists.sorted_runs(kept) if kept else Neighbors(best.distances, best.rows)
        if len(overflowed):
            again = self._search_from(
                level + 1, block.of_queries(overflowed), pace, n_bytes, counts
            )
            found.put(overflowed if kept else upload(overflowed), again)
        return found

    def _load(self, span: slice) -> Slab:
        return Slab(upload(self.rows[span]), span.start, scrambling_stride(span.stop - span.start))

    def _slabs(self) -> Iterator[Slab]:
        yield from self._kept
        yield from map(self._load, self._spans[len(self._kept) :])

    def _codes(self, level: int, number: int, slab: Slab) -> Codes:
        if (level, number) in self._kept_codes:
            return self._kept_codes[level, number]
        coded = codes.encode_rows(self._coders[level], slab, self._budget.work_now() // 8)
        if number < len(self._kept) and (level == 0 or self._all_fits):
            self._kept_codes[level, number] = coded
            record.count("bytes of codes kept", sum(array.nbytes for array in coded))
        return coded


def all_distances(
    queries: Array, rows: Array, metric: Metric, gpu: int, out: Array | None = None
) -> Array:
    """Return the distance from every query to every row, in ``out`` or on the queries' device."""
    if out is None:  # The result is allocated first, so that the budget counts only what is left.
        out = _empty_beside(queries, len(rows), np.float64, gpu)
    with working_on(gpu):
        budget, on_gpu = memory.memory_budget(), upload_fields(metric)
        fitting = min(budget.slab // rows[0].nbytes, budget.work // 16, memory.most_slab_rows())
        block_size = min(len(queries), memory.MOST_QUERIES)
        widest = min(fitting, rows_per_launch(metric, block_size, rows.shape[1], "float64"))
        for columns in spans(len(rows), max(1, widest)):
            part = upload(rows[columns])
            for span, block in _query_blocks(queries, 8 * len(part), budget.work // 2):
                table = direct.table(on_gpu, block, part, budget.work // 2)
                check_distances(metric, table, table)
                _deliver(table, out, (span, columns))
    return out
