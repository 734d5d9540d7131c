"""The neighbours estimators: validate, ask an index, vote.

`base` fits an index; `nearest` and `within` query it by count and by radius; `vote` turns
neighbours into predictions; `classification` and `regression` join a kind of query to a vote.
"""

from knn_numba.neighbors.classification import KNeighborsClassifier, RadiusNeighborsClassifier
from knn_numba.neighbors.functions import (
    kneighbors_graph,
    pairwise_distances,
    radius_neighbors_graph,
    top_k,
)
from knn_numba.neighbors.regression import KNeighborsRegressor, RadiusNeighborsRegressor
from knn_numba.neighbors.unsupervised import KNeighborsTransformer, NearestNeighbors

__all__ = [
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "NearestNeighbors",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "kneighbors_graph",
    "pairwise_distances",
    "radius_neighbors_graph",
    "top_k",
]
