"""Entering searches and their steps in the record, and writing that to the logger ``knn_numba``.

``docs/diagnosing.md`` explains the lines. Nothing is recorded unless somebody will read it.
"""

import logging
from collections import Counter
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
    n_queries, terms = len(request.queries), [f"k = {request.k:,}"]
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
    lines = [f"{entry.step} of {entry.reason}: {_outcome([entry])}", *_lines(entry.within, "  ")]
    return "\n".join(lines)


def _lines(entries: list[Entry], indent: str) -> Iterator[str]:
    """Describe some entries. All the runs of one step, as on each of many groups, share a line."""
    alike: dict[tuple[str, bool], list[Entry]] = {}
    for entry in entries:
        alike.setdefault((entry.step, entry.has_run), []).append(entry)
    for (step, has_run), runs in alike.items():
        name = step if len(runs) == 1 else f"{step} ({len(runs):,} times)"
        if not has_run:
            yield f"{indent}{name}: not yet, since {runs[-1].reason}"
            continue
        n_answered, n_queries = (
            sum(run.n_answered for run in runs),
            sum(run.n_queries for run in runs),
        )
        is_asked = n_queries and step not in PREPARATIONS
        answered = f"answered {n_answered:,} of {n_queries:,} in " if is_asked else ""
        yield f"{indent}{name}: {answered}{_outcome(runs)}"
        yield f"{indent}  why: {runs[0].reason}"
        yield from _lines([each for run in runs for each in run.within], indent + "  ")


def _outcome(runs: list[Entry]) -> str:
    counts: Counter[str] = Counter()
    for name, amount in (each for run in runs for each in run.counts):
        counts[name] += amount
    time = _time(sum(run.seconds for run in runs))
    if estimate := sum(run.estimate for run in runs):
        time += f" (estimate {_time(estimate)})"
    work = (f"{name}: {amount:,}" for name, amount in counts.items() if amount)
    return "; ".join([time, *work])


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else noun.replace('y', 'ie') + 's'}"


def _time(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:,.1f} s"
    return f"{1000 * seconds:.3g} ms" if seconds >= 1e-3 else f"{1000 * max(seconds, 1e-6):.3f} ms"
