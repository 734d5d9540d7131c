"""Scores gathered chunk by chunk, which equal those of `knn_numba.metrics` on all the rows."""

import math

import numpy as np

from knn_numba.estimator.scores import area_under_curve, mean_recall, r2_of
from knn_numba.runtime.arrays import Array


class Curve:
    """One class's ROC curve: at each distinct share, the rows of that class and of the others."""

    def __init__(self) -> None:
        self._parts = [np.empty((3, 0))]  # Shares, positives and negatives. The first is merged.
        self._pending = 0

    def add(self, shares: Array, positive: Array) -> None:
        self._parts.append(_merged(np.array([shares, positive, ~positive], np.float64)))
        self._pending += self._parts[-1].shape[1]
        if self._pending > self._parts[0].shape[1]:  # So the work stays in step with the rows.
            self._merge()

    def area(self) -> float | None:
        """Return the AUC, which needs rows of both kinds."""
        _, positives, negatives = self._merge()
        defined = positives.any() and negatives.any()
        return area_under_curve(positives, negatives) if defined else None

    def _merge(self) -> Array:
        self._parts, self._pending = [_merged(np.hstack(self._parts))], 0
        return self._parts[0]


def _merged(counts: Array) -> Array:
    shares, levels = np.unique(counts[0], return_inverse=True)
    return np.array([shares, *(np.bincount(levels, row, len(shares)) for row in counts[1:])])


class ClassTally:
    """Counts by true and predicted class. Codes from ``n_known`` up were never learned."""

    def __init__(self, n_known: int, n_classes: int) -> None:
        self.confusion = np.zeros((n_classes, n_classes), np.int64)
        self._curves = [Curve() for _ in range(n_known)]

    def add(self, truth: Array, shares: Array) -> None:
        np.add.at(self.confusion, (truth, shares.argmax(axis=1)), 1)
        for code, curve in enumerate(self._curves):
            curve.add(shares[:, code], truth == code)

    def scores(self) -> dict[str, float | None]:
        right, rows = self.confusion.diagonal(), self.confusion.sum(axis=1)
        areas = [area for curve in self._curves if (area := curve.area()) is not None]
        if len(self._curves) == 2 and not rows[2:].any():
            areas = areas[1:]  # Two classes share one curve.
        return {
            "accuracy": float(right.sum() / rows.sum()),
            "balanced_accuracy": mean_recall(right, rows),
            "auc": float(np.mean(areas)) if areas else None,
        }


class ErrorTally:
    """Sums of a regression's errors, and of the truth's spread about its mean.

    Sums of squares are kept as their roots, so that they stay in range wherever the values do.
    """

    def __init__(self) -> None:
        self._count, self._origin, self._mean = 0, 0.0, 0.0
        self._absolute = self._error_norm = self._spread_norm = 0.0

    def add(self, truth: Array, predicted: Array) -> None:
        errors = np.abs(truth - predicted)
        self._absolute += float(errors.sum())
        self._error_norm = math.hypot(self._error_norm, np.hypot.reduce(errors))
        if not self._count:
            self._origin = float(truth[0])  # A constant target then has no spread at all.
        shifted = truth - self._origin
        mean, count = float(shifted.mean()), self._count + len(truth)
        between = (mean - self._mean) * math.sqrt(self._count * len(truth) / count)
        self._spread_norm = math.hypot(self._spread_norm, np.hypot.reduce(shifted - mean), between)
        self._mean += (mean - self._mean) * (len(truth) / count)
        self._count = count

    def scores(self) -> dict[str, float | None]:
        root = self._error_norm / math.sqrt(self._count)
        unit = self._spread_norm or self._error_norm or 1.0
        error, spread = self._error_norm / unit, self._spread_norm / unit
        r2 = r2_of(np.array([error * error]), np.array([spread]))
        return {
            "r2": r2 if self._count > 1 else None,
            "mae": self._absolute / self._count,
            "mse": root * root,
            "rmse": root,
        }
