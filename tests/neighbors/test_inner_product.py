"""``metric="inner_product"`` through the public API. The differential test checks its bits."""

import numpy as np
import pandas as pd
import pytest

import knn_numba
from knn_numba import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    NearestNeighbors,
    RadiusNeighborsClassifier,
    batch,
)
from knn_numba.model_selection import NeighborsSearchCV
from knn_numba.search.request import Request
from tests import reference
from tests.reference import assert_same

METRIC = {"metric": "inner_product"}
ROWS, LABELS = np.array([[1.0, 0], [0, 2], [3, 3], [-1, 0]]), np.array(["a", "b", "b", "a"])


def test_the_largest_product_is_nearest():
    distances, rows = NearestNeighbors(**METRIC).fit(ROWS).kneighbors([[1, 0]], 4)
    assert (distances.tolist(), rows.tolist()) == ([[-3, -1, 0, 1]], [[2, 0, 1, 3]])
    assert not np.signbit(distances[0, 2])


def test_a_row_is_left_out_though_it_is_not_its_own_nearest():
    found = NearestNeighbors(**METRIC).fit(ROWS).kneighbors(None, 2)
    assert found[1].tolist() == [[2, 1], [2, 0], [1, 0], [1, 0]]


def test_the_diagonal_of_a_table_is_measured():
    table = knn_numba.pairwise_distances(ROWS, **METRIC)
    assert np.diagonal(table).tolist() == [-1, -4, -18, -1]


def test_a_negative_radius_asks_for_products_of_at_least_its_size():
    model = RadiusNeighborsClassifier(radius=-2, **METRIC).fit(ROWS, LABELS)
    assert model.radius_neighbors([[0, 1]])[1][0].tolist() == [2, 1]
    assert model.predict([[0, 1]]).tolist() == ["b"]
    assert not len(model.radius_neighbors([[0, 1]], -np.inf)[1][0])
    with pytest.raises(ValueError, match="radius must be a number, got nan"):
        model.radius_neighbors([[0, 1]], np.nan)
    with pytest.raises(ValueError, match="of at least 0"):
        model.set_params(metric="cosine").fit(ROWS, LABELS)


def test_only_a_product_that_overflows_is_refused():
    model = NearestNeighbors(n_neighbors=1, **METRIC).fit([[1e200, 1e200, 1e100]])
    assert model.kneighbors([[1e200, -1e200, 1e100]])[0].item() == -1e100 * 1e100
    for sign in (1, -1):
        with pytest.raises(ValueError, match="overflows"):
            model.kneighbors([[sign * 1e200, 0, 0]])


@pytest.mark.parametrize("kind", [KNeighborsClassifier, KNeighborsRegressor])
def test_distance_weights_are_refused_whenever_they_are_set(kind):
    with pytest.raises(ValueError, match="weights='distance' does not suit"):
        kind(2, weights="distance", **METRIC).fit(ROWS, [0, 1, 1, 0])
    model = kind(2, **METRIC).fit(ROWS, [0, 1, 1, 0])
    with pytest.raises(ValueError, match="weights='distance' does not suit"):
        model.set_params(weights="distance").predict(ROWS)


def test_a_function_may_weigh_the_products():
    model = KNeighborsRegressor(2, weights=np.negative, **METRIC).fit(ROWS, [0, 0, 4, 0])
    assert model.predict([[1, 0]]).tolist() == [3]


@pytest.mark.parametrize("algorithm", ["kd_tree", "cover_tree", "ball_tree"])
def test_the_trees_are_refused(algorithm):
    with pytest.raises(ValueError, match=r"cannot be exact.*Choose from auto, brute\."):
        NearestNeighbors(algorithm=algorithm, **METRIC).fit(ROWS)


def test_the_outlier_factor_is_refused():
    with pytest.raises(ValueError, match="gives no densities"):
        knn_numba.LocalOutlierFactor(2, **METRIC).fit(ROWS)


def test_tuning_tries_only_uniform_weights_unless_it_is_told_to():
    search = NeighborsSearchCV(KNeighborsClassifier(**METRIC), cv=2).fit(ROWS, LABELS)
    assert {each["weights"] for each in search.cv_results_["params"]} == {"uniform"}
    with pytest.raises(ValueError, match="does not suit"):
        search.set_params(param_grid={"n_neighbors": [1], "weights": ["distance"]}).fit(
            ROWS, LABELS
        )


def test_a_table_is_not_scaled():
    table = pd.DataFrame(ROWS + 100, columns=["x", "y"]).assign(label=LABELS)
    model = batch.fit(table, "label", n_neighbors=1, **METRIC)
    assert model.predict(table).tolist() == ["b"] * 4


def test_the_filter_rules_out_most_rows_whatever_the_size_of_the_queries():
    rows, queries = np.split(np.random.default_rng(0).standard_normal((4040, 32)) + 3, [4000])
    for size in (1, 1e-12, 1e12):
        index = reference.index_of(rows, **METRIC)
        found, seen = reference.recorded(index, Request(queries * size, 5))
        assert_same(found, reference.nearest(reference.inner_product(queries * size, rows), 5))
        assert seen.total("rows measured") < 40 * len(queries)
