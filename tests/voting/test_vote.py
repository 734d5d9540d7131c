import numpy as np
import pytest

from knn_numba.estimator.targets import encode_labels
from knn_numba.voting.vote import Vote
from tests.voting.casting import cast_table

LABELS = encode_labels(["b", "a", "c"], 3)


def ballots(distances, weights, targets=LABELS):
    return cast_table(Vote(targets, weights), np.array([distances], float), np.array([[0, 1, 2]]))


def test_a_tie_goes_to_the_smallest_label():
    assert ballots([1, 2, 3], "uniform").predictions() == "a"


@pytest.mark.parametrize(
    ("distances", "shares"),
    [
        ([1, 2, 2], [0.25, 0.5, 0.25]),
        ([0, 0, 1], [0.5, 0.5, 0]),
        ([5e-324, 1e-323, 1e-323], [0.25, 0.5, 0.25]),
        ([1, np.inf, np.inf], [0, 1, 0]),
        ([np.inf] * 3, [1 / 3] * 3),
    ],
)
def test_distance_weights_at_the_extremes(distances, shares):
    assert ballots(distances, "distance").shares()[0].tolist() == [shares]


def test_infinite_custom_weights_share_the_vote():
    cast = ballots([1, 2, 3], lambda d: np.where(d > 1, np.inf, 1))
    assert cast.shares()[0].tolist() == [[0.5, 0, 0.5]]


@pytest.mark.parametrize("weights", ["distance", lambda d: 1 / d])
def test_large_weights_on_large_targets_do_not_overflow(weights):
    mean = ballots([1e-200] * 3, weights, np.full(3, 1e300)).predictions()
    assert mean == pytest.approx([1e300])


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.negative, "negative"),
        (lambda d: d * np.nan, "NaN"),
        (np.zeros_like, "zero weight"),
        (np.sum, "shape"),
        ("inverse", "weights must be"),
    ],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(ValueError, match=message):
        ballots([1, 2, 3], weights)


@pytest.mark.parametrize("n_threads", [1, 3])
def test_sums_run_in_neighbour_order(n_threads):
    rng = np.random.default_rng(0)
    n_queries, k = 40_000, 11
    distances, rows = np.sort(rng.random((n_queries, k))), rng.integers(50, size=(n_queries, k))
    targets, labels = rng.random(50), encode_labels(np.arange(50) % 4, 50)
    votes, weighted, total = np.zeros((n_queries, 4)), 0, 0
    for weight, row in zip(1 / distances.T, rows.T, strict=True):
        votes[np.arange(n_queries), row % 4] += weight
        weighted, total = weighted + weight * targets[row], total + weight
    cast = cast_table(Vote(labels, "distance", n_threads), distances, rows)
    np.testing.assert_array_equal(cast.shares()[0], votes / total[:, None])
    np.testing.assert_array_equal(cast.predictions(), votes.argmax(axis=1))
    np.testing.assert_array_equal(cast._replace(targets=targets).predictions(), weighted / total)
