"""How the search scales: to the processor's limit, over threads, and with the size of the job."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

from asv_benchmarks.jobs import Job, allocated, counted, living_index, searches
from asv_benchmarks.side_by_side.race import Probe, Reading, best_seconds
from asv_benchmarks.workloads import WORKLOADS, Workload, events, gaussian

_STEPS = 10_000_000
_RUNS = 6  # The first of them may compile.
_NARROW_ROWS = (50_000, 500_000)
_NARROW_FILTERS = (*living_index.FILTERS, "same_twice", "other_region", "earlier")


def int8_peak() -> float:
    """Billions of byte products a second on all cores, with every operand in a register."""
    import numba

    from knn_numba.runtime.cpu import ISA
    from knn_numba.runtime.instructions import add_byte_products
    from knn_numba.runtime.threads import parallel_map, usable_cores
    from knn_numba.runtime.vector import load, store, zeros

    lanes = ISA.register_bytes  # Four registers of int32.

    @numba.njit(nogil=True)
    def spin(words):
        x = load(words, (0, 0), zeros(np.int32, lanes))
        a, b, c = load(words, (1, 0), x), load(words, (2, 0), x), load(words, (3, 0), x)
        for _ in range(_STEPS):
            a = add_byte_products(a, x, words[0, 0])
            b = add_byte_products(b, x, words[0, 1])
            c = add_byte_products(c, x, words[0, 2])
        store(words, (1, 0), a)
        store(words, (2, 0), b)
        store(words, (3, 0), c)

    operands = [np.ones((4, lanes), np.int32) for _ in range(usable_cores())]
    (seconds,) = best_seconds([lambda: parallel_map(spin, operands, len(operands))], _RUNS)
    return len(operands) * _STEPS * 3 * lanes * 4 / seconds / 1e9


def share_of_peak() -> float:
    """The byte products a second of a whole ``kneighbors`` call on gauss-128, over the peak."""
    work = WORKLOADS["gauss-128"]()
    (seconds,) = best_seconds([searches.search(work)], _RUNS)
    return work.rows.size * len(work.queries) / seconds / 1e9 / int8_peak()


def gain_from_a_second_thread(workload: str) -> float:
    work = WORKLOADS[workload]()
    one, two = best_seconds([searches.fit_and_search(work, n_jobs=n) for n in (1, 2)], _RUNS)
    return one / two


def _cpu_time(call: Callable[[], object]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def work_on_many_threads(n_jobs: int, n_queries: int, k: int, of: str) -> float:
    """The processor time, or the rows refined, of a search on glosses over that on two threads."""
    rows, queries, _ = WORKLOADS["glosses"]()
    model = searches.fitted(Workload(rows, queries, k))
    model.kneighbors(queries, 10)  # This makes the projection filter, as any model in use has.
    runs = {2: [], n_jobs: []}
    for threads in [*runs] * (2 if n_queries * k > 10_000 else 20):
        search = partial(model.set_params(n_jobs=threads).kneighbors, queries[:n_queries])
        runs[threads].append(
            _cpu_time(search) if of == "time" else counted(search, "rows measured")
        )
    return min(runs[n_jobs]) / min(runs[2])


def serial_share() -> float:
    """The share of the work of fit plus search on glosses that is done while a core is idle."""
    work, shares = WORKLOADS["glosses"](), []
    for _ in range(5):
        start, work_start = time.perf_counter(), time.process_time()
        searches.fit_and_search(work, n_jobs=2)()
        shares.append(2 * (time.perf_counter() - start) / (time.process_time() - work_start) - 1)
    return min(shares)


def growth(step: Callable[[Workload], Job], large: tuple[int, ...], part: str, of: str) -> float:
    """How the time or memory ``of`` a step grows from a tenth of the rows or queries to all."""
    work = gaussian(*large)
    whole = getattr(work, part)
    tenth = work._replace(**{part: whole[: len(whole) // 10]})
    jobs = [step(tenth), step(work)]
    jobs[1]()
    small, big = (
        best_seconds(jobs, _RUNS) if of == "time" else (allocated(job).peak for job in jobs)
    )
    return big / small


def filtered_growth(name: str) -> Reading:
    """How the time of fit plus a filtered search grows with ten times the rows and the queries."""
    jobs = [living_index.fit_and_filter(events(size, size // 10), name) for size in _NARROW_ROWS]
    small, big = best_seconds(jobs, 4)
    return Reading(big / small, {"seconds": big, "with a tenth": small})


_GROWTH = {  # The step, the larger workload's shape, what grows, and the limit.
    "brute-rows": (searches.fit_and_search, (1_000_000, 128, 2_000), "rows", 11),
    "brute-queries": (searches.fit_and_search, (100_000, 128, 20_000), "queries", 11),
    "tree-rows": (searches.fit_and_search, (2_000_000, 3, 200_000), "rows", 11),
    "tree-queries": (searches.fit_and_search, (200_000, 3, 2_000_000), "queries", 11),
    "tree-build": (searches.fit, (2_000_000, 3, 0), "rows", 13),
}

PROBES = [
    Probe("cores", "serial-share", serial_share, "", 0.03),
    *(
        Probe(
            "cores",
            f"{n_jobs}-threads-{n}-queries-k{k}-{of}",
            partial(work_on_many_threads, n_jobs, n, k, of),
            "x",
            1.3,
        )
        for n, k in ((100, 10), (10_000, 10), (100, 1_000), (10_000, 1_000))
        for n_jobs in (16, 64)
        for of in ("time", "rows")
    ),
    Probe("scaling", "share-of-int8-peak", share_of_peak, "", low=0.75),
    *(
        Probe(
            "scaling", f"two-threads-{name}", partial(gain_from_a_second_thread, name), "x", low=1.8
        )
        for name in ("gauss-128", "gauss-3")
    ),
    *(
        Probe("scaling", f"tenfold-{name}-{of}", partial(growth, *setting, of), "x", limit)
        for name, (*setting, limit) in _GROWTH.items()
        for of in ("time", "memory")
    ),
    *(
        Probe("filter_growth", f"tenfold-filter-{name}", partial(filtered_growth, name), "x", 15)
        for name in _NARROW_FILTERS
    ),
]
