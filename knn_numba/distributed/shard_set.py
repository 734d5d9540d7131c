"""All the shards of one fit, as the client holds them, and the task graph that searches them."""

# mypy: allow-untyped-calls

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import dask.array as da
import numpy as np
from dask.typing import Key
from distributed import Client, Future, get_client

from knn_numba.distances.metric import Metric
from knn_numba.distributed import shard
from knn_numba.distributed.blocks import Blocks, Layer, as_arrays, graph_over, unique_name
from knn_numba.distributed.broadcast import Broadcast
from knn_numba.distributed.filtering import CutFilter
from knn_numba.distributed.placement import SHARD_PREFIX, ShardPlacement
from knn_numba.distributed.shard import Offsets, ShardInfo
from knn_numba.estimator.targets import joined_classes
from knn_numba.filters.conditions import Where
from knn_numba.neighbors.voters import check_any_weight
from knn_numba.runtime.arrays import Array
from knn_numba.voting.sums import Range
from knn_numba.voting.vote import Vote

_FAN_IN = 8  # Results that one task merges.


def client_with_workers() -> Client:
    """Return the current client, unless its cluster could not hold shards."""
    try:
        client = get_client()
    except ValueError:
        raise ValueError(
            "ShardedNeighbors keeps its rows on a cluster. Make a dask.distributed.Client first."
        ) from None
    if not client.nthreads():  # The first to arrive would be given every shard.
        raise ValueError("The cluster has no workers yet. Call client.wait_for_workers(n) first.")
    return client


class ShardSet:
    """Has the workers ``build`` a shard from each block of the ``inputs``, and waits for them all.

    The first of the ``inputs`` is the rows. The shards last as long as their ``futures`` do.
    """

    def __init__(
        self, client: Client, build: Callable[..., Any], inputs: list[Blocks], metric: type[Metric]
    ) -> None:
        self.futures, infos = _build(client, build, inputs)
        check_any_weight(any(info.has_votes for info in infos))
        self.metric, self.n_rows = metric, sum(info.n_rows for info in infos)
        self.classes, self._offsets = _number(infos)
        self.class_counts = _class_counts(self.classes, infos, self._offsets)
        of_weights, of_amounts = zip(*(info.ranges for info in infos), strict=True)
        self._ranges = Range.around(of_weights), Range.around(of_amounts)

    def check_alive(self) -> None:
        """Refuse a search if the cluster has forgotten the shards."""
        if any(future.cancelled() for future in self.futures):
            raise ValueError(
                "The shards are gone, since their client was closed or their cluster was "
                "restarted. Call fit again."
            )

    def search(
        self,
        queries: Blocks,
        k: int,
        vote: Vote | None,
        where: Where,
        finish: shard.Finish,
        metas: list[Array],
    ) -> list[da.Array]:
        """Search every shard for each block, merge in a tree, and ``finish`` the root."""
        steps = "check", "search", "merge", "ties", "sum", "add", "finish"
        checked, found, merged, opened, summed, added, name = (
            unique_name(f"knn-{step}") for step in steps
        )
        cut, client = CutFilter.of(where, self.n_rows, queries), self.futures[0].client
        edges = [*(offsets.first_row for offsets in self._offsets), self.n_rows]
        filters = [Broadcast.of(cut.among(slice(*ends))) for ends in pairwise(edges)]
        # Without a filter they are next to nothing, and travel inside the tasks.
        sent = filters if where is None else [each.send(client) for each in filters]
        question = shard.Question(k, vote, self._ranges)
        merge, add = partial(shard.merged, question.depth), partial(shard.merged_sums, question)
        layer: Layer = {}

        def ask(stem: str, block: int, location: str, task: Any, *given: Key) -> list[Key]:
            """Put a block of queries to every shard, and return the keys of the answers."""
            asked = (checked, block), *cut.tasks(block)
            for number, offsets in enumerate(self._offsets):
                call, own = partial(task, offsets, question, location), self.futures[number]
                layer[stem, block, number] = (call, *given, own, sent[number], *asked)
            return [(stem, block, number) for number in range(len(self._offsets))]

        for block, location in enumerate(queries.locations()):
            check = partial(shard.checked_queries, self.metric, location)
            layer[checked, block] = (check, queries.keys[block])
            leaves = ask(found, block, location, shard.search)
            roots = [_add_tree(layer, (merged, block), merge, leaves)]
            if question.shares_ties:
                layer[opened, block] = (partial(shard.open_ties, question), roots[0])
                leaves = ask(summed, block, location, shard.sum_ties, (opened, block))
                roots.append(_add_tree(layer, (added, block), add, leaves))
            last = partial(shard.finished, self.metric, question, finish, metas, location)
            layer[name, block] = (last, *roots)
        return as_arrays([queries, *cut.query_keys], name, layer, metas, [*self.futures, *sent])


def _build(
    client: Client, build: Callable[..., Any], inputs: list[Blocks]
) -> tuple[list["Future[Any]"], list[ShardInfo]]:
    """Build a shard from each block of the ``inputs``, and return those that have rows."""
    name, rows = unique_name(SHARD_PREFIX), inputs[0]
    layer: Layer = {}
    for number, location in enumerate(rows.locations()):
        size = int(rows.lengths[number]) if rows.are_counted else 1
        layer[name, number, size] = (partial(build, location), *(of.keys[number] for of in inputs))
    client.register_plugin(ShardPlacement())
    shards = client.get(graph_over(inputs, name, layer), list(layer), sync=False)
    infos = client.gather(client.map(shard.describe, shards))
    if not any(infos):
        raise ValueError("X is empty: found 0 sample(s) while a minimum of 1 is required.")
    futures = [future for future, info in zip(shards, infos, strict=True) if info]
    return futures, [info for info in infos if info]


def _number(infos: list[ShardInfo]) -> tuple[list[Array], list[Offsets]]:
    """Return the classes of all the shards together, and where each shard stands in the whole."""
    starts = np.cumsum([0, *(info.n_rows for info in infos[:-1])])
    offsets = [Offsets(int(at), [], info.digest) for at, info in zip(starts, infos, strict=True)]
    classes = []
    for of_output in zip(*(info.classes for info in infos), strict=True):
        distinct, parts = joined_classes(of_output)
        classes.append(distinct)
        for own, codes in zip(offsets, parts, strict=True):
            own.codes.append(codes)
    return classes, offsets


def _class_counts(classes: list[Array], infos: list[ShardInfo], offsets: list[Offsets]) -> Array:
    """Count the rows of all the shards in each class of the first output, if there is one."""
    counts = np.zeros(len(classes[0]) if classes else 0, np.int64)
    for info, own in zip(infos, offsets, strict=True) if classes else ():
        counts[own.codes[0]] += info.counts
    return counts


def _add_tree(layer: Layer, stem: tuple[str, int], merge: Any, keys: list[Key]) -> Key:
    """Add the tasks that merge ``keys``, keeping their order, and return the root."""
    level = 0
    while len(keys) > 1:
        groups = [keys[start : start + _FAN_IN] for start in range(0, len(keys), _FAN_IN)]
        nodes: Layer = {(*stem, level, n): (merge, *group) for n, group in enumerate(groups)}
        layer |= nodes
        keys, level = list(nodes), level + 1
    return keys[0]
