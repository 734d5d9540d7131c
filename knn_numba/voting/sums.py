"""Sums over tied rows that are exact, so that no bit depends on how the rows were gathered.

A sum is a long integer, held in *limbs* of 28 bits. Each limb is an int64, which has room for the
carries of 2**32 rows. Such sums can be added and subtracted limb by limb, so it does not matter in
which order the rows came, from which shard, or which other rows a filter removed. A sum is rounded
to float64 once, when it is complete.

The *sums* of some rows are one int64 vector. It holds their count, then the limbs of their total
weight, then for each output those of ``weight * amount``, and last those of ``weight * amount**2``.
An *amount* is a regressor's target.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from knn_numba.estimator.targets import Labels, Targets
from knn_numba.runtime.arrays import Array, read_only
from knn_numba.runtime.instructions import prefetch
from knn_numba.runtime.jit import helper, on_arrays, signed, subroutine, unsigned
from knn_numba.search.request import NO_ROW

_LIMB_BITS, _MANTISSA_BITS = 28, 53
_LIMB_MASK, _HALF_LIMB = (1 << _LIMB_BITS) - 1, 1 << _LIMB_BITS - 1
_CARRY_LIMBS = 2
_SPLITTER = 2.0**27 + 1  # Veltkamp's constant, which cuts a float64 into two halves.


class Range(NamedTuple):
    """The limbs ``low:high`` that some numbers occupy. Limb ``i`` counts units of 2**(28 * i)."""

    low: int = 0
    high: int = 0

    @classmethod
    def of(cls, values: Array | None) -> "Range":
        magnitudes = np.abs(np.empty(0) if values is None else values)
        if not (largest := magnitudes.max(initial=0)):
            return cls()
        smallest = magnitudes.min() or magnitudes.min(initial=largest, where=magnitudes > 0)
        lowest_bit, highest_bit = math.frexp(smallest)[1] - _MANTISSA_BITS, math.frexp(largest)[1]
        return cls(lowest_bit // _LIMB_BITS, -(-highest_bit // _LIMB_BITS))

    @classmethod
    def around(cls, ranges: Sequence["Range"]) -> "Range":
        return cls(min(each.low for each in ranges), max(each.high for each in ranges))


class Terms(NamedTuple):
    """What each training row adds to the sums of its tie, in the form that kernels take.

    Rows are summed together only if they are of one *kind*, which is to have the same label in
    every output. All the rows of a regressor are of one kind.
    """

    kinds: Array  # Each row's kind, numbered in the order of the labels. A regressor has none.
    n_kinds: int
    weights: Array  # Each row's weight. The array is empty if every row weighs 1.
    amounts: Array  # [row, output]. A classifier has no outputs here.
    with_squares: bool
    n_limbs: int  # The number of limbs in each sum.
    lowest_weight_bit: int
    lowest_amount_bit: int

    @classmethod
    def of(
        cls,
        targets: Targets,
        weights: Array | None,
        with_squares: bool,
        ranges: tuple[Range, Range] | None = None,
    ) -> "Terms":
        """Lay out the sums. Only those that have the same `ranges_of` can be added together."""
        of_weights, of_amounts = ranges or ranges_of(targets, weights)
        n_limbs = max(1, of_weights.high - of_weights.low) + _CARRY_LIMBS
        if isinstance(targets, Labels):
            (kinds, n_kinds), amounts = _kinds(targets), np.empty((0, 0))
            # Without weights a classifier needs only the count of the rows, and so no limbs.
            n_limbs *= weights is not None
        else:
            kinds, n_kinds, amounts = np.empty(0, np.int32), 1, targets.reshape(len(targets), -1)
            n_limbs += (1 + with_squares) * (of_amounts.high - of_amounts.low)
        return cls(
            read_only(kinds),
            n_kinds,
            read_only(np.empty(0) if weights is None else weights),
            read_only(amounts),
            with_squares,
            n_limbs,
            _LIMB_BITS * of_weights.low,
            _LIMB_BITS * of_amounts.low,
        )

    @property
    def width(self) -> int:
        """The length of a vector of sums."""
        n_outputs: int = self.amounts.shape[1]
        return 1 + self.n_limbs * (1 + n_outputs * (1 + self.with_squares))

    def kinds_of(self, rows: Array) -> Array:
        return self.kinds[rows] if len(self.kinds) else np.zeros(len(rows), np.int32)


def ranges_of(targets: Targets, weights: Array | None) -> tuple[Range, Range]:
    """Return the limbs that some rows' weights occupy, and those that their amounts do."""
    return Range.of(weights), Range.of(None if isinstance(targets, Labels) else targets)


