"""Finite inputs at the edges of float64, and metrics' warnings of data that does not suit them."""

import numpy as np
import pytest

from knn_numba import (
    KNeighborsRegressor,
    NearestNeighbors,
    RadiusNeighborsRegressor,
)
from tests.reference import ALGORITHMS, assert_same


def fitted(rows, algorithm, **params):
    return NearestNeighbors(n_neighbors=1, algorithm=algorithm, **params).fit(rows)


@pytest.mark.parametrize("algorithm", [*ALGORITHMS, "auto"])
@pytest.mark.parametrize("p", [1e17, 9.3e18, 1.7e308])
def test_a_huge_power_gives_the_widest_gap(algorithm, p):
    assert fitted([[1.7, 2.9]], algorithm, p=p).kneighbors([[0, 0]])[0] == 2.9
    rows, queries = np.split(np.random.default_rng(0).random((3020, 2)) * 9, [3000])
    expected = fitted(rows, "brute", metric="chebyshev").kneighbors(queries, 3)
    assert_same(fitted(rows, algorithm, p=p).kneighbors(queries, 3), expected)


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
def test_a_subnormal_distance_that_rounds_down_to_the_radius(algorithm):
    found = fitted([[5e-324, 1.5e-323]], algorithm, p=0.5).radius_neighbors([[0, 0]], 3.5e-323)
    assert found[0][0].tolist() == [3.5e-323]


@pytest.mark.usefixtures("any_angles")
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_haversine_opposite_the_centre_after_many_turns(algorithm):
    rows = [[0.7, 0], [-0.7, np.pi + 1e-6], [-0.7, np.pi]]
    model = fitted(rows, algorithm, metric="haversine")
    assert model.kneighbors([[-0.7 + 2e5 * np.pi, np.pi]])[1] == 2


@pytest.mark.parametrize(
    ("algorithm", "params", "expected"),
    [
        *(
            (each, {"metric": "mahalanobis", "metric_params": {"VI": np.eye(2)}}, 1e160)
            for each in ALGORITHMS
        ),
        ("brute", {"metric": "nan_euclidean"}, 1e160),
    ],
)
def test_a_distance_whose_square_overflows_is_within_a_larger_radius(algorithm, params, expected):
    model = fitted([[0, 0], [1e160, 0]], algorithm, **params)
    assert model.radius_neighbors([[0, 0]] * 5, 1e200)[0][0].tolist() == [0, expected]
    assert model.kneighbors([[0, 0]], 2)[0].tolist() == [[0, expected]]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_distance_that_itself_overflows_is_beyond_any_finite_radius(algorithm):
    params = {"metric": "mahalanobis", "metric_params": {"VI": np.eye(2) * 1e308}}
    model = fitted([[0, 0], [1e160, 0]], algorithm, **params)
    assert model.radius_neighbors([[0, 0]], 1e308)[1][0].tolist() == [0]
    with pytest.raises(ValueError, match="mahalanobis distance overflows"):
        model.radius_neighbors([[0, 0]], np.inf)


@pytest.mark.filterwarnings("error")
def test_haversine_takes_the_poles_and_longitudes_up_to_a_full_turn():
    rows = np.radians(np.float32([[90, 360], [-90, -180]]))
    assert fitted(rows, "auto", metric="haversine").kneighbors(rows)[1].tolist() == [[0], [1]]


@pytest.mark.filterwarnings("error")
def test_a_query_that_shares_no_column_with_any_row_gets_the_overall_mean():
    model = KNeighborsRegressor(1, metric="nan_euclidean").fit([[0, 1], [2, np.nan]], [1, 2])
    assert model.predict([[np.nan, np.nan]]) == 1.5


@pytest.mark.parametrize("query", [[np.nan, np.nan], [np.nan, 1]])
def test_neighbours_that_share_no_column_with_the_query_are_warned_of(query):
    model = KNeighborsRegressor(2, metric="nan_euclidean").fit([[0, 1], [2, np.nan]], [1, 2])
    with pytest.warns(UserWarning, match="share no column that is not NaN"):
        model.kneighbors([query])
    with pytest.warns(UserWarning, match="share no column that is not NaN"):
        model.set_params(ties="first").predict([query])
    with pytest.warns(UserWarning, match="share no column that is not NaN") as caught:
        RadiusNeighborsRegressor(np.inf, metric="nan_euclidean").fit([[2, np.nan]], [1]).predict(
            [query]
        )
    assert caught[0].filename == __file__
