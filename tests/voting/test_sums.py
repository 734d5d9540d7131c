"""The sums of a tie's rows, against Python's exact fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest

from knn_numba.search.request import Neighbors
from knn_numba.voting.subtotals import subtotal_ties
from knn_numba.voting.sums import Range, Terms, TieSums

rng = np.random.default_rng(0)
AMOUNTS = {
    "ordinary": rng.standard_normal(40),
    "far from zero": 1e9 + rng.random(40) / 1000,
    "cancelling": np.r_[1e300, rng.random(38), -1e300],
    "of every size": rng.choice([-1, 1], 40) * 10.0 ** rng.uniform(-300, 300, 40),
    "subnormal": rng.integers(99, size=40) * 5e-324,
    "equal": np.full(40, 0.1),
    "zero": np.zeros(40),
}
WEIGHTS = {"none": None, "ordinary": rng.random(40), "extreme": 10.0 ** rng.uniform(-100, 100, 40)}


def summed(amounts, weights, order, ranges=None):
    """Return the weight, the mean and the deviation of one tie that has these rows."""
    found = Neighbors(np.zeros((1, len(order))), order[None])
    terms = Terms.of(amounts, weights, True, ranges)
    subtotals = subtotal_ties(found, 1, terms, TieSums.none(terms), 1)
    scaled_weight, total, deviation = (each.item() for each in subtotals.amounts)
    return subtotals.weights.item(), total / scaled_weight, deviation


@pytest.mark.parametrize("weights", WEIGHTS.values(), ids=WEIGHTS)
@pytest.mark.parametrize("amounts", AMOUNTS.values(), ids=AMOUNTS)
def test_a_tie_is_summed_exactly_and_rounded_once(amounts, weights):
    exact = [Fraction(w) for w in (np.ones(40) if weights is None else weights)]
    pairs = list(zip(exact, map(Fraction, amounts), strict=True))
    mean = sum(w * y for w, y in pairs) / sum(exact)
    variance = sum(w * (y - mean) ** 2 for w, y in pairs) / sum(exact)
    deviation = Fraction(math.isqrt(int(variance * 4**1200)), 2**1200)
    found = summed(amounts, weights, np.arange(40))
    assert found == pytest.approx([*map(float, (sum(exact), mean, deviation))], 5e-16, 1e-323)

    assert summed(amounts, weights, rng.permutation(40)) == found
    widest = Range() if weights is None else Range(-15, 13), Range(-41, 37)
    assert summed(amounts, weights, np.arange(40), widest) == found
