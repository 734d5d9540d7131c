"""Prediction intervals, calibrated conformally on leave-one-out residuals.

A row's *score* is its residual over its *scale*: the spread of its neighbours' targets, plus a
floor that keeps neighbours who agree by chance from promising too much. A new row that is drawn as
the training rows were is as likely to have any rank among their scores, so the score at the rank of
the coverage, times the new row's scale, is its margin.
"""

import math
from fractions import Fraction
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from knn_numba.estimator.validation import InvalidParameterError
from knn_numba.neighbors.fitted import FittedRows
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.gpu_arrays import to_host
from knn_numba.search.equal_rows import row_hashes
from knn_numba.voting.polls import polls
from knn_numba.voting.pools import targets_by_row
from knn_numba.voting.vote import Vote

_MOST_ROWS = 20_000  # These fix a coverage of 0.9 to within a standard error of 0.002.
_FLOOR = 2.0  # Mean absolute residuals, over the root of k: a spread of few rows is less sure.
_SLACK = 1 + 2.0**-40  # Whole-number targets often lie on an end, and rounding must not lose them.


class Margins(NamedTuple):
    """The rule for one coverage, with a value for each output."""

    score: Array
    floor: Array

    def around(self, means: Array, spreads: Array) -> tuple[Array, Array]:
        """Return the low and the high ends for predictions with these spreads."""
        margins = self.score * (spreads + self.floor)
        return means - margins, means + margins


def margins_for(fitted: FittedRows, vote: Vote, k: int, coverage: Any) -> Margins:
    """Return the margins of a regressor's vote among k, which is calibrated when first asked."""
    if not (isinstance(coverage, Real) and 0 < float(coverage) < 1):
        raise InvalidParameterError(
            f"coverage must be a share between 0 and 1, such as 0.9, got {coverage!r}."
        )
    # The function is kept with the result, so that no other can take its id.
    weights = id(vote.weights) if callable(vote.weights) else vote.weights
    _, (scores, floor) = fitted.derived(
        ("calibration", k, weights, vote.ties), lambda: (vote.weights, _calibrate(fitted, vote, k))
    )
    rank = math.ceil((len(scores) + 1) * Fraction(str(float(coverage))))
    if rank > len(scores):
        raise ValueError(
            f"A coverage of {coverage} cannot be calibrated on {len(scores):,} training rows, "
            f"which allow at most {len(scores)}/{len(scores) + 1}."
        )
    return Margins(scores[rank - 1] * _SLACK, floor)


def _calibrate(fitted: FittedRows, vote: Vote, k: int) -> tuple[Array, Array]:
    """Return the rising scores of some training rows, and the floor."""
    rows, request = _sample(fitted, vote), fitted.request(None, k, vote.n_threads)
    if k >= fitted.segments.n_rows or len(rows) < 2:
        raise ValueError(
            f"An interval is calibrated by leaving each training row out, so it needs more than "
            f"n_neighbors = {k} of them, and two that have a weight."
        )
    request = request._replace(queries=to_host(request.queries)).of_queries(rows)
    truth = np.asarray(vote.targets)[rows]
    means, spreads = np.empty_like(truth), np.empty_like(truth)
    for poll in polls(fitted, request, vote, leave_out=False):
        means[poll.span] = (ballots := poll.ballots(vote)).predictions()
        spreads[poll.span] = ballots.spreads(means[poll.span])
    residuals = np.abs(truth - means)
    floor = _FLOOR / math.sqrt(k) * residuals.mean(axis=0)
    scores = np.divide(residuals, spreads + floor, out=np.zeros_like(truth), where=residuals > 0)
    return np.sort(scores, axis=0), floor


def _sample(fitted: FittedRows, vote: Vote) -> Array:
    """Choose among the rows that have a weight, evenly and by their contents alone."""
    amounts, weights = targets_by_row(vote.targets), vote.row_weights
    known = amounts if weights is None else np.column_stack([amounts, weights])
    order = np.argsort(row_hashes(to_host(fitted.rows)) + 3 * row_hashes(known), kind="stable")
    order = order if weights is None else order[weights[order] > 0]
    count = min(len(order), _MOST_ROWS)
    sample: Array = order[np.arange(count) * len(order) // count]
    return sample
