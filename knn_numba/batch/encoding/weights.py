"""How much each of a table's features counts in a distance."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Self

import numpy as np

from knn_numba.batch.encoding.features import Feature
from knn_numba.batch.errors import as_typed
from knn_numba.batch.parsing.counters import COUNTS_ROWS
from knn_numba.batch.parsing.training_set import TrainingSet
from knn_numba.batch.reading.table import name_key
from knn_numba.batch.wording import listing
from knn_numba.distances.resolve import choose_metric
from knn_numba.model_selection.weighting.columns import ColumnWeights
from knn_numba.runtime.arrays import Array

NORMS = ("euclidean", "manhattan", "chebyshev", "minkowski", "sqeuclidean")

# Any other metric undoes the stretching of a column, or loses its meaning by it.
_WEIGHABLE = (*NORMS, "braycurtis", "correlation", "cosine", "inner_product", "nan_euclidean")
_LEAST, _MOST = 1e-30, 1e30


@dataclass(frozen=True)
class FeatureWeights:
    """`ColumnWeights` by the names of features. It has all of a table's, or none if all are 1."""

    by_name: dict[str, float] = field(default_factory=dict)
    mixed: Sequence[str] = ()
    mixing: Array = field(default_factory=lambda: np.empty((0, 0)))

    def __bool__(self) -> bool:
        return bool(self.by_name)

    @classmethod
    def given(cls, training: TrainingSet, weights: Mapping[Any, float] | None) -> Self:
        """Check a user's weights. A feature that they do not name has the weight 1."""
        names = [column.name for column in training.columns]
        found: dict[str, float] = {}
        for typed, weight in (weights or {}).items():
            alike = [name for name in names if name_key(name) == name_key(str(typed))]
            if (name := max(alike, key=str(typed).__eq__, default=None)) is None:
                if training.schema.unused.get(str(typed)) == COUNTS_ROWS:
                    raise ValueError(
                        f"--weight names {typed!r}, which is unused since {COUNTS_ROWS}. "
                        f"To use it, say {as_typed([('--numeric', str(typed))])}."
                    )
                raise ValueError(
                    f"--weight names {typed!r}, which is not among the features {listing(names)}."
                )
            if name in found:
                raise ValueError(f"--weight gives {name!r} two weights.")
            if not (isinstance(weight, Real) and (weight == 0 or _LEAST <= float(weight) <= _MOST)):
                raise ValueError(
                    f"The weight of {name!r} must be 0, or from {_LEAST} to {_MOST}; "
                    f"got {weight!r}."
                )
            found[name] = abs(float(weight))
        if len(found) == len(names) and not any(found.values()):
            raise ValueError("--weight gives every feature the weight 0, which leaves no distance.")
        return cls.of(dict.fromkeys(names, 1.0) | found)

    @classmethod
    def of(cls, by_name: dict[str, float], *mixture: Any) -> Self:
        return cls(by_name, *mixture) if set(by_name.values()) != {1} else cls()

    def weight_of(self, name: str) -> float:
        return self.by_name.get(name, 1.0)

    def ranked(self) -> dict[str, float]:
        """Return the weights from the largest down."""
        return dict(sorted(self.by_name.items(), key=lambda item: -item[1]))

    def describe(self, name: str) -> str:
        """Begin the description of a feature's preparation."""
        mixed = ", mixed" if name in self.mixed else ""
        return f"weight {self.weight_of(name):.3g}{mixed}; " if self else ""

    def check_metric(self, metric: Any) -> None:
        if self and not callable(metric) and choose_metric(metric).kind.name not in _WEIGHABLE:
            raise ValueError(
                f"Columns cannot be weighted for the metric {metric}. Leave some out with --drop, "
                f"or choose from {', '.join(_WEIGHABLE)}."
            )

    def without_zeros(self, training: TrainingSet) -> TrainingSet:
        """Make unused columns of the features that weigh nothing."""
        zeros = {name: "its weight is 0" for name, weight in self.by_name.items() if not weight}
        columns = [column for column in training.columns if column.name not in zeros]
        schema = replace(training.schema, unused=zeros | training.schema.unused)
        return replace(training, columns=columns, schema=schema)

    def of_columns(self, features: Sequence[Feature]) -> ColumnWeights:
        """Spread the weights over the columns that these features are encoded as."""
        names = [feature.name for feature in features for _ in range(feature.width)]
        mixed = np.flatnonzero(np.isin(names, self.mixed))
        return ColumnWeights(np.array(list(map(self.weight_of, names))), mixed, self.mixing)

    def to_json(self) -> dict[str, Any]:
        mixture = {"mixed": list(self.mixed), "mixing": self.mixing.tolist()}
        return {"column_weights": self.by_name} | mixture

    @classmethod
    def from_json(cls, saved: dict[str, Any], features: Sequence[Feature]) -> Self:
        by_name = {name: float(each) for name, each in saved["column_weights"].items()}
        mixed = list(map(str, saved["mixed"]))
        mixing = np.array(saved["mixing"], np.float64) if mixed else np.empty((0, 0))
        weights = cls(by_name, mixed, mixing)
        if not all(0 < weights.weight_of(feature.name) < math.inf for feature in features):
            raise ValueError("the weights of the columns make no sense")
        if mixed:
            weights.of_columns([each for each in features if each.kind != "text"]).check()
        return weights


EQUAL_WEIGHTS = FeatureWeights()
