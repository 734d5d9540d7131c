"""The local outlier factor: how much sparser a row's surroundings are than its neighbours'."""

import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY
from numbers import Real
from typing import Any, Self

import numpy as np

from knn_numba.distances.resolve import MetricLike, kind_of
from knn_numba.estimator.availability import Method, available_unless
from knn_numba.estimator.base import stores_parameters
from knn_numba.estimator.encoding import saved_array
from knn_numba.estimator.feature_names import feature_names
from knn_numba.estimator.validation import InvalidParameterError, check_flag, positive_integer
from knn_numba.neighbors.base import neighbor_count
from knn_numba.neighbors.nearest import KNeighborsMixin
from knn_numba.rows.equal import first_copies
from knn_numba.rows.gpu import to_device_of, to_host
from knn_numba.rows.sparse import SparseRows
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.threads import thread_count
from knn_numba.search.request import Neighbors, Request, only_rows

# These two are scikit-learn's.
_LEAST_REACH = 1e-10  # It keeps the density finite where all the rows are equal.
_AUTO_OFFSET = -1.5


def _only_if(*, novelty: bool) -> Callable[[Method], Method]:
    def objection(model: "LocalOutlierFactor") -> str | None:
        if bool(model.novelty) == novelty:
            return None
        return (
            f"novelty={model.novelty}. Use novelty=False and fit_predict for the training rows, "
            "or novelty=True for new ones."
        )

    return available_unless(objection)


