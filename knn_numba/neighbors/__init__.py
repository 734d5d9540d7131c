"""The neighbours estimators: validate, ask an index, vote.

`fitted` owns the training rows and their index, and `base` makes an estimator around them.
`changes` adds and removes rows, whose numbers `numbering` keeps. `nearest` and `within` query them
by count and by radius. `classification` and `regression` join a kind of query to `voters`, which
keeps the targets and weights that the `voting` package counts. `imputation`, `outliers` and `trees`
are other uses of the same search.
Other packages use an estimator's `fitted_rows` and `vote_of`, from `base`.
"""

from knn_numba.neighbors.classification import KNeighborsClassifier, RadiusNeighborsClassifier
from knn_numba.neighbors.functions import (
    kneighbors_graph,
    pairwise_distances,
    radius_neighbors_graph,
    top_k,
)
from knn_numba.neighbors.imputation import KNNImputer
from knn_numba.neighbors.nearest import Explanation
from knn_numba.neighbors.outliers import LocalOutlierFactor
from knn_numba.neighbors.regression import KNeighborsRegressor, RadiusNeighborsRegressor
from knn_numba.neighbors.trees import BallTree, KDTree
from knn_numba.neighbors.unsupervised import (
    KNeighborsTransformer,
    NearestNeighbors,
    RadiusNeighborsTransformer,
)

__all__ = [
    "BallTree",
    "Explanation",
    "KDTree",
    "KNNImputer",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "LocalOutlierFactor",
    "NearestNeighbors",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
    "kneighbors_graph",
    "pairwise_distances",
    "radius_neighbors_graph",
    "top_k",
]
