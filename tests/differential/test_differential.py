"""Seeded random searches through the public API, against ``tests/reference.py``.

``KNN_NUMBA_TRIALS=2000`` runs that many for each metric, in every dtype, and ``KNN_NUMBA_SEED``
picks others. A process has one instruction set, so ``test_instruction_sets`` reruns this file.
"""

import os

import numpy as np
import pytest

from knn_numba import NearestNeighbors
from knn_numba.distances.resolve import METRICS
from knn_numba.runtime.cpu import ISA
from knn_numba.runtime.record import recording
from knn_numba.runtime.steering import steer
from tests import reference
from tests.differential.draws import (
    draw_filter,
    draw_history,
    draw_parameters,
    draw_query_scale,
    draw_steering,
    draw_values,
    one_of,
    thin_out,
    true_table,
)
from tests.reference import assert_same

pytestmark = [
    pytest.mark.usefixtures("any_angles"),
    pytest.mark.filterwarnings("ignore:Some queries have"),
]

LONG = "KNN_NUMBA_TRIALS" in os.environ
N_TRIALS = int(os.environ.get("KNN_NUMBA_TRIALS", 60))
SEED = int(os.environ.get("KNN_NUMBA_SEED", 0))
# Every machine makes the same draws, and a rerun at a lower level makes others.
ASKED_LEVEL = os.environ.get("KNN_NUMBA_ISA", "")


def check_nearest(rng, model, queries, table, eligible, where):
    k = min(
        one_of(rng, 1, 2, 5, 16, 17, 32, 33, 60, 2200), model.n_samples_fit_ - (queries is None)
    )
    distances, rows = expected = reference.padded_nearest(table, k, eligible)
    overflows = np.isinf(distances[rows < table.shape[1]]).any()
    if overflows and not METRICS[model.metric].may_be_infinite:
        with pytest.raises(ValueError, match="overflows"):
            model.kneighbors(queries, k, where=where)
    else:
        assert_same(model.kneighbors(queries, k, where=where), expected)


def check_within(rng, model, queries, table, eligible, where):
    # A row lies exactly on each radius, or one step of float64 beyond it.
    places = rng.integers(min(one_of(rng, 3, 40, 2200), table.shape[1]), size=len(table))
    radii = np.sort(table, axis=1)[np.arange(len(table)), places]
    lower = np.nextafter(radii, -np.inf if model.metric == "inner_product" else 0)
    radii = np.where((rng.random(len(radii)) < 0.2) | np.isinf(radii), lower, radii)
    offsets, *expected = reference.within(table, radii[:, None], eligible)
    if np.isinf(expected[0]).any():
        with pytest.raises(ValueError, match="overflows"):
            model.radius_neighbors(queries, radii, where=where)
        return
    found = model.radius_neighbors(queries, radii, where=where)
    assert_same([np.cumsum([0, *map(len, found[1])])], [offsets])
    assert_same(map(np.concatenate, found), expected)
    # Votes and files take the hits in blocks, which are abandoned if they outgrow their room.
    only_counts, request = rng.random() < 0.5, model._request(queries, where)
    blocks = [*model._blocks_within(request, radii, only_counts=only_counts)]
    counts, *streamed = map(np.concatenate, zip(*blocks, strict=True))
    assert_same([counts], [np.diff(offsets)])
    if not only_counts:
        assert_same(streamed[:1], expected[:1])


def check_searches(rng, model, live, queries, table):
    """Compare with ``table``, which has a column for each row, whether it is ``live`` or not."""
    where, eligible = draw_filter(rng, table.shape[1], len(table), queries is None)
    eligible &= np.isin(np.arange(table.shape[1]), live)
    if queries is None:
        table, eligible = table[live], (eligible & ~np.eye(len(table), dtype=bool))[live]
    for check in (check_nearest, check_within):
        with steer(**draw_steering(rng), block_neighbors=one_of(rng, 2000, 2**20)):
            check(rng, model, queries, table, eligible, where)


def trial(rng, metric, dtypes):
    rows, queries = draw_values(rng, metric, one_of(rng, *dtypes))
    if is_thin := METRICS[metric].skips_zeros and rng.random() < 0.1:
        rows, queries = thin_out(rng, rows, queries)
    queries = draw_query_scale(rng, metric, queries)
    if leave_out := len(rows) > 1 and rows.size < 50_000 and len(rows) < 800 and rng.random() < 0.3:
        queries = rows
    parameters = draw_parameters(rng, metric, rows.shape[1])
    try:
        table = true_table(metric, parameters, queries, rows)
    except ValueError as error:
        assert "overflows" in str(error)  # noqa: PT017
        return False
    algorithm = one_of(rng, "auto", "brute", "brute", "kd_tree", "cover_tree")
    settings = {"leaf_size": one_of(rng, 1, 30), "n_jobs": one_of(rng, 1, 2, 5, 64)}
    model = NearestNeighbors(
        metric=metric, metric_params=parameters, algorithm=algorithm, **settings
    )
    surveyed = ["compressed"] if is_thin else one_of(rng, [], [], ["distinct_rows"])
    with steer(force=surveyed):  # The survey reads this at `fit`.
        try:
            live = draw_history(rng, model, rows)
        except ValueError as error:
            assert "cannot be exact" in str(error)  # noqa: PT017
            live = draw_history(rng, model.set_params(algorithm="brute"), rows)
    check_searches(rng, model, live, None if leave_out else queries, table)
    return True


@pytest.mark.parametrize("metric", [name for name in METRICS if name != "precomputed"])
def test_searches_give_the_reference_bits(metric):
    # Each dtype has kernels of its own, which take longer to compile than the trials take to run.
    dtypes = [np.float64] * 2 + [np.float32, np.uint8] * (LONG or metric == "euclidean")
    dtypes += [np.float16] * (LONG or metric in ("euclidean", "inner_product")) + [np.int8] * LONG
    n_compared = 0
    for number in range(N_TRIALS):
        seed = [SEED, number, *f"{metric} {ASKED_LEVEL}".encode()]
        try:
            n_compared += trial(np.random.default_rng(seed), metric, dtypes)
        except Exception as error:
            error.add_note(f"In trial {number} of seed {SEED}, under {ISA.name}.")
            raise
    assert n_compared > N_TRIALS / 2


@pytest.mark.parametrize("metric", [name for name, kind in METRICS.items() if kind.runs_in_numpy])
def test_the_numpy_scan_gives_the_reference_bits(metric):
    dtypes, n_compared = [np.float64, np.float64, np.float32, np.float16, np.uint8, np.int8], 0
    with steer(force=["numpy"]), recording() as seen:
        for number in range(n_trials := N_TRIALS // 3):
            n_compared += trial(
                np.random.default_rng([SEED, number, *metric.encode()]), metric, dtypes
            )
    assert n_compared > n_trials / 2
    assert seen.answered("numpy")
