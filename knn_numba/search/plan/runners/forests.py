"""How the step `subsets` serves the rows of a KD-tree: by a forest, with a tree for each subset.

A condition's forest holds a whole *family* of subsets: the rows of each key, the rows of all keys
but one, or ever shorter runs from the first key on. One kernel call builds or walks many trees.
"""

import math
from typing import NamedTuple

import numpy as np

from knn_numba.runtime import record
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.threads import map_on
from knn_numba.search import costs, topk
from knn_numba.search.costs import DILUTION
from knn_numba.search.hits import offsets_of
from knn_numba.search.kd_tree.index import KDTree
from knn_numba.search.kd_tree.nodes import LEAF_ROWS
from knn_numba.search.plan.ledger import Ledger
from knn_numba.search.plan.row_set import RowSet
from knn_numba.search.plan.runners.indexes import keyed
from knn_numba.search.plan.steps import Step
from knn_numba.search.request import Found, Request
from knn_numba.search.subsets import KeyOrder

_FEWEST_ROWS = 16  # A shorter subset would leave most of its one leaf empty.


class _Family(NamedTuple):
    """Subsets in the order of their starts, and then of their lengths.

    None has more than one row in `DILUTION`, and each run from the first key is that share of the
    next.
    """

    kind: str
    starts: Array
    lengths: Array

    @classmethod
    def of(cls, kind: str, order: KeyOrder) -> "_Family":
        n_rows, sizes = len(order.keys), np.diff(order.starts)
        if kind == "each key":
            starts, lengths = order.starts[:-1], sizes
        elif kind == "all keys but one":
            starts, lengths = order.starts[1:], n_rows - sizes
        else:
            lengths = n_rows // DILUTION ** np.arange(int(math.log(n_rows, DILUTION)), 0, -1)
            starts = np.zeros_like(lengths)
        is_kept = (lengths >= _FEWEST_ROWS) & (DILUTION * lengths <= n_rows)
        return cls(kind, starts[is_kept], lengths[is_kept])

    def members(self, order: KeyOrder) -> Array:
        """Return the rows of each subset in turn, rising within each."""
        if self.kind != "each key":
            return np.concatenate([*map(order.ids, self.starts, self.lengths)])
        offsets = offsets_of(self.lengths)
        positions = np.repeat(self.starts - offsets[:-1], self.lengths) + np.arange(offsets[-1])
        members: Array = order.rows.take(positions)
        return members


class Forest(NamedTuple):
    family: _Family
    kd_tree: KDTree
    names: Array  # A rising number for each subset, from its start and its length.

    def trees_for(self, subsets: Array) -> tuple[Array, Array]:
        """Return the smallest tree that holds each subset from its start, and whether any does."""
        (starts, lengths), (_, own_starts, own_lengths) = subsets.T, self.family
        trees = self.names[:-1].searchsorted(starts * len(self.kd_tree.rows) + lengths)
        return trees, (own_starts[trees] == starts) & (own_lengths[trees] >= lengths)


def _walk_seconds(rows: RowSet, n_rows: int, k: float) -> float:
    width = rows.rows.shape[1]
    n_leaves = 1 + costs.rows_near(n_rows, width, math.ceil(k), LEAF_ROWS) / LEAF_ROWS
    return n_leaves * costs.kd_tree_visit(rows.metric, width, LEAF_ROWS)


def compare(
    rows: RowSet, step: Step, lengths: Array, n_read: float, to_measure: float
) -> tuple[Array, float]:
    """Say which subsets are sooner measured than all rows walked, and what a forest would save.

    A query wants its nearest ``n_read`` rows of a subset. Lengths of as many bits are judged alike.
    """
    counts, saving = np.bincount(n_bits := np.frexp(lengths)[1]), 0.0
    measures = np.zeros(len(counts), bool)
    for each in counts.nonzero()[0].tolist():
        length = 3 << each >> 2
        by_whole = _walk_seconds(rows, rows.n_rows, n_read * rows.n_rows / length)
        by_whole = math.inf if step.is_forced else by_whole
        measures[each] = length * to_measure < by_whole
        if length >= _FEWEST_ROWS:
            by_tree = _walk_seconds(rows, length, n_read)
            saving += counts[each] * max(0, min(by_whole, length * to_measure) - by_tree)
    return measures[n_bits], saving


def paid_for(
    rows: RowSet, order: KeyOrder, ledger: Ledger, counts: Array, saving: float, n_threads: int
) -> Forest | None:
    """Return the forest for queries that want these ``counts`` of keys, once it is paid for."""
    kind = {1: "each key", 2**64 - 1: "all keys but one"}.get(int(counts.max()), "the first keys")
    if ledger.has(kind) or not saving:
        return ledger.peek(kind)  # type: ignore[no-any-return]

    def price_family() -> tuple[_Family, float]:
        family, row = _Family.of(kind, order), costs.RowCosts.of(rows.rows, rows.metric)
        return family, family.lengths.sum() * row.to_index + costs.CALL

    def plant() -> Forest:
        record.count("subsets indexed", len(family.lengths))
        subsets = family.members(order), family.lengths
        index = KDTree(rows.rows, rows.metric, rows.options.leaf_size, n_threads, subsets)
        return Forest(family, index, family.starts * rows.n_rows + family.lengths)

    family, price = ledger.get(("family", kind), price_family)
    is_paid = len(family.lengths) and ledger.charge(kind, saving, price)
    return ledger.get(kind, plant) if is_paid else None


def search(
    forest: Forest, ledger: Ledger, request: Request, ids: Array, trees: Array, found: Found
) -> None:
    """Walk the ``trees`` for the queries ``ids``, and write their neighbours to ``found``."""
    index = keyed(forest.kd_tree, request.eligible.keys, ledger, forest.family.kind)
    some = request if len(ids) == len(request.queries) else request.of_queries(ids)

    def walk(positions: Array) -> int:
        best = topk.start(block := some.of_queries(positions))
        n_visits = index.follow(index.walker(block, best, trees[positions]), len(positions))[1]
        topk.finish(best, ids[positions], found)
        return n_visits

    blocks = index.blocks(some, index.order(some, trees))
    record.count("visits", sum(map_on(min(request.n_threads, len(blocks)))(walk, blocks)))