def _kinds(labels: Labels) -> tuple[Array, int]:
    """Number the combinations of labels in their sorted order, and say how many there are."""
    if len(labels.classes) == 1:
        return labels.codes[0], len(labels.classes[0])
    kinds, n_kinds = np.zeros(labels.codes.shape[1], np.int64), 1
    for output, (known, codes) in enumerate(zip(*labels, strict=True), 1):
        kinds, n_kinds = kinds * len(known) + codes, n_kinds * len(known)
        if n_kinds >= 2**31 or output == len(labels.classes):
            distinct, kinds = np.unique(kinds, return_inverse=True)
            n_kinds = len(distinct)
    return kinds.astype(np.int32), n_kinds


@on_arrays(lambda terms, rows: None)
def prefetch_terms(terms: Terms, rows: Array) -> None:
    """Prefetch the labels or the amounts of these rows."""
    for row in rows:
        if row == NO_ROW:
            return
        if len(terms.kinds):
            prefetch(terms.kinds, row)
        else:
            prefetch(terms.amounts, (row, 0))


@helper
def _limbs(terms: Terms, number: int) -> slice:
    """Locate one of the sums that follow the count."""
    return slice(1 + number * terms.n_limbs, 1 + (number + 1) * terms.n_limbs)


@helper
def _add(limbs: Array, value: float, shift: int) -> None:
    """Add ``value * 2**shift``, which must be a whole number."""
    if value == 0:
        return
    bits = int(np.float64(value).view(np.int64))
    biased, sign = bits >> 52 & 0x7FF, 1 - 2 * (bits >> 63 & 1)
    mantissa = bits & (1 << 52) - 1 | min(biased, 1) << 52
    position = max(biased, 1) - 1075 + shift
    if position < 0:  # The bits that this drops are zeros.
        mantissa, position = mantissa >> -position, 0
    limb = signed(unsigned(position) // unsigned(_LIMB_BITS))
    offset = position - _LIMB_BITS * limb
    upper = mantissa >> _LIMB_BITS - offset
    limbs[limb] += sign * ((mantissa & _LIMB_MASK >> offset) << offset)
    limbs[limb + 1] += sign * (upper & _LIMB_MASK)
    limbs[limb + 2] += sign * (upper >> _LIMB_BITS)


@helper
def _exact_product(one: float, other: float) -> tuple[float, float]:
    """Return the rounded product of two numbers below 1 and its error, by Dekker's method."""
    one_high = _SPLITTER * one - (_SPLITTER * one - one)
    other_high = _SPLITTER * other - (_SPLITTER * other - other)
    one_low, other_low, product = one - one_high, other - other_high, one * other
    error = one_high * other_high - product + one_high * other_low + one_low * other_high
    return product, error + one_low * other_low


@subroutine
def _add_products(sums: Array, terms: Terms, row: int, weight: float) -> None:
    """Add a row's weight and its products. Exponents are kept apart, so that none overflows."""
    n_outputs, (weight, weight_shift) = terms.amounts.shape[1], math.frexp(weight)
    weight_shift -= terms.lowest_weight_bit
    _add(sums[_limbs(terms, 0)], weight, weight_shift)
    for output in range(n_outputs):
        amount, amount_shift = math.frexp(terms.amounts[row, output])
        amount_shift -= terms.lowest_amount_bit
        for part in _exact_product(weight, amount):
            _add(sums[_limbs(terms, 1 + output)], part, weight_shift + amount_shift)
            if terms.with_squares:
                squares = sums[_limbs(terms, 1 + n_outputs + output)]
                for piece in _exact_product(part, amount):
                    _add(squares, piece, weight_shift + 2 * amount_shift)


@helper
def add_row(sums: Array, terms: Terms, row: int, sign: int) -> None:
    """Add a row to some sums or, with a ``sign`` of -1, take it away."""
    sums[0] += sign
    if len(terms.weights) or terms.with_squares:
        _add_products(sums, terms, row, sign * (terms.weights[row] if len(terms.weights) else 1.0))
    else:
        for output in range(terms.amounts.shape[1]):
            amount = sign * terms.amounts[row, output]
            _add(sums[_limbs(terms, 1 + output)], amount, -terms.lowest_amount_bit)


@subroutine
def _rounded(limbs: Array) -> tuple[float, int]:
    """Return a sum as ``(value, shift)``, which stands for ``value * 2**shift``.

    The carries are propagated in place, which brings each limb within half the base of 0. A number
    has only one such form, so its rounding does not depend on how it was summed. A number that
    float64 can hold is returned exactly.
    """
    value, shift, scale, carry = 0.0, 0, 1.0, 0
    for limb in range(len(limbs)):
        total = limbs[limb] + carry
        carry = total + _HALF_LIMB >> _LIMB_BITS
        limbs[limb] = total - (carry << _LIMB_BITS)
        scale *= 2.0**-_LIMB_BITS
        if limbs[limb]:
            value, shift, scale = value * scale + limbs[limb], _LIMB_BITS * limb, 1.0
    return value, shift


@helper
def total_weight(sums: Array, terms: Terms) -> float:
    if not len(terms.weights):
        return float(sums[0])
    value, shift = _rounded(sums[_limbs(terms, 0)])
    return np.ldexp(value, shift + terms.lowest_weight_bit)  # type: ignore[no-any-return]


@helper
def total_amount(sums: Array, terms: Terms, output: int, exponent: int) -> float:
    """Return the weighted sum of an output's amounts, divided by ``2**exponent``."""
    value, shift = _rounded(sums[_limbs(terms, 1 + output)])
    lowest_bit = terms.lowest_weight_bit + terms.lowest_amount_bit
    return np.ldexp(value, shift + lowest_bit - exponent)  # type: ignore[no-any-return]


@subroutine
def deviation(sums: Array, terms: Terms, output: int, product: Array) -> float:
    """Return the standard deviation of an output's amounts, once `total_amount` has been taken.

    The variance is a small difference of large products, so it too is worked out exactly, in the
    scratch space ``product``. That must have twice as many limbs as a sum.
    """
    weights, amounts = sums[_limbs(terms, 0)], sums[_limbs(terms, 1 + output)]
    squares = sums[_limbs(terms, 1 + terms.amounts.shape[1] + output)]
    weight, weight_shift = _rounded(weights)
    _rounded(squares)
    for limb in range(len(product)):
        product[limb] = 0
    for i in range(terms.n_limbs):
        if weights[i] or amounts[i]:
            for j in range(terms.n_limbs):
                product[i + j] += weights[i] * squares[j] - amounts[i] * amounts[j]
    value, shift = _rounded(product)
    shift = shift // 2 - weight_shift + terms.lowest_amount_bit
    return np.ldexp(math.sqrt(value) / weight, shift)  # type: ignore[no-any-return]


class TieSums(NamedTuple):
    """The sums of some queries' ties at the k-th distance, with an entry for each kind of row.

    A query's entries are adjacent, and in the order of their kinds.
    """

    queries: Array
    examples: Array  # A training row that is of the entry's kind.
    sums: Array  # [entry, position]

    @classmethod
    def none(cls, terms: Terms) -> "TieSums":
        return cls(*(np.empty(shape, np.int64) for shape in (0, 0, (0, terms.width))))

    @classmethod
    def joined(cls, parts: Sequence["TieSums"]) -> "TieSums":
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))

    def merged(self, kinds: Array) -> "TieSums":
        """Sort entries of these ``kinds``, and add up those that have the same query and kind."""
        keys = self.queries << 32 | kinds
        if (keys[:-1] < keys[1:]).all():
            return self
        order = np.argsort(keys, kind="stable")
        starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        firsts, sums = order[starts], self.sums.take(order, axis=0)
        if len(starts) < len(order):
            sums = np.add.reduceat(sums, starts)
        return TieSums(self.queries[firsts], self.examples[firsts], sums)
