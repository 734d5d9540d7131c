"""The best split of one node, among every boundary between two values of the drawn features."""

import math
from typing import NamedTuple

from knn_numba.runtime.arrays import Array
from knn_numba.runtime.jit import helper, signed, subroutine, unsigned

_MAX_DIGIT_BITS = 11
N_BUCKETS = 1 << _MAX_DIGIT_BITS  # They stay in the first-level cache.

_CELLS_PER_ROW = 6  # Up to here, clearing and scanning bins costs less than sorting.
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
    features: Array  # int32: a permutation, which each node shuffles further
    random: Array  # uint64 (1,): the generator's state
    keys: Array  # int64 (2, n_rows): rank above position, and room to sort them
    buckets: Array  # uint32 (N_BUCKETS,)
    bins: Array  # float64 (N_BUCKETS or fewer, 2 + n_slots): a rank's rows, weight and sums
    side: Array  # float64 (n_slots,): the sums on one side of a cut


class Cut(NamedTuple):
    """A boundary, given by the positions in the node of a row just below it and one just above."""

    merit: float  # From `best_split`, the weighted impurity that it takes away.
    below: int
    above: int


@helper
def best_split(
    ranks: Array, rows: Array, node: Node, weight: float, n_constant: int, search: Search
) -> tuple[int, Cut, int]:
    """Return the best feature, or -1 if none allows a split; its cut; and the new ``n_constant``.

    Features are drawn at random, past ``max_features`` only while none has allowed a split, and the
    first of equally good ones wins. The first ``n_constant`` of ``search.features`` are known to be
    constant. They stay in place, and those found here join them, for the node's descendants.
    """
    features, keys = search.features, search.keys
    best, best_feature = Cut(-math.inf, 0, 0), -1
    n_seen = n_constant
    for n_drawn in range(len(features)):
        if n_drawn >= search.max_features and best_feature >= 0:
            break
        pick = n_seen + _random_below(search.random, len(features) - n_drawn)
        if pick >= len(features):  # One of the known constants, which uses up a draw.
            continue
        feature = features[pick]
        features[pick], features[n_seen] = features[n_seen], feature
        n_seen += 1
        low, high = _fill_keys(ranks[feature], rows, keys[0])
        if low == high:
            features[n_seen - 1], features[n_constant] = features[n_constant], feature
            n_constant += 1
            continue
        n_cells = (high - low + 1) * search.bins.shape[1]
        if high - low < len(search.bins) and n_cells <= _CELLS_PER_ROW * len(rows):
            cut = _cut_bins(keys[0, : len(rows)], low, high, node, weight, search)
        else:
            ordered = keys[_sort(keys, len(rows), low, high, search.buckets), : len(rows)]
            cut = _cut_rows(ordered, node, weight, search)
        if cut.merit > best.merit:
            best, best_feature = cut, feature
    unsplit = _merit(node.totals, node.totals, weight, weight, node.slots.shape[1], search.x_log_x)
    return best_feature, Cut(max(best.merit - unsplit, 0.0), best.below, best.above), n_constant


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
    n_passes = -(-n_bits // min(_bit_length(n_keys) + 1, _MAX_DIGIT_BITS))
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
def _cut_rows(ordered: Array, node: Node, weight: float, search: Search) -> Cut:
    """Find the best cut by moving sorted rows to the left one at a time."""
    weights, slots, amounts, totals = node
    left, n_outputs = search.side, slots.shape[1]
    clear(left)
    best, left_weight = Cut(-math.inf, 0, 0), 0.0
    for i in range(len(ordered) - search.min_samples_leaf):
        position = ordered[i] & _POSITION_MASK
        left_weight += weights[position]
        for output in range(n_outputs):
            left[slots[position, output]] += amounts[position, output]
        differs = (ordered[i] ^ ordered[i + 1]) >> _RANK_SHIFT
        if differs and i + 1 >= search.min_samples_leaf:
            merit = _merit(left, totals, left_weight, weight, n_outputs, search.x_log_x)
            if merit > best.merit:
                best = Cut(merit, position, ordered[i + 1] & _POSITION_MASK)
    return best


@helper
def _cut_bins(keys: Array, low: int, high: int, node: Node, weight: float, search: Search) -> Cut:
    """Find the best cut without sorting, by summing the rows of each rank in a bin.

    Bins move across from the top, so the lowest, with most of a sparse column, needs no sums.
    """
    weights, slots, amounts, totals = node
    bins, members, upper, n_outputs = search.bins, search.buckets, search.side, slots.shape[1]
    for rank in range(high - low + 1):
        clear(bins[rank])
    for position in range(len(keys)):
        place = unsigned((keys[position] >> _RANK_SHIFT) - low)
        members[place] = position
        if place:
            bins[place, 0] += 1
            bins[place, 1] += weights[position]
            for output in range(n_outputs):
                bins[place, 2 + slots[position, output]] += amounts[position, output]
    clear(upper)
    best, n_upper, upper_weight, above = Cut(-math.inf, 0, 0), 0.0, 0.0, 0
    for rank in range(high - low, -1, -1):
        if rank and not bins[rank, 0]:
            continue
        if min(n_upper, len(keys) - n_upper) >= search.min_samples_leaf:
            merit = _merit(upper, totals, upper_weight, weight, n_outputs, search.x_log_x)
            if merit >= best.merit:
                best = Cut(merit, signed(members[rank]), above)
        n_upper += bins[rank, 0]
        upper_weight += bins[rank, 1]
        for slot in range(len(upper)):
            upper[slot] += bins[rank, 2 + slot]
        above = signed(members[rank])
    return best


@helper
def clear(sums: Array) -> None:
    for i in range(len(sums)):
        sums[i] = 0.0


@helper
def _merit(
    side: Array, totals: Array, side_weight: float, weight: float, n_outputs: int, x_log_x: Array
) -> float:
    """Return minus the weighted impurity of a side and of the rest, plus a constant of the node."""
    on_side = on_rest = 0.0
    if len(x_log_x):
        for slot in range(len(side)):
            on_side += x_log_x[int(side[slot])]
            on_rest += x_log_x[int(totals[slot] - side[slot])]
        sizes: float = x_log_x[int(side_weight)] + x_log_x[int(weight - side_weight)]
        return on_side + on_rest - n_outputs * sizes
    for slot in range(len(side)):
        rest = totals[slot] - side[slot]
        on_side += side[slot] * side[slot]
        on_rest += rest * rest
    return on_side / side_weight + on_rest / max(weight - side_weight, 1.0)