@stores_parameters
class LocalOutlierFactor(KNeighborsMixin):
    """Find outliers, as rows that are less densely surrounded than their neighbours are.

    A row's factor is its neighbours' density over its own. A row with ``n_neighbors`` copies or
    more would be infinitely dense, so its reach is measured to that many distinct rows instead.

    Parameters
    ----------
    n_neighbors : int, default=20
        With fewer other training rows than this, all of them are used.
    contamination : "auto" or float in (0, 0.5], default="auto"
        The share of the training rows to call outliers. "auto" takes those with a factor over 1.5.
    novelty : bool, default=False
        If false there is `fit_predict`, for the training rows. If true there are `predict`,
        `decision_function` and `score_samples`, for new rows.
    algorithm, leaf_size, metric, p, metric_params, n_jobs, device
        As in `NearestNeighbors`.

    Attributes
    ----------
    negative_outlier_factor_ : array of shape (n_samples_fit_,)
        Near -1 for a training row among its like, and lower for an outlier.
    offset_ : float
        A row whose negative factor is below this is an outlier.
    n_neighbors_ : int
        The number in use. The attributes of `NearestNeighbors` are set too.
    """

    n_neighbors: int = 20
    _: KW_ONLY
    algorithm: str = "auto"
    leaf_size: int = 30
    metric: MetricLike = "minkowski"
    p: float = 2
    metric_params: dict[str, Any] | None = None
    contamination: float | str = "auto"
    novelty: bool = False
    n_jobs: int | None = None
    device: str = "cpu"

    def fit(self, X: Any, y: object = None) -> Self:
        """Index the rows of ``X``, dense or sparse, and work out each one's factor."""
        matrix = self._as_matrix(X)
        if len(matrix) < 2:
            raise ValueError("LocalOutlierFactor compares rows, but X has only 1 sample.")
        with self._draft() as draft:
            draft._fit_rows(matrix, feature_names(X))
            draft._fit_factors()
        return self

    @_only_if(novelty=False)
    def fit_predict(self, X: Any, y: object = None) -> Array:
        """Fit on ``X``, and return -1 for each outlier among its rows and 1 for the others."""
        return to_device_of(X, np.where(self.fit(X).negative_outlier_factor_ < self.offset_, -1, 1))

    @_only_if(novelty=True)
    def predict(self, X: Any = None) -> Array:
        """Return -1 for each outlier and 1 for the others. None stands for the training rows."""
        return to_device_of(X, np.where(self._scores(X) < self.offset_, -1, 1))

    @_only_if(novelty=True)
    def decision_function(self, X: Any) -> Array:
        """Return `score_samples` less ``offset_``, which is negative for an outlier."""
        return to_device_of(X, self._scores(X) - self.offset_)

    @_only_if(novelty=True)
    def score_samples(self, X: Any) -> Array:
        """Return each new row's negative outlier factor."""
        return to_device_of(X, self._scores(X))

    def _check_params(self) -> None:
        super()._check_params()
        positive_integer(self.n_neighbors, "n_neighbors")
        check_flag(self.novelty, "novelty")
        if kind_of(self.metric).may_be_negative:
            raise InvalidParameterError(
                f"metric={self.metric!r} gives no densities, since its distances may be negative."
            )
        share = self.contamination
        if not (0 < float(share) <= 0.5 if isinstance(share, Real) else share == "auto"):
            raise InvalidParameterError(
                f"contamination must be 'auto', or above 0 and at most 0.5; got {share!r}."
            )

    def _fit_factors(self) -> None:
        if self.n_neighbors > self.n_samples_fit_:
            warnings.warn(
                f"n_neighbors ({self.n_neighbors}) is greater than the total number of samples "
                f"({self.n_samples_fit_}), so all the other samples are used.",
                stacklevel=3,
            )
        self.n_neighbors_ = min(int(self.n_neighbors), self.n_samples_fit_ - 1)
        found = Neighbors(*map(to_host, self.kneighbors(None, self.n_neighbors_)))
        self._k_distances = found.distances[:, -1].copy()
        if len(crowded := np.flatnonzero(self._k_distances == 0)):
            self._k_distances[crowded] = self._distinct_distances(crowded)
        self._densities = self._densities_of(found)
        scores = self.negative_outlier_factor_ = self._scores_of(found)
        share = self.contamination
        is_auto = isinstance(share, str)
        self.offset_ = _AUTO_OFFSET if is_auto else float(np.percentile(scores, 100 * float(share)))

    def _distinct_distances(self, crowded: Array) -> Array:
        """Return how far each of these rows is from the k-th nearest other location.

        Each has k copies or more, and so a k-th distance of 0 and no finite density. This is the
        k-distinct-distance of Breunig and others (2000). It stops short of the farthest few rows,
        since an outlier that set the reach of all the others would seem to be as dense as they are.
        """
        fitted, k, n_threads = self._fitted, self.n_neighbors_, thread_count(self.n_jobs)
        rows = to_host(fitted.rows)
        # Equal rows of a graph store equal distances, but need not be near one another.
        is_graph = fitted.choice.kind.is_precomputed and isinstance(rows, SparseRows)
        firsts = np.arange(len(rows)) if is_graph else first_copies(rows, n_threads)
        sizes = np.bincount(firsts, minlength=len(rows))
        n_reachable = len(rows) - min(k, len(rows) // 10)
        asking, places = np.unique(firsts[crowded], return_inverse=True)
        eligible, radii = only_rows(sizes > 0, len(asking)), np.full(len(asking), np.inf)
        request = Request(rows[asking], k, n_threads, radii, eligible, is_filtered=True)
        reaches, unsettled, depth = np.zeros(len(asking)), np.arange(len(asking)), k + 1
        # Rows that differ may be at distance 0 too, as multiples of a row are under the cosine.
        while len(unsettled):
            again = request.of_queries(unsettled)._replace(k=min(depth, len(rows)))
            goes_on = np.zeros(len(unsettled), bool)
            for span, (distances, found) in fitted.unchecked_blocks(again):
                is_found = np.isfinite(distances)
                own_sizes = sizes.take(found, mode="clip") * is_found
                n_rows, is_apart = own_sizes.cumsum(axis=1), is_found & (distances > 0)
                n_locations = is_apart.cumsum(axis=1)
                is_reached = is_apart & (n_locations <= k) & (n_rows - own_sizes < n_reachable)
                reaches[unsettled[span]] = distances.max(axis=1, where=is_reached, initial=0)
                is_short = (n_locations[:, -1] < k) & (n_rows[:, -1] < n_reachable)
                goes_on[span] = is_short & is_found[:, -1]
                if is_graph and (is_short & ~is_found[:, -1]).any():
                    raise ValueError(
                        f"A row with {k} copies or more is measured to the {k} nearest rows beyond "
                        "them, but this graph does not store those. Build it with more neighbours."
                    )
            unsettled, depth = unsettled[goes_on], 4 * depth
        return reaches[places]

    def _densities_of(self, found: Neighbors) -> Array:
        """Return one over each query's mean reachability distance."""
        if np.isinf(found.distances[:, -1]).any():
            raise ValueError("A row has no outlier factor if its neighbours are infinitely far.")
        reaches = np.maximum(found.distances, self._k_distances[found.rows])
        return 1.0 / (_mean_in_order(reaches) + _LEAST_REACH)

    def _scores_of(self, found: Neighbors) -> Array:
        return -_mean_in_order(self._densities[found.rows] / self._densities_of(found)[:, None])

    def _scores(self, X: Any) -> Array:
        self._check_fitted()
        if X is None:
            return self.negative_outlier_factor_.copy()
        request = (model := self._snapshot())._request(X)._replace(k=self.n_neighbors_)
        blocks = model._fitted.nearest_blocks(request)
        return np.concatenate([self._scores_of(found) for _, found in blocks])

    def _saved_state(self) -> dict[str, Any]:
        table = np.stack([self._k_distances, self._densities, self.negative_outlier_factor_])
        learned = {"densities": table, "n_neighbors": self.n_neighbors_, "offset": self.offset_}
        return super()._saved_state() | learned

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        table = saved_array(state, "densities", np.float64, (3, self.n_samples_fit_))
        self._k_distances, self._densities, self.negative_outlier_factor_ = table
        self.n_neighbors_ = neighbor_count(state["n_neighbors"], 0, self.n_samples_fit_, True)
        self.offset_ = float(state["offset"])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "outlier_detector"
        return tags


def _mean_in_order(values: Array) -> Array:
    """Average each row from first to last, as a vote does, so that every machine agrees."""
    return values.cumsum(axis=1)[:, -1] / values.shape[1]  # type: ignore[no-any-return]
