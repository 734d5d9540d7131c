"""The one loop that runs plans.

Most steps call an index. Some hand the queries on to other rows, such as each segment or each
cluster in turn. Such a step is a generator, which yields a `Subsearch` and is sent its neighbours.
The loop keeps those generators on a stack of its own, so a kernel is always a few frames away.
"""

from collections.abc import Callable, Generator, Sequence
from typing import Any

from knn_numba.rows.gpu import to_host
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.threads import parallel_map
from knn_numba.search.plan import planner, report
from knn_numba.search.plan.planner import Searchable
from knn_numba.search.plan.runners import RUNNERS
from knn_numba.search.plan.runners.subsearch import Subsearch, Together
from knn_numba.search.plan.runners.subsets import has_narrow
from knn_numba.search.plan.segments import Segments
from knn_numba.search.plan.steps import Plan
from knn_numba.search.request import ALL_ANSWERED, Answer, Neighbors, Request, padded, renumbered

_Search = Generator[Any, Any, Any]


def search(
    rows: Searchable, request: Request, plan: Plan = (), numbers: Array | int = 0
) -> Neighbors:
    """Answer a request, as `Subsearch` describes. The caller checks for distances that failed.

    The result is on a GPU only if the queries are, and only if the request has no filter. For a
    request with `Within` it is `Runs`, which only `radius` asks for.
    """
    if isinstance(rows, Segments):
        stack = [_begin(rows, request, numbers)]
    else:
        stack = [_follow(rows, request, plan, numbers)]
    reply: Any = None
    try:
        while stack:
            resume = stack[-1].throw if isinstance(reply, Exception) else stack[-1].send
            try:
                asked, reply = resume(reply), None
            except StopIteration as end:
                reply = end.value
                stack.pop()
            except Exception as error:  # The step that asked for this search may have a remedy.
                reply = error
                stack.pop()
                if not stack:
                    raise
            else:
                stack.append(_together(*asked) if isinstance(asked, Together) else _follow(*asked))
    finally:
        while stack:  # After Ctrl-C, each step leaves its `with` blocks, innermost first.
            stack.pop().close()
    return reply  # type: ignore[no-any-return]


def is_self_join(segments: Segments, request: Request) -> bool:
    """Say whether a request's plan is a self-join, which must not be cut into blocks of queries."""
    if not segments.is_whole or request.queries is not (rows := segments.largest).rows:
        return False
    if rows.options.gpus or (request.is_filtered and has_narrow(rows, request)):
        return False
    if rows.survey.method in ("clusters", "compressed"):  # These steps come before the join.
        return False
    if rows.survey.method == "distinct_rows":
        rows = rows.distinct(request.n_threads)[1]
    return any(step.name == "self_join" for step in planner.plan(rows, request))


def _begin(segments: Segments, request: Request, numbers: Array | int) -> _Search:
    """Begin the search of a model's rows."""
    rows = segments.largest if segments.is_whole else segments
    if request.is_filtered:
        request = request._replace(queries=to_host(request.queries))
    if request.is_filtered not in segments.ledger.has_run_kernels or report.is_wanted():
        return _watched(segments, Subsearch(rows, request, (), numbers))
    return _follow(rows, request, (), numbers)


def _watched(segments: Segments, asked: Subsearch) -> _Search:
    """Ask for a search that is to be reported, or that NumPy may have to stand in for."""
    rows, request = asked.rows, asked.request
    has_run = segments.ledger.has_run_kernels
    may_use_numpy = request.is_filtered not in has_run and not segments.largest.options.gpus
    with report.searching(segments.n_rows, request):
        plan = planner.with_numpy(rows, request) if may_use_numpy else ()
        found = yield asked._replace(plan=plan)
    if rows.ledger.last_step != "numpy":
        has_run.add(request.is_filtered)
    return found


def _together(searches: Sequence[Callable[[], Subsearch]], n_threads: int) -> _Search:
    """Run searches side by side, each in a loop of its own. To the outer loop they are one."""
    yield from ()  # As a generator, this passes an error to the step that asked.
    return parallel_map(lambda make: search(*make()), searches, n_threads)


def _follow(rows: Searchable, asked: Request, plan: Plan, numbers: Array | int) -> _Search:
    """Take the steps of a plan in turn, each on the queries that those before it have left."""
    is_short = asked.k > rows.n_rows and not asked.within
    request = asked._replace(k=rows.n_rows) if is_short else asked
    found, ids = None, ALL_ANSWERED
    for step in plan or planner.plan(rows, request):
        n_queries = len(request.queries)
        if step.prices and not rows.ledger.affords(step, n_queries):
            report.waiting(step, n_queries, rows.ledger)
            continue
        rows.ledger.last_step = step.name
        with report.running(step, n_queries) as entry:
            answer = RUNNERS[step.name](rows, request, step)
            if not isinstance(answer, Answer):
                answer = yield from answer
        if entry:
            entry.counts += answer.work.items()
            entry.n_answered = n_queries - len(answer.left) if answer.found else 0
        if answer.found is None:
            continue
        if found is None:
            found, ids = answer.found, answer.left
        else:
            found.put(ids, answer.found)
            ids = ids[answer.left]
        if not len(ids):
            return renumbered(padded(found, asked) if is_short else found, numbers)
        request = request.of_queries(answer.left)
    raise AssertionError("The last step of a plan has left some queries.")
