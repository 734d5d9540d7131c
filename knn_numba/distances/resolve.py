"""From a user's metric name and parameters to a `Metric`."""

import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from knn_numba.distances import angular, assorted, mahalanobis, minkowski
from knn_numba.distances.callback import from_function
from knn_numba.distances.metric import Metric
from knn_numba.distances.summation import Columnwise
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.gpu_arrays import to_host

MetricSpec = str | Callable[..., Any]
Parameters = Mapping[str, Any]

_ALIASES = {
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "infinity": "chebyshev",
    "p": "minkowski",
}
_BY_ORDER: dict[float, type[Columnwise]] = {
    1: minkowski.Manhattan,
    2: minkowski.Euclidean,
    math.inf: minkowski.Chebyshev,
}
_WITHOUT_PARAMETERS: dict[str, type[Columnwise]] = {
    kind.name: kind
    for kind in (
        minkowski.Chebyshev,
        minkowski.Euclidean,
        minkowski.Manhattan,
        minkowski.SquaredEuclidean,
        angular.Cosine,
        angular.Correlation,
        assorted.BrayCurtis,
        assorted.Canberra,
        assorted.Hamming,
        assorted.Jaccard,
        assorted.NanEuclidean,
    )
}
_PARAMETERS = {"minkowski": ("p", "w"), "seuclidean": ("V",), "mahalanobis": ("V", "VI")}

METRIC_NAMES = sorted({*_WITHOUT_PARAMETERS, *_PARAMETERS, "haversine", "precomputed"})


def _canonical(metric: object) -> str:
    name = _ALIASES.get(metric, metric) if isinstance(metric, str) else None
    if name not in METRIC_NAMES:
        raise ValueError(
            f"metric must be a function or one of {', '.join(METRIC_NAMES)}; got {metric!r}."
        )
    return str(name)


def _order(p: object, given: Parameters) -> float:
    p = given.get("p", p)
    if not isinstance(p, Real) or not float(p) > 0:
        raise ValueError(f"p must be a number greater than 0, got {p!r}.")
    return float(p)


def _given(metric_params: Parameters | None) -> Parameters:
    if not isinstance(metric_params, Mapping | None):
        raise ValueError(f"metric_params must be a dict or None, got {metric_params!r}.")
    return {key: value for key, value in (metric_params or {}).items() if value is not None}


def _numbers(given: Parameters, key: str, shape: tuple[int, ...]) -> Array:
    try:
        values = np.array(given[key], np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"{key} must be an array of numbers, got {given[key]!r}.") from None
    if values.shape != shape:
        raise ValueError(f"{key} must have shape {shape} to match X, got {values.shape}.")
    if not np.isfinite(values).all():
        raise ValueError(f"{key} contains NaN or infinity.")
    return values


def _minkowski(p: float, given: Parameters, n_features: int) -> Metric:
    w = _numbers(given, "w", (n_features,)) if "w" in given else np.ones(n_features)
    if (w < 0).any():
        raise ValueError("The weights w must not be negative.")
    # SciPy weighs the powers; we weigh the gaps. At p = inf this leaves ones and zeros.
    with np.errstate(all="ignore"):
        weights = np.where(w > 0, np.sqrt(w) if p == 2 else w ** (1 / p), 0.0)
    if np.isinf(weights).any() or (weights[w > 0] < np.finfo(np.float64).smallest_normal).any():
        raise ValueError(f"The weights w leave float64 when raised to 1 / p, with p = {p}.")
    return _BY_ORDER.get(p, minkowski.Minkowski)(weights, p)


def _standardised(given: Parameters, rows: Array) -> Metric:
    if "V" in given:
        variances = _numbers(given, "V", rows.shape[1:])
    else:
        variances = mahalanobis.variance(to_host(rows))
    usable = np.isfinite(variances) & (variances > 0)
    if not usable.all():
        column = int(np.argmin(usable))
        raise ValueError(
            "seuclidean needs a positive, finite variance V in every column, but that of column "
            f"{column} is {variances[column]}. Drop a constant column; rescale a tiny or huge one."
        )
    return minkowski.Euclidean(1 / np.sqrt(variances))


def _mahalanobis(given: Parameters, rows: Array) -> Metric:
    if len(given) > 1:
        raise ValueError("Give mahalanobis either V or VI, not both.")
    for key in given:
        matrix = _numbers(given, key, (rows.shape[1], rows.shape[1]))
        return mahalanobis.from_matrix(matrix, key, inverted=key == "VI")
    covariance = mahalanobis.covariance(to_host(rows))
    label = "the covariance of X"
    return mahalanobis.from_matrix(covariance, label, inverted=False, n_summed=len(rows))


def effective_name(metric: MetricSpec, p: object, metric_params: Parameters | None) -> MetricSpec:
    """Return the metric's plainest name: Minkowski with p = 2 and no weights is "euclidean"."""
    if callable(metric):
        return metric
    name, given = _canonical(metric), _given(metric_params)
    if name == "minkowski" and "w" not in given:
        return _BY_ORDER.get(_order(p, given), minkowski.Minkowski).name
    return name


def resolve_metric(
    metric: MetricSpec, p: object, metric_params: Parameters | None, rows: Array
) -> Metric:
    """Build the metric for these training rows, learning from them any V that is not given."""
    given, n_features = _given(metric_params), rows.shape[1]
    if callable(metric):
        return from_function(metric, metric_params or {}, rows)
    name = _canonical(metric)
    allowed = _PARAMETERS.get(name, ())
    if unknown := [key for key in given if key not in allowed]:
        takes = " and ".join(allowed) or "no parameters"
        raise ValueError(f"The metric {name} takes {takes}, but was given {unknown}.")
    match name:
        case "minkowski":
            return _minkowski(_order(p, given), given, n_features)
        case "seuclidean":
            return _standardised(given, rows)
        case "mahalanobis":
            return _mahalanobis(given, rows)
        case "haversine" if n_features != 2:
            raise ValueError(
                f"haversine takes 2 columns, latitude and longitude in radians, got {n_features}."
            )
        case "haversine":
            return assorted.Haversine()
        case "precomputed":
            return assorted.Precomputed()
    return _WITHOUT_PARAMETERS[name](np.ones(n_features))
