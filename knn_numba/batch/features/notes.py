"""What in a training table may mislead a model, though it is no reason to stop."""

import re
from collections.abc import Iterator
from functools import reduce

import numpy as np
import pyarrow.compute as pc

from knn_numba.batch.errors import as_typed
from knn_numba.batch.features import cells
from knn_numba.batch.features.target import gap_like
from knn_numba.batch.features.training import TrainingColumn, TrainingSet
from knn_numba.batch.io.chunk import Column
from knn_numba.batch.wording import counted, listing
from knn_numba.runtime.arrays import Array
from knn_numba.search.equal_rows import row_hashes

_DOUBTFUL_NAMES = {
    r"(?i:(.*[\W_])?id|index|unnamed: 0)|.*[a-z]I[dD]": "If it is an id, use --id or --drop.",
    r"(?i:(.*[\W_])?zip|.*code)": "If it holds codes, use --categorical or --drop.",
}
_LEAST_COUNTED_ROWS = 10
_USUAL_CLASS_ROWS = 3  # Where classes average this many rows, a class of one row stands out.
_TIED_SHARE = 0.01  # The share of rows whose votes their order must decide, for a note.
_LONGEST_GAP_WORD, _MAY_BE_GAP = 8, r"(?i)^(\W|n[au/])"  # They spare `gap_like` most words.


def column_notes(columns: list[TrainingColumn]) -> Iterator[str]:
    """Point out the numbers that count rows, or whose names suggest ids or codes."""
    for name, kind, values, _ in columns:
        if kind != "number":
            continue
        if _counts_rows(values):
            yield f"{name!r} counts the rows, yet is a feature. Use --id or --drop."
            continue
        for pattern, advice in _DOUBTFUL_NAMES.items():
            if re.fullmatch(pattern, name):
                yield f"{name!r} is used as an amount. {advice}"


def _counts_rows(values: Array) -> bool:
    """Say whether values go up by one, perhaps afresh in each file, or did before a shuffle."""
    if len(values) < _LEAST_COUNTED_ROWS or (values != np.round(values)).any():
        return False
    if np.mean(np.diff(values) == 1) >= 0.9 and np.ptp(values) >= _LEAST_COUNTED_ROWS - 1:
        return bool(len(np.unique(values)) > min(len(values) - 1, 60))  # Not hours or minutes.
    is_dense = values.max() - values.min() < 1.5 * len(values)
    return bool(is_dense and values.min() >= 0 and len(np.unique(values)) == len(values) >= 30)


def row_notes(training: TrainingSet) -> Iterator[str]:
    """Point out rows with no features, and classes that may be no classes."""
    missing = map(TrainingColumn.missing, training.columns)
    if training.schema.target and (count := int(reduce(np.logical_and, missing).sum())):
        yield f"Every feature is missing in {counted(count, 'training row')}."
    if training.schema.task != "classify":
        return
    classes, sizes = np.unique(training.targets, return_counts=True)
    for label in gap_like(list(map(str, classes))):
        yield f"{label!r} is a class. If it marks a gap, say {as_typed([('--missing', label)])}."
    if (lone := classes[sizes == 1].tolist()) and sizes.mean() >= _USUAL_CLASS_ROWS:
        yield f"{counted(len(lone), 'class has', 'classes have')} only one row: {listing(lone)}."


def gap_notes(column: Column) -> Iterator[str]:
    """Point out the words that are taken as they are written, though they may mark gaps."""
    words = cells.words(column)
    short = words.filter(pc.less_equal(pc.binary_length(words), _LONGEST_GAP_WORD))
    tally = short.filter(pc.match_substring_regex(short, _MAY_BE_GAP)).value_counts()
    for word in gap_like(tally.field("values").filter(pc.greater(tally.field(1), 1)).to_pylist()):
        option = as_typed([("--missing", word)])
        yield f"{word!r} in {column.name!r} is taken as a word. If it marks a gap, say {option}."


def tie_notes(rows: Array, targets: Array, task: str, k: int) -> Iterator[str]:
    """Point out more than k equal rows, if their first k would vote otherwise than their last k.

    Among rows at one distance the earliest are the neighbours, so sorting the file sways the vote.
    """
    hashes = row_hashes(rows)
    order = np.argsort(hashes, kind="stable")
    _, starts, sizes = np.unique(hashes[order], return_index=True, return_counts=True)
    starts, sizes = starts[sizes > k], sizes[sizes > k]
    places = starts[:, None] + np.arange(k)
    first, last = targets[order[places]], targets[order[places + sizes[:, None] - k]]
    if task == "classify":
        differs = _winners(first) != _winners(last)
    else:
        with np.errstate(all="ignore"):
            differs = np.abs(first.mean(axis=1) - last.mean(axis=1)) > targets.std() / 2
    if (count := int(sizes[differs].sum())) > _TIED_SHARE * len(rows):
        yield (
            f"{counted(count, 'row')} are tied in groups of up to {sizes[differs].max():,} with "
            f"equal features. Only the first {k} of a group vote, so the order of rows decides "
            "predictions. --ties share gives every tied row a part in the vote."
        )


def _winners(votes: Array) -> Array:
    """Return the commonest label in each row, and the smallest of those that are level."""
    labels, codes = np.unique(votes, return_inverse=True)
    groups = np.arange(len(votes))[:, None]
    pairs, counts = np.unique(groups * len(labels) + codes.reshape(votes.shape), return_counts=True)
    group, code = np.divmod(pairs, max(1, len(labels)))
    ranked = np.lexsort((-counts, group))
    return np.asarray(labels[code[ranked[np.searchsorted(group, groups[:, 0])]]])
