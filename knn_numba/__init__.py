"""Exact k-nearest-neighbour search, classification and regression.

## Estimators

Each neighbours estimator has ``fit``, ``get_params``, ``set_params`` and ``save``, and can be
pickled. Several threads may query a fitted one at once.

A change to ``metric``, ``p``, ``metric_params``, ``algorithm``, ``leaf_size``, ``outlier_label``,
``missing_values``, ``add_indicator`` or ``contamination`` takes effect at the next ``fit``. The
other parameters are read at each query.

With ``X=None`` the queries are the training rows, each left out of its own neighbours. That is the
default in a search. In ``predict``, ``predict_proba``, ``explain`` and ``score`` it is spelt out.

Predictions are made in blocks of about a million neighbours, so the memory beyond the result does
not grow with the batch. Votes are summed in float64 in the neighbours' order, so they depend on
neither the threads nor the batch.

## Input

``X`` is a list of rows, an array of any real dtype and memory order, a pandas or Polars frame, a
column of theirs with a vector in each cell, a sparse matrix or a GPU array. ``fit`` copies it:

| dtype of ``X``         | Kept as                                                   |
|------------------------|-----------------------------------------------------------|
| bool, uint8            | uint8                                                     |
| int8                   | int8                                                      |
| float16                | float16, or float32 in a sparse matrix                    |
| int16, uint16, float32 | float32                                                   |
| any other              | float64, which rounds long doubles and integers past 2^53 |

Results have the bits that the same values give as float64. Queries need not have the rows' dtype,
and nothing is rounded to fit it: ``partial_fit`` with a wider dtype widens the model.

A read-only, C-contiguous memory map of native integers or floats of up to 64 bits, such as
``np.load(path, mmap_mode="r")`` gives, is used in place. Its file must not change meanwhile. The
index still takes memory of its own.

``y`` has one column or several. Class labels may be of any type that can be hashed and sorted,
except floats with a fraction. Regression targets are kept and predicted as float64.

## Sparse input

The estimators, the trees, the graph functions, `pairwise_distances` and `NeighborsSearchCV` take
SciPy's sparse matrices and arrays in any format, with unsorted, repeated or 64-bit indices and
stored zeros. A sparse fit takes dense queries, and the reverse. Results have the bits that
``X.toarray()`` gives.

- A few metrics cannot be fitted on sparse rows, and are refused by name.
- A model takes up to 28 bytes for each stored value, more in columns that a tenth of the rows have,
  and 20 bytes for each column. The limit is 2^26 columns.
- A matrix with at most 16 cells for each stored value is indexed as dense rows, which is faster.
  Any other is never made dense. It is searched by brute force, with a warning if ``algorithm``
  names a tree.
- Sparse rows stay on the CPU: ``device="auto"`` keeps them there, and ``"cuda"`` is refused.

## Errors

A ``ValueError`` is raised for:

- NaN, null or masked cells (unless ``metric="nan_euclidean"``), infinity, or a magnitude above
  1e300, with the row and the column;
- a missing label, with the row;
- text, dates or complex numbers in ``X``, no rows, or the wrong width or column names;
- a bad parameter, or a query for more neighbours than there are training rows;
- a precomputed matrix that has a negative value, or is not square at ``fit``;
- a query before ``fit``. That is scikit-learn's ``NotFittedError`` too, if it has been imported.

Sparse ``y``, or sparse ``X`` for `KNNImputer`, is a ``TypeError``.
"""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.2.0"

__all__ = [
    "BallTree",
    "FeatureWeighter",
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
    "load",
    "pairwise_distances",
    "radius_neighbors_graph",
    "top_k",
    "warm",
]

_MODULES = ("datasets", "filters", "metrics", "model_selection")
# Every other name is in the neighbours.
_HOMES = {"FeatureWeighter": ".model_selection", "load": ".loading", "warm": ".warming"}

if TYPE_CHECKING:
    from knn_numba.loading import load
    from knn_numba.model_selection import FeatureWeighter
    from knn_numba.neighbors import (
        BallTree,
        KDTree,
        KNeighborsClassifier,
        KNeighborsRegressor,
        KNeighborsTransformer,
        KNNImputer,
        LocalOutlierFactor,
        NearestNeighbors,
        RadiusNeighborsClassifier,
        RadiusNeighborsRegressor,
        RadiusNeighborsTransformer,
        kneighbors_graph,
        pairwise_distances,
        radius_neighbors_graph,
        top_k,
    )
    from knn_numba.warming import warm
else:
    # Names are imported on first use, so that ``import knn_numba`` does not wait for Numba.
    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return importlib.import_module(f".{name}", __name__)
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = importlib.import_module(_HOMES.get(name, ".neighbors"), __name__)
        return globals().setdefault(name, getattr(module, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__, *_MODULES})
