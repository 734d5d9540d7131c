"""Plans, the ledger, and a model's return to speed after unusual queries."""

import json
import sys
import threading
import traceback
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
from numba.core.registry import CPUDispatcher

import knn_numba
from asv_benchmarks.workloads import flat, gaussian, zipf
from knn_numba import KNeighborsClassifier, NearestNeighbors
from knn_numba.filters import Before, Different, Same
from knn_numba.runtime import steering
from knn_numba.runtime.cpu import ISA
from knn_numba.runtime.record import recording
from knn_numba.search.brute.codes import codecs_for
from knn_numba.search.plan.ledger import Ledger
from knn_numba.search.plan.planner import plan
from knn_numba.search.plan.steps import Price, Step
from knn_numba.search.request import Request
from tests import reference
from tests.reference import assert_same, index_of, packed_with, recorded

needs_int8 = pytest.mark.skipif(not ISA.multiplies_bytes, reason="needs int8 codes")


def steps_of(rows, n_queries, k=5):
    return [step.name for step in plan(rows, Request(np.zeros((n_queries, rows.rows.shape[1])), k))]


@needs_int8
def test_a_plan_is_plain_data_and_planning_changes_nothing():
    rows, queries, _ = gaussian(10_000, 64, 200)
    row_set = index_of(rows).largest
    with recording() as seen:
        steps = plan(row_set, Request(queries, 5))
    assert not seen.counts
    assert row_set.ledger.loss("projection") == 0
    names = ["projection", "scan", "ties", "clusters", "float32_scan", "direct"]
    assert [step.name for step in steps] == names
    assert all(step.reason for step in steps)
    assert 0 < steps[1].seconds < steps[-2].seconds < steps[-1].seconds
    json.dumps(steps, default=sorted)


def test_like_requests_are_planned_once():
    rows, queries, _ = gaussian(1000, 8, 3)
    row_set = index_of(rows).largest
    first = plan(row_set, Request(queries[:1], 5))
    assert plan(row_set, Request(queries[1:2], 5)) is first
    assert [step.name for step in first] == ["few_queries"]
    assert steps_of(row_set, 1, k=33)[0] == "scan"
    assert steps_of(row_set, 1, k=200) == ["direct"]


def test_steering_forces_and_forbids_steps_but_leaves_an_answer():
    row_set = index_of(gaussian(1000, 8, 0).rows).largest
    with steering.steer(force=["direct"]):
        assert steps_of(row_set, 1) == ["direct"]
    with steering.steer(forbid=["few_queries", "ties", "float32_scan"]):
        assert steps_of(row_set, 1) == ["scan", "direct"]
        with steering.steer(forbid=["scan", "direct"]):
            assert steps_of(row_set, 1) == ["direct"]
    assert steps_of(row_set, 1) == ["few_queries"]


@pytest.mark.parametrize("everywhere", [False, True])
def test_steering_reaches_other_threads_only_if_asked(everywhere):
    seen = []
    with steering.steer(rows=1, everywhere=everywhere):
        thread = threading.Thread(target=lambda: seen.append(steering.size("rows", 2)))
        thread.start()
        thread.join()
    assert [*seen, steering.size("rows", 2)] == [1 if everywhere else 2, 2]


def test_a_step_waits_until_going_without_has_cost_its_price():
    ledger, step = Ledger(), Step("step", "", prices=(Price("step", 10.0, 1.0),))
    assert [ledger.affords(step, 4) for _ in range(4)] == [False, False, True, True]
    ledger.reopen("step", for_longer=True)
    assert [ledger.affords(step, 25) for _ in range(2)] == [False, True]
    for _ in range(50):
        ledger.reopen("step", for_longer=True)
    assert ledger.affords(step, 160)


def test_old_gains_do_not_hide_new_losses():
    ledger = Ledger()
    assert not ledger.charge("account", -1e9, 5.0)
    assert ledger.charge("account", 5.0, 5.0)


def test_optimistic_limits_that_miss_are_made_good_rested_and_tried_again():
    rows, queries = np.split(np.random.default_rng(0).standard_normal((8400, 16)), [6400])
    index = index_of(rows)
    first_panel = packed_with(codecs_for(index.metric.space, 16)[0], index).rows[0]
    rows[first_panel] *= 0.01  # All but two of the odd queries' neighbours lie in it.
    index, odd, k = index_of(rows), queries[:64] * 0.01, len(first_panel) + 2
    expected, n_measured = reference.nearest(reference.euclidean(odd, rows), k), []
    for _ in range(2):
        found, seen = recorded(index, Request(odd, k))
        assert_same(found, expected)
        assert seen.total("queries with cautious limits") == len(odd)
        n_measured.append(seen.total("rows measured"))
    assert n_measured[1] < n_measured[0]  # The second time, the queries were not searched twice.
    _, seen = recorded(index, Request(queries + 3, 10))
    assert seen.entries("optimism")
    assert seen.total("queries with cautious limits") < len(queries) / 8


ODD_QUERIES = {
    "noise, which no projection helps": lambda rows: 30 * gaussian(1, 256, 6000).queries,
    "zeros": lambda rows: np.zeros((6000, 256)),
    "far away": lambda rows: rows[:6000] * 1e4,
}


def axes_in_use(model, queries, **options):
    with recording() as seen:
        model.kneighbors(queries, **options)
    return seen.total("axes in use") if seen.entries("projection") else None


@needs_int8
@pytest.mark.parametrize("odd", ODD_QUERIES)
def test_a_projection_that_odd_queries_refused_is_made_for_the_next_batch(odd):
    rows, queries, _ = flat(60_000, 256, 6000)
    fresh, used = NearestNeighbors().fit(rows), NearestNeighbors().fit(rows)
    assert axes_in_use(used, ODD_QUERIES[odd](rows)) is not None
    depth = axes_in_use(fresh, queries)
    assert axes_in_use(used, queries) == depth > 0


