"""haversine takes radians, and refuses what can only be degrees."""

import pickle

import numpy as np
import pytest

import knn_numba
from knn_numba import KNeighborsClassifier, NearestNeighbors, pairwise_distances
from knn_numba.distances.assorted import Haversine
from knn_numba.distributed.shard import checked_queries

PARIS, SINGAPORE = [[48.9, 2.4]], [[1.3, 103.8]]  # Singapore's latitude could pass.
RADIANS = np.radians(PARIS + SINGAPORE)


@pytest.mark.parametrize("degrees", [PARIS, SINGAPORE])
@pytest.mark.parametrize(
    "call",
    [
        NearestNeighbors.fit,
        NearestNeighbors.partial_fit,
        NearestNeighbors.kneighbors,
        NearestNeighbors.radius_neighbors,
        lambda _, X: pairwise_distances(X, RADIANS, metric="haversine"),
        lambda _, X: pairwise_distances(RADIANS, X, metric="haversine"),
        lambda _, X: checked_queries(Haversine, "block 0", np.array(X)),
    ],
)
def test_degrees_are_an_error_wherever_they_come_in(call, degrees):
    model = NearestNeighbors(n_neighbors=1, metric="haversine").fit(RADIANS)
    with pytest.raises(ValueError, match=r"If they are degrees, use numpy\.radians"):
        call(model, degrees)


@pytest.mark.parametrize(
    "model", [NearestNeighbors(metric="haversine"), KNeighborsClassifier(metric="haversine")]
)
def test_a_model_that_was_saved_with_degrees_still_opens(model, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Haversine, "check_rows", classmethod(lambda cls, rows: None))
        model.fit(PARIS + SINGAPORE, ["fr", "sg"]).save(tmp_path / "m.knn")
    for opened in (knn_numba.load(tmp_path / "m.knn"), pickle.loads(pickle.dumps(model))):
        assert opened.kneighbors(n_neighbors=1)[1].tolist() == [[1], [0]]
