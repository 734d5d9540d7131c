"""SciPy's metrics for rows of truth values. Any value other than 0 is true.

Each depends only on how many columns are true in the query alone, in the row alone, and in both.
Those counts are exact however a search gets them, so `of_counts` gives the bits of `distance`.
"""

from knn_numba.distances.metric import Metric, Parameters
from knn_numba.distances.summation import Columnwise, add, finish
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.jit import dispatched
from knn_numba.runtime.vector import Lanes, maximum, select

# Yule packs two counts into one float64 total, as ``only_query + _RADIX * only_row``. Up to this
# width the packed total is exact, and so is the product of any two counts.
_YULE_WIDTH = 2**26
_RADIX = 2.0 * _YULE_WIDTH
_ROUNDER = 2.0**52  # Adding and then subtracting this rounds a smaller number to a whole one.


class Boolean(Columnwise):
    """The first total counts the columns that differ, and the second those true in either row."""

    def terms(self, q: Lanes, x: Lanes, weight: float) -> tuple[Lanes, Lanes]:
        in_query = select(q != 0.0, 1.0, 0.0)
        return select(x != 0.0, 1.0 - in_query, in_query), select(x != 0.0, 1.0, in_query)

    def of_counts(self, only_query: Lanes, only_row: Lanes, both: Lanes) -> Lanes:
        """Return the distance between rows that have these numbers of true columns."""
        return finish(self, only_query + only_row, only_query + only_row + both)


of_counts = dispatched(Boolean.of_counts)


class Jaccard(Boolean):
    """Of the columns where either row is true, the share where only one is; 0 if none."""

    name = "jaccard"
    obeys_triangle_inequality = True

    def finish(self, first: Lanes, second: Lanes) -> Lanes:
        return first / maximum(second, 1.0)


class Dice(Boolean):
    """As `Jaccard`, but a column where both rows are true counts twice."""

    name = "dice"

    def finish(self, first: Lanes, second: Lanes) -> Lanes:
        return first / maximum(second + second - first, 1.0)


class SokalSneath(Boolean):
    """As `Jaccard`, but a column where the rows differ counts twice."""

    name = "sokalsneath"
    obeys_triangle_inequality = True

    def finish(self, first: Lanes, second: Lanes) -> Lanes:
        return 2.0 * first / maximum(second + first, 1.0)


class RogersTanimoto(Boolean):
    """The share of all columns where the rows differ, each of which counts twice."""

    name = "rogerstanimoto"
    obeys_triangle_inequality = True

    def finish(self, first: Lanes, second: Lanes) -> Lanes:
        return 2.0 * first / (first + len(self.weights))


class RussellRao(Boolean):
    """The share of columns that are not true in both rows. A row is not at 0 from itself."""

    name = "russellrao"

    def finish(self, first: Lanes, second: Lanes) -> Lanes:
        return (len(self.weights) - (second - first)) / len(self.weights)


class Yule(Boolean):
    """One minus Yule's Q, which needs all three counts. Two are packed into the first total."""

    name = "yule"

    @classmethod
    def build(cls, given: Parameters, rows: Array) -> Metric:
        if rows.shape[1] > _YULE_WIDTH:
            raise ValueError(f"yule takes up to {_YULE_WIDTH:,} columns, got {rows.shape[1]:,}.")
        return super().build(given, rows)

    def terms(self, q: Lanes, x: Lanes, weight: float) -> tuple[Lanes, Lanes]:
        in_query = select(q != 0.0, 1.0, 0.0)
        packed = select(x != 0.0, select(q != 0.0, 0.0, _RADIX), in_query)
        return packed, select(x != 0.0, in_query, 0.0)

    def finish(self, first: Lanes, second: Lanes) -> Lanes:
        only_row = add(first / _RADIX, _ROUNDER) - _ROUNDER
        return of_counts(self, add(first, only_row * -_RADIX), only_row, second)

    def of_counts(self, only_query: Lanes, only_row: Lanes, both: Lanes) -> Lanes:
        neither = len(self.weights) - (only_query + only_row + both)
        discordant = only_query * only_row
        return 2.0 * (discordant / maximum(add(both * neither, discordant), 1.0))
