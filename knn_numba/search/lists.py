"""The lists in which the collector keeps all of a query's rows within its radius.

Each list is one block of memory that grows while the kernel runs, so nobody has to know the
number of hits in advance. The block holds ``capacity`` distances, and then as many rows.
"""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from knn_numba.runtime.arrays import Array
from knn_numba.runtime.heap import array_at, reallocate, release
from knn_numba.runtime.instructions import append_where, count_bits
from knn_numba.runtime.jit import copy, helper, kernel, subroutine
from knn_numba.runtime.threads import spans
from knn_numba.runtime.vector import Vector, bits
from knn_numba.search.hits import Hits, Runs, offsets_of
from knn_numba.search.request import OutOfRoomError, Within
from knn_numba.search.sorting import PADDING, Spare, sort_into, spare_for

_FIRST_CAPACITY = 2 * PADDING
_MERGED_QUERIES = 2048  # Even a list of one hit takes a kilobyte, so few are held at once.
_FIELDS = "address", "capacity", "size", "n_unlisted", "has_lost_hits"
_HEAD = np.dtype([(name, np.int64) for name in _FIELDS], align=True)


class Lists(NamedTuple):
    heads: Array  # A record for each query.
    only_counts: bool  # This and ``room`` are those of `Within`.
    room: Array


@helper
def _entries(head: Any) -> tuple[Array, Array]:
    distances = array_at(head.address, head.capacity, np.float64)
    return distances, array_at(head.address + 8 * head.capacity, head.capacity, np.int64)


@subroutine
def _grow(lists: Lists, query: int) -> bool:
    head = lists.heads[query]
    capacity = 2 * head.capacity if head.capacity else _FIRST_CAPACITY
    lists.room[0] -= head.capacity  # Threads may race here, since the room is a rough limit.
    address = reallocate(head.address, 16 * capacity) if lists.room[0] >= 0 else 0
    if not address:
        head.has_lost_hits = True
        return False
    head.address = address
    rows = _entries(head)[1]
    head.capacity = capacity
    copy(rows[: head.size], _entries(head)[1])
    return True


@helper
def _has_room(lists: Lists, query: int, count: int) -> bool:
    """Make room for some entries, and after them for the padding that sorting needs."""
    head = lists.heads[query]
    return head.size + count + PADDING <= head.capacity or _grow(lists, query)


@helper
def append(lists: Lists, query: int, distance: float, row: int) -> None:
    """Add a hit. A count lists only the distances that are not finite, for the caller to check."""
    head = lists.heads[query]
    if lists.only_counts and abs(distance) < np.inf:
        head.n_unlisted += 1
    elif _has_room(lists, query, 1):
        distances, rows = _entries(head)
        distances[head.size], rows[head.size] = distance, row
        head.size += 1


@helper
def append_lanes(lists: Lists, query: int, distances: Vector, rows: Vector, chosen: Vector) -> None:
    """Add the ``chosen`` lanes, whose distances are finite. There are at most `PADDING` lanes."""
    head, count = lists.heads[query], count_bits(bits(chosen))
    if lists.only_counts:
        head.n_unlisted += count
    elif _has_room(lists, query, count):
        own_distances, own_rows = _entries(head)
        append_where(own_distances, head.size, distances, chosen)
        head.size = append_where(own_rows, head.size, rows, chosen)


@helper
def n_hits(lists: Lists, query: int) -> int:
    return lists.heads[query].size + lists.heads[query].n_unlisted  # type: ignore[no-any-return]


@kernel
def _release(heads: Array) -> None:
    for head in heads:
        release(head.address)


def empty_lists(n_queries: int, within: Within) -> Lists:
    """Make a list for each query. Their blocks are given back when the result is dropped."""
    heads = np.zeros(n_queries, _HEAD)
    _release(heads[:0])  # If compiling is forbidden, that shows before any block is taken.
    weakref.finalize(view := heads.view(), _release, heads).atexit = False
    return Lists(view, *within)


@kernel
def _write(heads: Array, out: Hits, spare: Spare) -> None:
    start = 0
    for head in heads:
        distances, rows = _entries(head)
        if head.size:
            sort_into(distances, rows, head.size, out.distances[start:], out.rows[start:], spare)
        start += head.size


def sorted_runs(lists: Lists) -> Runs:
    """Return each query's hits, nearest first."""
    if lists.heads["has_lost_hits"].any():
        raise OutOfRoomError("The rows within the radius do not fit in memory.")
    total = int((sizes := lists.heads["size"].copy()).sum())
    out = Hits(sizes, np.empty(total), np.empty(total, np.int64))
    _write(lists.heads, out, spare_for(int(sizes.max())))
    return Runs.of(out, lists.heads["n_unlisted"])


@kernel
def _append_all(lists: Lists, offsets: Array, distances: Array, rows: Array) -> None:
    for query in range(len(offsets) - 1):
        for at in range(offsets[query], offsets[query + 1]):
            append(lists, query, distances[at], rows[at])


def extend(lists: Lists, hits: Hits) -> None:
    """Add some hits, in any order, to each query's list."""
    _append_all(lists, offsets_of(hits.counts), hits.distances, hits.rows)


def merge_runs(parts: Sequence[Runs]) -> Runs:
    """Join the hits of the same queries among different rows."""
    n_unlisted = np.sum([part.n_unlisted for part in parts], axis=0)
    joined = [(offsets_of(hits.counts), *hits[1:]) for hits in map(Runs.joined, parts)]
    merged = Runs(len(n_unlisted))
    for span in spans(len(n_unlisted), _MERGED_QUERIES):
        lists = empty_lists(span.stop - span.start, Within.of())
        lists.heads["n_unlisted"] = n_unlisted[span]
        for offsets, distances, rows in joined:
            _append_all(lists, offsets[span.start : span.stop + 1], distances, rows)
        merged.put(span, sorted_runs(lists))
    return merged
