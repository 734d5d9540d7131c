"""Entering searches and their steps in the record, and writing that to the logger ``knn_numba``.

``docs/diagnosing.md`` explains the lines. Nothing is recorded unless somebody will read it.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from knn_numba.distances.metric import Metric
from knn_numba.runtime import record
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.record import Entry
from knn_numba.search.plan.ledger import Ledger
from knn_numba.search.plan.steps import PREPARATIONS, Step
from knn_numba.search.request import Request

LOG = logging.getLogger("knn_numba")
_UNRECORDED = nullcontext()


def is_logging() -> bool:
    return LOG.isEnabledFor(logging.DEBUG)


def is_wanted() -> bool:
    return record.innermost() is not None or LOG.isEnabledFor(logging.DEBUG)


def indexing(rows: Array, metric: Metric) -> AbstractContextManager[object]:
    """Record the survey of some rows, and the building of their index."""
    if not is_wanted():
        return _UNRECORDED
    size = f"{_counted(len(rows), 'row')} and {_counted(rows.shape[1], 'column')}"
    return _logged(Entry("index", f"{size}, {metric.name}"))


def searching(n_rows: int, request: Request) -> AbstractContextManager[object]:
    """Record one whole search."""
    if not is_wanted():
        return _UNRECORDED
    n_queries, terms = (
        len(request.queries),
        ["all rows" if request.within else f"k = {request.k:,}"],
    )
    terms += ["within a radius"] * (request.radii is not None) + ["filtered"] * request.is_filtered
    asked = f"{_counted(n_queries, 'query')} among {_counted(n_rows, 'row')}, {', '.join(terms)}"
    return _logged(
        Entry("search", f"{asked}, on {_counted(request.n_threads, 'thread')}", n_queries)
    )


def running(step: Step, n_queries: int) -> AbstractContextManager[Entry | None]:
    """Record one run of a step, if the search is being recorded."""
    if not record.innermost():
        return _UNRECORDED
    return record.recording(Entry(step.name, step.reason, n_queries, n_queries * step.seconds))


def waiting(step: Step, n_queries: int, ledger: Ledger) -> None:
    """Record that a step was passed over, since going without it has not yet cost its price."""
    if outer := record.innermost():
        lost, price = ledger.progress(step)
        reason = f"going without it has cost {_time(lost)}, and it costs {_time(price)}"
        outer.within.append(Entry(step.name, reason, n_queries, has_run=False))


@contextmanager
def _logged(entry: Entry) -> Iterator[Entry]:
    """Record an entry. Unless it is part of a search, log it with all that it holds."""
    is_outermost = not (outer := record.innermost()) or not outer.n_queries
    with record.recording(entry):
        yield entry
    if is_outermost and is_logging():
        LOG.debug(described(entry))


def described(entry: Entry) -> str:
    """Describe a search or an index in one message, so that no other thread's lines get in."""
    head = f"{entry.step} of {entry.reason}: {_time(entry.seconds)}"
    return "\n".join([head, *_details([entry], "  ")])


def _details(runs: list[Entry], indent: str) -> Iterator[str]:
    """Describe the work that some runs counted, and the steps that ran within them.

    All the runs of one step, as on each of many groups, are described together.
    """
    counts, alike = Counter[str](), defaultdict[tuple[str, bool], list[Entry]](list)
    for run in runs:
        for name, amount in run.counts:
            counts[name] += amount
        for entry in run.within:
            alike[entry.step, entry.has_run].append(entry)
    if work := [f"{name} {amount:,}" for name, amount in counts.items() if amount]:
        yield f"{indent}work: {'; '.join(work)}"
    for (step, has_run), own in alike.items():
        name = step if len(own) == 1 else f"{step} ({len(own):,} times)"
        if step == "cached_kernels" and not own[0].n_answered:
            yield f"{indent}{name}: a kernel is missing from the cache"
        elif has_run:
            yield f"{indent}{name}: {_outcome(own)}"
            yield f"{indent}  why: {own[0].reason}"
            yield from _details(own, indent + "  ")
        else:
            yield f"{indent}{name}: not yet, since {own[-1].reason}"


def _outcome(runs: list[Entry]) -> str:
    text = _time(sum(run.seconds for run in runs))
    if (n_queries := sum(run.n_queries for run in runs)) and runs[0].step not in PREPARATIONS:
        text = f"answered {sum(run.n_answered for run in runs):,} of {n_queries:,} in {text}"
    estimate = sum(run.estimate for run in runs)
    return f"{text} (estimate {_time(estimate)})" if estimate else text


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else noun.replace('y', 'ie') + 's'}"


def _time(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:,.1f} s"
    return f"{1000 * seconds:.3g} ms" if seconds >= 1e-3 else f"{1000 * max(seconds, 1e-6):.3f} ms"
