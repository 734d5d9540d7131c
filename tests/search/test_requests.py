"""What every index makes of a request's eligible rows, and what metrics say of themselves."""

import numpy as np
import pytest

from knn_numba.distances.resolve import METRICS, choose_metric
from knn_numba.runtime.arrays import read_only
from knn_numba.search.merge import merge
from knn_numba.search.pairwise import all_distances
from knn_numba.search.plan.execute import search
from knn_numba.search.request import NO_ROW, Eligible, Request
from tests import reference
from tests.reference import ALGORITHMS, assert_same, index_of

ROWS, QUERIES = np.split(np.random.default_rng(0).integers(-9, 9, (3030, 5)) / 7, [3000])
TABLE = reference.euclidean(QUERIES, ROWS)


@pytest.mark.parametrize("algorithm", [*ALGORITHMS, "precomputed"])
@pytest.mark.parametrize("k", [3, 40])
def test_only_eligible_rows_are_found(algorithm, k):
    """Query i wants i keys in the first condition, and shuns one in the second."""
    keys = np.random.default_rng(1).integers([300, 3], size=(len(ROWS), 2)).astype(np.uint64)
    ranges = np.array([[[7, i], [i % 3 + 1, 2**64 - 1]] for i in range(len(QUERIES))], np.uint64)
    i = np.arange(len(QUERIES))[:, None]
    allowed = (keys[:, 0] >= 7) & (keys[:, 0] < 7 + i) & (keys[:, 1] != i % 3)
    distances, rows = reference.nearest(np.where(allowed, TABLE, np.inf), k)
    if algorithm == "precomputed":
        index, queries = index_of(ROWS, metric=algorithm), TABLE
    else:
        index, queries = index_of(ROWS, algorithm), QUERIES
    found = search(index, Request(queries, k, 2, eligible=Eligible(read_only(keys), ranges)))
    assert_same(found, (distances, np.where(distances < np.inf, rows, NO_ROW)))


def test_merging_parts_in_any_order_gives_the_best_of_all_with_their_payloads():
    parts = []
    for rows in np.array_split(np.random.default_rng(0).permutation(len(ROWS)), [3, 900, 2000]):
        distances, columns = reference.nearest(TABLE[:, np.sort(rows)], 9)
        parts.append((distances, np.sort(rows)[columns], ROWS[np.sort(rows)[columns]]))
    found, (payload,) = merge(parts, 9)
    assert_same(found, reference.nearest(TABLE, 9))
    assert_same([payload], [ROWS[found.rows]])


@pytest.mark.parametrize("name", [name for name, kind in METRICS.items() if kind.skips_zeros])
def test_eight_columns_of_zeros_may_stand_anywhere_where_a_metric_says_so(name):
    def table(at):
        rows = read_only(np.insert(ROWS[:20], [at] * 8, 0, axis=1))
        given = {"V": np.ones(rows.shape[1])} if METRICS[name].learns else None
        metric = choose_metric(name, 3, given).build(rows)
        return all_distances(rows, rows, metric, 1)

    np.testing.assert_array_equal(table(1), table(ROWS.shape[1]))
