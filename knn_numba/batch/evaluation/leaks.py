"""What makes a cross-validated score look better than new rows will find it."""

from collections.abc import Iterable, Iterator

import numpy as np

from knn_numba.batch.errors import as_typed
from knn_numba.batch.features.training import TrainingColumn, TrainingSet
from knn_numba.batch.wording import listing
from knn_numba.model_selection.separation import Separation
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.threads import spans
from knn_numba.search.equal_rows import row_hashes

_COPIED_SHARE = 0.05  # Of the rows, for a note.
_BEYOND_CHANCE = 4  # Times as many copies as independent columns would give.
_LEAKED_SHARE = 0.01  # Of the error of a guess, that a column leaves if it gives the answer away.
_FEWEST_ROWS, _MOST_ROWS, _FEWEST_MISSES = 30, 20_000, 10
_BLOCK_CELLS = 1 << 18


def leak_notes(training: TrainingSet, separation: Separation) -> Iterator[str]:
    """Point out copies of rows that ``separation`` lets meet, and columns that tell the target."""
    n_rows, shuffler = len(training), np.random.RandomState(0)
    if n_rows < _FEWEST_ROWS:
        return
    amounts = training.schema.task == "regress"
    targets = training.targets if amounts else np.unique(training.targets, return_inverse=True)[1]
    hashes = _joined([targets, *map(_values, training.columns)])
    by_chance = _joined([targets, *map(shuffler.permutation, map(_values, training.columns))])
    has_copies = _count_copied(hashes, Separation()) > _BEYOND_CHANCE * _count_copied(
        by_chance, Separation()
    )
    if has_copies and (count := _count_copied(hashes, separation)) >= _COPIED_SHARE * n_rows:
        yield (
            f"{count:,} of the {n_rows:,} rows have a copy, with the same features and target, "
            "that can predict them. Unless new rows will repeat old ones as often, the score is "
            "too good. Remove the copies, or keep them apart with --group."
        )

    # Copies, and the rows of a group, would foretell one another by any column.
    rows = shuffler.permutation(n_rows)
    for keys in (hashes if has_copies else None, separation.groups):
        if keys is not None:
            rows = rows[np.sort(np.unique(keys[rows], return_index=True)[1])]
    rows = rows[:_MOST_ROWS]
    if names := [
        column.name
        for column in training.columns
        if len(rows) >= _FEWEST_ROWS
        and _predicts_target(_values(column)[rows], targets[rows], amounts)
    ]:
        subject = f"Each of {listing(names)}" if len(names) > 1 else repr(names[0])
        yield (
            f"{subject} alone predicts the target almost perfectly. If it gives the answer away, "
            f"the score is too good: say {as_typed([('--drop', names[0])])}."
        )


def _values(column: TrainingColumn) -> Array:
    """Return a float for each cell, equal where the cells are. Numbers keep their order."""
    values = column.values
    if column.kind == "vector":
        blocks = spans(len(values), 1 + _BLOCK_CELLS // values.width)
        values = np.concatenate([row_hashes(values[span]) for span in blocks])
    elif column.kind in ("category", "text"):
        values = values.dictionary_encode().indices
    return np.nan_to_num(np.asarray(values).astype(np.float64), nan=np.finfo(np.float64).max)


def _joined(columns: Iterable[Array]) -> Array:
    """Hash each row of some columns."""
    hashes = np.zeros(1, np.uint64)
    for values in columns:
        hashes = hashes * np.uint64(0x9E3779B97F4A7C15) + row_hashes(values[:, None])
    return hashes


def _count_copied(hashes: Array, separation: Separation) -> int:
    """Count the rows that have a copy, in another group and at another time if there are any."""

    def equals(keys: Array) -> Array:
        _, places, counts = np.unique(keys, return_inverse=True, return_counts=True)
        return np.asarray(counts[places])

    copies = equals(hashes)
    is_copied = copies > 1
    for keys in separation:
        if keys is not None:
            is_copied &= equals(hashes + row_hashes(keys[:, None])) < copies
    return int(is_copied.sum())


def _predicts_target(values: Array, targets: Array, amounts: bool) -> bool:
    """Say whether the nearest row by ``values`` all but gives a row's target. Rows are shuffled."""

    def error(truth: Array, guesses: Array) -> float:
        return float((np.square(truth - guesses) if amounts else truth != guesses).sum())

    order = np.argsort(values, kind="stable")
    with np.errstate(over="ignore"):
        gaps = np.diff(values[order], prepend=-np.inf, append=np.inf)
        steps = np.where(gaps[:-1] <= gaps[1:], -1, 1)
        steps[0], steps[-1] = 1, -1
        nearest = order[np.arange(len(order)) + steps]
        guesses = np.roll(targets, 1)
        is_hard = np.count_nonzero(targets != guesses) >= _FEWEST_MISSES
        least = _LEAKED_SHARE * error(targets, guesses)
        return bool(is_hard and error(targets[order], targets[nearest]) < least < np.inf)