def graded():
    """Return rows and queries whose columns matter less and less, so that k decides the depth."""
    values = np.random.default_rng(0).standard_normal((66_000, 256), np.float32)
    return np.split(values / np.arange(4, 260, dtype=np.float32), [60_000])


@needs_int8
def test_a_projection_made_for_odd_queries_is_replaced_and_then_seldom_reviewed():
    rows, queries = graded()
    fresh, used = NearestNeighbors().fit(rows), NearestNeighbors().fit(rows)
    depth = axes_in_use(fresh, queries)
    assert 0 < axes_in_use(used, np.pad(3 * rows[:9000, :2], [(0, 0), (0, 254)])) != depth
    reviews = [axes_in_use(used, queries) for _ in range(12)]
    assert depth in reviews[:2]
    assert 3 <= reviews.count(None) < 11


@needs_int8
def test_single_queries_pay_for_a_projection_that_suits_more_than_the_last_of_them():
    rows, queries = graded()
    fresh, used = NearestNeighbors().fit(rows), NearestNeighbors().fit(rows)
    depth, odd = axes_in_use(fresh, queries), np.pad(rows[:1, :2], [(0, 0), (0, 254)])
    depths = (axes_in_use(used, odd) for _ in range(len(queries) // 8))
    assert abs(next(filter(None, depths)) - depth) <= 16


@needs_int8
def test_radii_and_nearest_neighbours_in_turn_each_keep_their_projection():
    rows, queries = graded()
    model = NearestNeighbors().fit(rows)
    with recording() as seen:
        for _ in range(8):
            model.radius_neighbors(rows[:3000], 1e-6)
            model.kneighbors(queries[:3000])
    assert seen.total("rows projected") == 2 * len(rows)


def test_the_indexes_of_earlier_subsets_make_way_for_those_in_use(steer):
    steer(force=["subsets"], forbid=["subset_scan"])
    rows, queries, _ = gaussian(6000, 8, 50)
    model = NearestNeighbors(algorithm="brute").fit(rows)
    keys = np.minimum(np.arange(len(rows)) // 600, 3)

    def n_indexed(where):
        with recording() as seen:
            model.kneighbors(queries, where=where)
        return seen.total("subsets indexed")

    # There is room for twice the rows. These subsets take 0.7, 0.5, 0.25, 0.125 and 0.1 of them.
    earlier = [Same(keys, 3), *(Before(keys, key) for key in (1, 2, 3)), Same(keys, 2)]
    earlier += [Same(keys, 1), Same(keys, 0)]
    assert sum(map(n_indexed, earlier)) >= 6
    assert [n_indexed(Different(keys, 3)) for _ in range(3)] == [1, 0, 0]


def calls_of_kernels(call):
    """List each kernel that a call enters, with the package's files on the stack."""
    package, calls, modules = Path(knn_numba.__file__).parent, [], [*sys.modules.values()]

    def watched(kernel):
        def enter(*arguments):
            files = (
                Path(frame.f_code.co_filename) for frame, _ in traceback.walk_stack(sys._getframe())
            )
            calls.append(
                (kernel.__name__, [each for each in files if each.is_relative_to(package)][::-1])
            )
            return kernel(*arguments)

        return enter

    with pytest.MonkeyPatch.context() as patch:
        for module in (each for each in modules if each.__name__.startswith("knn_numba.search")):
            for name, value in [*vars(module).items()]:
                if isinstance(value, CPUDispatcher) and value.__name__ in SEARCH_KERNELS:
                    patch.setattr(module, name, watched(value))
        call()
    return calls


SEARCH_KERNELS = {"scan", "refine", "_search", "_scan", "walk", "_walk", "rank", "_measure"}
PREDICTIONS = {
    "one query": (gaussian(1000, 8, 1), {}),
    "one query on many rows": (gaussian(100_000, 64, 1), {}),
    "a batch": (gaussian(5000, 64, 2000), {}),
    "a direct scan": (gaussian(5000, 20, 500), {"metric": "chebyshev", "algorithm": "brute"}),
    "a direct scan in parts": (
        gaussian(50_000, 20, 1),
        {"metric": "chebyshev", "algorithm": "brute"},
    ),
    "a KD-tree": (gaussian(5000, 3, 5000), {}),
    "a cover tree": (gaussian(500, 3, 2000), {"algorithm": "cover_tree"}),
    "bits": (gaussian(500, 64, 2000), {"metric": "jaccard"}),
    "sparse rows": (zipf(2000, 300), {"metric": "cosine"}),
}


@pytest.mark.parametrize("change", ["none", "appended", "filtered"])
@pytest.mark.parametrize("name", PREDICTIONS)
def test_predict_is_few_frames_from_its_kernel_and_returns_to_no_module(name, change):
    (rows, queries, _), options = PREDICTIONS[name]
    labels, where = np.arange(rows.shape[0]) % 3, None
    model = KNeighborsClassifier(
        n_jobs=2, ties="first" if name in ("bits", "sparse rows") else "share", **options
    ).fit(rows, labels)
    if change == "appended":
        model.partial_fit(rows[:9] * 2, labels[:9])
    elif change == "filtered":
        where = Same(labels, 1)
    calls = calls_of_kernels(lambda: model.predict(queries, where=where))
    assert calls
    for kernel, files in calls:
        modules = [file for file, _ in groupby(files)]
        assert len(files) + 1 <= 15, (kernel, files)
        assert len(modules) == len(set(modules)), (kernel, files)
