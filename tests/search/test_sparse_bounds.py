"""Each allowance in the bound on sparse rows, with data that loses a neighbour without it.

Query i has a radius on which row i lies exactly. Every case runs twice: as it is, and with the
allowance taken away, so that a case which no longer needs its allowance fails too.
"""

import math

import numpy as np
import pytest
from scipy import sparse

from knn_numba import NearestNeighbors
from knn_numba.search.sparse import bounds, index
from tests import reference

NO_SLACK = {"slack": 0.0, "slack_per_value": 0.0}


def near_one(seed, count=600):
    """Values that float32 rounds the most, for their size."""
    return np.random.default_rng(seed).uniform(1, 1.02, (count, 1))


def own_columns(queries, rows):
    return np.diag(queries[:, 0]), np.diag(rows[:, 0])


def among_ordinary_rows(queries, rows):
    """Add enough ones to set the scale."""
    return queries, np.vstack([rows, np.ones((2 * len(rows), rows.shape[1]))])


def small_terms_after_a_large():
    """Each small overlap is lost when float32 subtracts it from a large key."""
    row = np.r_[1, np.full(1000, 2.0**-13.5)][None]
    return row, row


def near_pairs(scale=1.0):
    return near_one(0) * scale, near_one(0) * (1 + near_one(1) / 1e4) * scale


CASES = {
    "slack": ("euclidean", near_pairs(), {"slack": 0.0}, "both"),
    "slack per value": ("euclidean", small_terms_after_a_large(), {"slack_per_value": 0.0}, "both"),
    "the row's slack": ("euclidean", own_columns(near_one(0) / 1e4, near_one(1)), NO_SLACK, "rows"),
    "the query's": ("euclidean", own_columns(near_one(0) * 1e11, near_one(1)), NO_SLACK, "queries"),
    "slack of minima": ("manhattan", near_pairs(), NO_SLACK, "both"),
    "float32's underflow": (
        "euclidean",
        among_ordinary_rows(*near_pairs(2.0**-71)),
        {"float32_underflow": 0.0},
        "both",
    ),
    "float64's underflow": (
        "sqeuclidean",
        (near_one(0) * 1e-170, near_one(1) * 3e-170),
        {"float64_underflow": 0.0},
        "both",
    ),
    "slack of products": ("inner_product", near_pairs(), NO_SLACK, "both"),
    "float32's underflow in products": (
        "inner_product",
        among_ordinary_rows(*near_pairs(np.full(8, 2.0**-74.5))),  # Each product rounds to 0.
        {"float32_underflow": 0.0},
        "both",
    ),
    "float64's underflow in products": (
        "inner_product",
        (near_one(0) * -1e-170, near_one(1) * 1e-170),
        {"float64_underflow": 0.0},
        "both",
    ),
    "outliers": (
        "euclidean",
        among_ordinary_rows(*near_pairs(1e30)),
        {"largest_size": math.inf},
        "both",
    ),
}


def count_lost(metric, queries, rows):
    measure = getattr(reference, metric)
    radii = np.array([measure(q[None], x[None])[0, 0] for q, x in zip(queries, rows, strict=False)])
    model = NearestNeighbors(metric=metric).fit(sparse.csr_array(rows))
    found = model.radius_neighbors(queries, radii, return_distance=False)
    return sum(query not in within for query, within in enumerate(found))


@pytest.fixture(autouse=True)
def never_dense(steer):
    steer(force=["inverted_index"])


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")  # Without the outliers' rule.
@pytest.mark.parametrize(("metric", "data", "removed", "side"), CASES.values(), ids=CASES)
def test_each_allowance_is_needed_and_is_enough(metric, data, removed, side, monkeypatch):
    assert count_lost(metric, *data) == 0

    def points_of(metric, bound, rows, *n_threads):  # Only training rows are given threads.
        is_planted = side == ("rows" if n_threads else "queries")
        return bounds.points_of(metric, bound._replace(**removed) if is_planted else bound, rows)

    def bound_for(metric, rows):
        return bounds.bound_for(metric, rows)._replace(**removed if side == "both" else {})

    monkeypatch.setattr(index, "points_of", points_of)
    monkeypatch.setattr(index, "bound_for", bound_for)
    assert count_lost(metric, *data) > 0


@pytest.mark.parametrize("metric", ["euclidean", "yule"])
def test_rows_with_too_many_values_to_bound_are_measured(metric, monkeypatch):
    def bound_for(metric, rows):
        return bounds.bound_for(metric, rows)._replace(most_values=6)

    monkeypatch.setattr(index, "bound_for", bound_for)
    rng = np.random.default_rng(0)
    queries, rows = np.split(rng.random((340, 30)) * (rng.random((340, 30)) < 0.2), [40])
    found = NearestNeighbors(metric=metric).fit(sparse.csr_array(rows)).kneighbors(queries)
    reference.assert_same(found, reference.nearest(getattr(reference, metric)(queries, rows), 5))
