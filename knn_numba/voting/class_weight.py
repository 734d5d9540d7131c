"""Making some classes' votes count for more than others'."""

from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from knn_numba.estimator.targets import Labels
from knn_numba.estimator.validation import InvalidParameterError
from knn_numba.runtime.arrays import Array, read_only
from knn_numba.runtime.jit import kernel
from knn_numba.runtime.threads import spans
from knn_numba.search.request import Eligible, is_eligible

ClassWeight: TypeAlias = Mapping[Any, float] | str | None

# With weights in this range, a query's total vote stays positive and finite.
LEAST_WEIGHT, MOST_WEIGHT = 1e-100, 1e100
_BLOCK_COUNTS, _BLOCK_ROWS = 2**20, 2**27


def class_factors(choice: ClassWeight, classes: list[Array]) -> Array | None:
    """Read a ``class_weight``, given each output's classes.

    Return the factor for each class's votes, or None for "balanced", which divides by class size.
    """
    if len(classes) > 1:
        raise ValueError(f"class_weight needs one column of labels, but y has {len(classes)}.")
    if isinstance(choice, str) and choice == "balanced":
        return None
    if not isinstance(choice, Mapping):
        raise InvalidParameterError(
            f"class_weight must be a dict, 'balanced' or None, got {choice!r}."
        )
    for label, weight in choice.items():
        if not (isinstance(weight, Real) and LEAST_WEIGHT <= float(weight) <= MOST_WEIGHT):
            raise InvalidParameterError(
                f"class_weight must hold positive numbers, from {LEAST_WEIGHT} to {MOST_WEIGHT}, "
                f"but that of {label!r} is {weight!r}."
            )
    known = classes[0]
    # As in scikit-learn, an unknown label is an error only if some class has no weight. Otherwise
    # these rows may be a fold that happens to lack that class.
    unweighted = [label for label in known if label not in choice]
    if unweighted and len(known) - len(unweighted) < len(choice):
        stray = next(label for label in choice if label not in set(known))
        raise ValueError(
            f"class_weight names {stray!r}, which is not among the classes "
            f"{np.array2string(known, separator=', ', threshold=12)}."
        )
    return np.array([choice.get(label, 1.0) for label in known], np.float64)


def class_sizes(labels: Labels, weights: Array | None) -> Array:
    """Return the total weight of each class of the first output. Without weights, count rows."""
    if weights is None:
        return labels.counts()
    order = np.argsort(weights)  # Summed in this order, the bits do not depend on that of the rows.
    return np.bincount(labels.codes[0][order], weights[order], len(labels.classes[0]))


def eligible_in_class(
    among: Eligible, labels: Labels, weights: Array | None, queries: Array, codes: Array
) -> Array:
    """Return the size of the class ``codes[i]`` among the rows eligible for ``queries[i]``."""
    sizes = np.empty(len(codes))
    for here, which, totals in _eligible_sizes(among, labels, weights, queries):
        sizes[here] = totals[which, codes[here]]
    return sizes


def largest_class(among: Eligible, labels: Labels, weights: Array | None, queries: Array) -> Array:
    """Return the first of the largest classes among each query's rows, or -1 if it has none."""
    codes = np.empty(len(queries), np.int64)
    for here, which, totals in _eligible_sizes(among, labels, weights, queries):
        codes[here] = np.where(totals.any(axis=1), totals.argmax(axis=1), -1)[which]
    return codes


def _eligible_sizes(
    among: Eligible, labels: Labels, weights: Array | None, queries: Array
) -> Iterator[tuple[Array, Array, Array]]:
    """Compute the `class_sizes` among the rows that are eligible for each of the ``queries``.

    The work is done in blocks. Each block yields a mask of the queries that it covers, the row of
    each such query in a table of sizes, and that table.
    """
    codes, n_classes = labels.codes[0], len(labels.classes[0])
    if weights is None:
        weights = np.ones(len(codes))
    else:
        order = np.argsort(weights)
        among, codes, weights = among.of_rows(order), codes[order], weights[order]
    wanted = among.ranges.reshape(len(among.ranges), -1)
    # Queries with the same conditions have the same sizes, which are computed only once.
    _, distinct, alike = np.unique(wanted, True, True, axis=0)
    owners = alike.ravel()[queries]
    block = max(1, min(_BLOCK_COUNTS // n_classes, _BLOCK_ROWS // len(codes)))
    for span in spans(len(distinct), block):
        totals = np.zeros((span.stop - span.start, n_classes))
        _weigh_eligible(among, distinct[span], read_only(codes), weights, totals)
        here = (span.start <= owners) & (owners < span.stop)
        yield here, owners[here] - span.start, totals


@kernel
def _weigh_eligible(
    eligible: Eligible, queries: Array, codes: Array, weights: Array, totals: Array
) -> None:
    """Add to ``totals[i, code]`` the weights of that class's rows eligible for ``queries[i]``."""
    for at, query in enumerate(queries):
        for row in range(len(codes)):
            totals[at, codes[row]] += weights[row] * is_eligible(eligible, query, row)
