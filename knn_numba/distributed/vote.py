"""The estimators' own vote, among neighbours that have brought their targets with them."""

from typing import NamedTuple

import numpy as np

from knn_numba.distributed.shard import Found
from knn_numba.estimator.targets import Labels
from knn_numba.neighbors.class_weight import ClassFactors
from knn_numba.neighbors.vote import (
    Ballots,
    Weights,
    cast_ballots,
    class_shares,
    elect,
    weighted_means,
    weighted_spreads,
)
from knn_numba.runtime.arrays import Array


class Vote(NamedTuple):
    """How neighbours are weighed. A regression has no ``classes``."""

    weights: Weights
    classes: list[Array]
    factors: ClassFactors | None

    def labels(self, found: Found) -> list[Array]:
        return [elect(*self._labelled(found))]

    def shares(self, found: Found) -> list[Array]:
        return class_shares(*self._labelled(found))

    def means(self, found: Found) -> list[Array]:
        return [weighted_means(*self._cast(found))]

    def means_and_spreads(self, found: Found) -> list[Array]:
        ballots, targets = self._cast(found)
        means = weighted_means(ballots, targets)
        weighted_spreads(ballots, targets, means, 1, spreads := np.empty_like(means))
        return [means, spreads]

    def _cast(self, found: Found) -> tuple[Ballots, Array]:
        """Weigh the neighbours, numbered afresh as the rows of a table of their own targets."""
        rows = np.arange(found.rows.size, dtype=np.int64).reshape(found.rows.shape)
        targets = found.targets.reshape(rows.size, -1)
        return cast_ballots(found.distances, rows, self.weights), targets

    def _labelled(self, found: Found) -> tuple[Ballots, Labels]:
        ballots, codes = self._cast(found)
        if self.factors is not None:
            ballots = self.factors.weigh(ballots, codes[:, 0])
        return ballots, Labels(self.classes, np.ascontiguousarray(codes.T))
