"""The scans of brute force, and the trials that tune them to the queries."""

import operator
from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np

from knn_numba.rows.sampling import sample_rows
from knn_numba.runtime import record
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.threads import map_on
from knn_numba.search import costs, direct, topk
from knn_numba.search.brute import axes, few
from knn_numba.search.brute.blocks import search_in_blocks
from knn_numba.search.brute.candidates import EXACT, GIVEN_UP, MISSED
from knn_numba.search.brute.join import join
from knn_numba.search.brute.projection import Projection, project_rows, unpacked
from knn_numba.search.brute.state import Scan
from knn_numba.search.merge import merge_found
from knn_numba.search.plan.planner import (
    direct_seconds,
    projection_for,
    projection_name,
    scan_seconds,
)
from knn_numba.search.plan.row_set import RowSet
from knn_numba.search.plan.steps import Step
from knn_numba.search.request import Answer, Found, Request, empty_found


def few_queries(rows: RowSet, request: Request, step: Step) -> Answer:
    return few.search(rows.metric, rows.rows, rows.codes(0, request.n_threads), request)


def direct_scan(rows: RowSet, request: Request, step: Step) -> Answer:
    """Measure every row. If the queries are too few for the threads, the rows are cut too."""
    seconds = direct_seconds(rows)
    blocks = direct.blocks(request, seconds)
    n_parts = costs.useful_threads(seconds * len(blocks[0]), request.n_threads // len(blocks))
    parts = np.array_split(rows.ids, n_parts) if n_parts > 1 else [rows.ids]
    found = [empty_found(request) for _ in parts]
    tasks = [
        partial(
            topk.collect, partial(direct.fill, rows.metric, rows.rows, ids), request, out, block
        )
        for block, (ids, out) in product(blocks, zip(parts, found, strict=True))
    ]
    list(map_on(min(request.n_threads, len(tasks)))(operator.call, tasks))
    work = {"rows measured": rows.n_rows * len(request.queries)}
    return Answer(merge_found(found, request), work=work)


def _scan_of(
    rows: RowSet,
    n_threads: int,
    level: int = 0,
    projection: Projection | None = None,
    optimistic: bool = True,
) -> Scan:
    """Describe a scan of the rows. One without a projection is *plain*."""
    packed = projection.whole.packed if projection else rows.codes(level, n_threads)
    return Scan(rows.metric, rows.rows, rows.n_rows, packed, projection, optimistic)


def self_join(rows: RowSet, request: Request, step: Step) -> Answer:
    """Join the rows with themselves, unless an earlier step has answered some of them."""
    return scan(rows, request, step, join) if request.queries is rows.rows else Answer()


def scan(
    rows: RowSet,
    request: Request,
    step: Step,
    run: Callable[[Scan, Request], tuple[Found, Array, int]] = search_in_blocks,
) -> Answer:
    """Scan the rows' codes, and leave the queries that pass too many rows."""
    n_queries, ledger = len(request.queries), rows.ledger
    level = int(step.name == "float32_scan")
    projection = projection_for(rows, request) if "projection" in step.may_use else None
    # A radius sets the limit once, so there is nothing to be optimistic about.
    is_optimistic = "optimism" in step.may_use and not (ledger.has("cautious") or request.within)
    own = _scan_of(rows, request.n_threads, level, projection, is_optimistic)
    found, outcomes, n_measured = run(own, request)
    missed = (outcomes == MISSED).nonzero()[0]
    if own.optimistic and len(missed):
        cautious = own._replace(optimistic=False)
        again, outcomes[missed], n_more = search_in_blocks(cautious, request.of_queries(missed))
        found.put(missed, again)
        n_measured += n_more
    if own.optimistic and _misses_too_often(rows, n_queries, len(missed)):
        ledger.put("cautious", True)
    work = {
        f"rows scanned in {own.packed.codec.precision}": rows.n_rows * n_queries,
        "rows measured": n_measured,
        "queries projected": n_queries * bool(own.projection),
        "queries with cautious limits": len(missed) if own.optimistic else n_queries,
    }
    return Answer(found, (outcomes != EXACT).nonzero()[0], work)


def _misses_too_often(rows: RowSet, n_queries: int, n_missed: int) -> bool:
    """Charge the misses of an optimistic scan, less what optimism saved on all its queries."""
    if not (n_missed or rows.ledger.loss("cautious")):
        return False  # The account would stay empty, so a single query is spared the estimate.
    n_scans, seconds = n_missed - costs.OPTIMISM_SHARE * n_queries, scan_seconds(rows)
    return rows.ledger.charge("cautious", n_scans * seconds, costs.MISSES_BORNE * seconds)


def _trial_of(request: Request, count: int) -> Request:
    """Return the request for a sample of the queries. Too few of them are repeated."""
    return request.of_queries(np.resize(sample_rows(np.arange(len(request.queries)), count), count))


def try_optimism(rows: RowSet, request: Request, step: Step) -> Answer:
    """Scan optimistically for a sample of the queries, and go on so if few of them miss."""
    trial = _trial_of(request, min(len(request.queries), costs.TRIAL_QUERIES))
    own = _scan_of(rows, request.n_threads, projection=projection_for(rows, request))
    outcomes = search_in_blocks(own, trial)[1]
    n_missed = int(np.sum(outcomes == MISSED))
    if not (misses := _misses_too_often(rows, len(outcomes), n_missed)):
        rows.ledger.drop("cautious")
    rows.ledger.reopen("optimism", for_longer=misses)
    return Answer(work={"queries tried": len(outcomes), "queries missed": n_missed})


def choose_projection(rows: RowSet, request: Request, step: Step) -> Answer:
    """Project the rows on the number of axes that suits these queries, if that is a change."""
    ledger, n_threads, present = rows.ledger, request.n_threads, projection_for(rows, request)
    own = _scan_of(rows, n_threads, projection=present)
    find = partial(axes.find_axes, rows.metric, own.packed.grid, rows.rows)
    if not (found := ledger.get("axes", lambda: find(rows.ids, n_threads))):
        return Answer()
    shares, name = _scan_shares(own, found, request), projection_name(request)
    depth = present.depth if present else 0
    best = min(shares, key=shares.__getitem__)
    best = best if shares[best] * costs.LEAST_SPEED_UP < 1 else 0
    waste = min(shares[depth], costs.RESTING_SHARE) - shares[best]
    is_stale, is_review = waste > costs.MOST_WASTE * shares[best], ledger.has(name)
    ledger.reopen(name, for_longer=is_review and not is_stale)
    if not is_stale:
        ledger.reopen((name, "waste"))
    elif not (is_review and depth) or _repays_replacing(rows, request, waste, best + depth):
        present, depth = _projected(own, found, best, n_threads), best
    ledger.put(name, present)
    if present and not own.projection:
        # The projection holds the whole codes now. A step that needs their panels packs them again.
        ledger.drop(("codes", 0))
    return Answer(work={"queries tried": costs.TRIAL_QUERIES, "axes in use": depth})


def _repays_replacing(rows: RowSet, request: Request, waste: float, n_axes: int) -> bool:
    """Charge the share of a scan that each query wastes on a projection that does not suit it.

    The queries may change back, so the price covers ``n_axes``: the new projection and the old one.
    """
    # At least this many queries have come since the last trial, or this one would not be paid for.
    n_queries = max(len(request.queries), costs.TRIAL_SCANS / costs.STALE_SHARE)
    account, scan = (projection_name(request), "waste"), scan_seconds(rows)
    loss = (waste * n_queries + costs.TRIAL_SCANS) * scan
    if is_paid := rows.ledger.charge(account, loss, costs.SCANS_PER_AXIS * n_axes * scan):
        rows.ledger.reopen(account, for_longer=True)
    return is_paid


def _projected(own: Scan, found: axes.Axes, depth: int, n_threads: int) -> Projection | None:
    if not depth:
        return None
    record.count("rows projected", own.n_rows)
    chosen = axes.leading_axes(found, depth, own.metric.embedded_width(own.rows.shape[1]))
    whole = own.projection.whole if own.projection else unpacked(own.packed, n_threads)
    return project_rows(whole, chosen, n_threads)


def _scan_shares(own: Scan, found: axes.Axes, request: Request) -> dict[int, float]:
    """Find the limits of a sample of the queries, and return `axes.scan_shares` for them."""
    # On average over a scan, a query's limit is that of a somewhat larger k. In a self-join a pair
    # has two chances to pass, as it would at a larger k still.
    k = (request.k + 20) * (3 if request.queries is own.rows else 1)
    trial, grid = _trial_of(request, costs.TRIAL_QUERIES), own.packed.grid
    if (n_queries := len(request.queries)) < costs.TRIAL_QUERIES:
        # A few queries say little about those to come, so some of the rows stand in for the rest.
        others = own.rows[found.trial_ids[n_queries : costs.TRIAL_QUERIES]]
        trial = trial._replace(queries=np.vstack([request.values(), others]))
    if trial.within and trial.radii is not None:
        farthest, outcomes = trial.radii.tolist(), np.full(len(trial.radii), EXACT)
    else:
        neighbors, outcomes, _ = search_in_blocks(own, trial.with_k(min(k, own.n_rows)))
        farthest = neighbors.distances[:, -1].tolist()
    with np.errstate(over="ignore"):
        limits = np.array([*map(partial(grid.limit_for, own.metric), trial.values(), farthest)])
    limits[outcomes == GIVEN_UP] = np.inf
    weight = costs.passing_weight(n_queries, own.n_rows * own.code_bytes)
    return axes.scan_shares(own.metric, grid, own.rows, found, trial, limits, weight)
