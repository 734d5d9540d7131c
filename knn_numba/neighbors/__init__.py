"""The neighbours estimators: validate, ask an index, vote.

`base` fits an index; `nearest` and `within` query it by count and by radius; `vote` turns
neighbours into predictions, which `class_weight` tilts and `running` makes for many k at once;
`classification` and `regression` join a kind of query to a vote.
"""

from knn_numba.neighbors.classification import KNeighborsClassifier, RadiusNeighborsClassifier
from knn_numba.neighbors.functions import (
    kneighbors_graph,
    pairwise_distances,
    radius_neighbors_graph,
    top_k,
)
from knn_numba.neighbors.nearest import Explanation
from knn_numba.neighbors.regression import KNeighborsRegressor, RadiusNeighborsRegressor
from knn_numba.neighbors.unsupervised import KNeighborsTransformer, NearestNeighbors

__all__ = [
    "Explanation",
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
