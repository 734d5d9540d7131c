"""The best split of one node, among every boundary between two values of the drawn features."""

import math
from typing import NamedTuple

from knn_numba.runtime.arrays import Array
from knn_numba.runtime.jit import helper, signed, subroutine, unsigned

MAX_DIGIT_BITS = 11  # The buckets stay in the first-level cache.

_FEW_KEYS = 48  # Up to here, comparing all pairs on vectors beats a radix sort's set-up.
_RANK_SHIFT = 32
_POSITION_MASK = (1 << _RANK_SHIFT) - 1


class Node(NamedTuple):
    """The targets of the node in hand. The first three are indexed by position in the node."""

    weights: Array  # float64 (n_rows,): whole numbers
    slots: Array  # uint32 (n_rows, n_outputs): where the row adds...
    amounts: Array  # float64 (n_rows, n_outputs): ...and what
    totals: Array  # float64 (n_slots,)


class Search(NamedTuple):
    """A search's settings and scratch space."""

    max_features: int
    min_samples_leaf: int
    x_log_x: Array  # float64, by weight, for entropy; empty for gini and squared error
    features: Array  # int32: a permutation, whose start is shuffled at each node
    random: Array  # uint64 (1,): the generator's state
    keys: Array  # int64 (2, n_rows): rank above position, and room to sort them
    buckets: Array  # uint32 (2 ** MAX_DIGIT_BITS,)
    left: Array  # float64 (n_slots,)


@helper
def best_split(
    ranks: Array, rows: Array, node: Node, weight: float, search: Search
) -> tuple[int, int, int, float]:
    """Return the feature, the rows just below and above the cut, and the weighted impurity lost.

    Features are drawn at random, past ``max_features`` only while none has allowed a split. The
    first of equally good splits wins. The feature is -1 if there is no split.
    """
    features, keys = search.features, search.keys
    best, best_feature, below, above = -math.inf, -1, 0, 0
    for n_drawn in range(len(features)):
        if n_drawn >= search.max_features and best_feature >= 0:
            break
        pick = n_drawn + _random_below(search.random, len(features) - n_drawn)
        feature = features[pick]
        features[pick], features[n_drawn] = features[n_drawn], feature
        low, high = _fill_keys(ranks[feature], rows, keys[0])
        if low == high:
            continue
        ordered = keys[_sort(keys, len(rows), low, high, search.buckets), : len(rows)]
        merit, cut = _best_cut(ordered, node, weight, search)
        if merit > best:
            best, best_feature = merit, feature
            below = signed(rows[ordered[cut - 1] & _POSITION_MASK])
            above = signed(rows[ordered[cut] & _POSITION_MASK])
    unsplit = _merit(node.totals, node.totals, weight, 0.0, node.slots.shape[1], search.x_log_x)
    return best_feature, below, above, max(best - unsplit, 0.0)


@helper
def _random_below(state: Array, bound: int) -> int:
    """Draw from the high bits of Knuth's 64-bit linear congruential generator."""
    state[0] = state[0] * unsigned(6364136223846793005) + unsigned(1442695040888963407)
    return signed((state[0] >> unsigned(32)) * unsigned(bound) >> unsigned(32))


@helper
def _fill_keys(ranks: Array, rows: Array, keys: Array) -> tuple[int, int]:
    """Write each row's key, and return the least and the greatest rank."""
    low, high = _POSITION_MASK, 0
    for position in range(len(rows)):
        rank = signed(ranks[rows[position]])
        keys[position] = rank << _RANK_SHIFT | position
        low, high = min(low, rank), max(high, rank)
    return low, high


@subroutine
def _sort(keys: Array, n_keys: int, low: int, high: int, buckets: Array) -> int:
    """Sort the start of ``keys[0]``, and return the row of ``keys`` that holds the result."""
    if n_keys <= _FEW_KEYS:
        for i in range(n_keys):
            key, n_smaller = keys[0, i], 0
            for j in range(n_keys):
                n_smaller += keys[0, j] < key
            keys[1, unsigned(n_smaller)] = key
        return 1
    n_bits = _bit_length(high - low)
    n_passes = -(-n_bits // min(_bit_length(n_keys) + 1, MAX_DIGIT_BITS))
    digit_bits = -(-n_bits // n_passes)
    mask, least = (1 << digit_bits) - 1, low << _RANK_SHIFT
    for step in range(n_passes):
        source, target = keys[step & 1], keys[~step & 1]
        shift = _RANK_SHIFT + step * digit_bits
        for digit in range(mask + 1):
            buckets[digit] = 0
        for i in range(n_keys):
            buckets[unsigned((source[i] - least) >> shift & mask)] += 1
        n_before = 0
        for digit in range(mask + 1):
            buckets[digit], n_before = n_before, n_before + buckets[digit]
        for i in range(n_keys):
            key = source[i]
            bucket = unsigned((key - least) >> shift & mask)
            place = buckets[bucket]
            target[place], buckets[bucket] = key, place + 1
    return n_passes & 1


@helper
def _bit_length(number: int) -> int:
    n_bits = 0
    while number >> n_bits:
        n_bits += 1
    return n_bits


@helper
def _best_cut(ordered: Array, node: Node, weight: float, search: Search) -> tuple[float, int]:
    """Move rows to the left one by one. Return the best merit, and the rows left of that cut."""
    weights, slots, amounts, totals = node
    left, n_outputs = search.left, slots.shape[1]
    for slot in range(len(left)):
        left[slot] = 0.0
    best, best_cut, left_weight = -math.inf, 0, 0.0
    for i in range(len(ordered) - search.min_samples_leaf):
        position = unsigned(ordered[i] & _POSITION_MASK)
        left_weight += weights[position]
        for output in range(n_outputs):
            left[slots[position, output]] += amounts[position, output]
        differs = (ordered[i] ^ ordered[i + 1]) >> _RANK_SHIFT
        if differs and i + 1 >= search.min_samples_leaf:
            right_weight = weight - left_weight
            merit = _merit(left, totals, left_weight, right_weight, n_outputs, search.x_log_x)
            if merit > best:
                best, best_cut = merit, i + 1
    return best, best_cut


@helper
def _merit(
    left: Array,
    totals: Array,
    left_weight: float,
    right_weight: float,
    n_outputs: int,
    x_log_x: Array,
) -> float:
    """Return minus the two sides' weighted impurity, but for a term that no split changes."""
    on_left = on_right = 0.0
    if len(x_log_x):
        for slot in range(len(left)):
            on_left += x_log_x[int(left[slot])]
            on_right += x_log_x[int(totals[slot] - left[slot])]
        sizes: float = x_log_x[int(left_weight)] + x_log_x[int(right_weight)]
        return on_left + on_right - n_outputs * sizes
    for slot in range(len(left)):
        right = totals[slot] - left[slot]
        on_left += left[slot] * left[slot]
        on_right += right * right
    return on_left / left_weight + on_right / max(right_weight, 1.0)
