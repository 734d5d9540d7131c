"""What makes a score look better than new rows will find it."""

from collections.abc import Iterator

import numpy as np

from knn_numba.batch.errors import as_typed
from knn_numba.batch.parsing.training_set import TrainingColumn, TrainingSet
from knn_numba.batch.wording import listing
from knn_numba.estimator.targets import encode_labels
from knn_numba.model_selection.separation import NO_SEPARATION, Separation
from knn_numba.rows.equal import first_copies, row_hashes
from knn_numba.runtime.arrays import Array
from knn_numba.runtime.threads import spans

_COPIED_SHARE = 0.05  # Of the rows, from which on copies sway a score.
_BEYOND_CHANCE = 4  # Times as many copies as independent columns would give.
_LEAKED_SHARE = 0.01  # Of the error of a guess, that a column leaves if it gives the answer away.
_FEWEST_ROWS, _MOST_ROWS, _FEWEST_MISSES = 30, 20_000, 10
_BLOCK_CELLS = 1 << 18
_OVERLAP_SHARE = 0.2


def excess_copies(training: TrainingSet) -> Array | None:
    """Return each row's first copy, with equal features and target, if chance explains too few.

    Where features have few values, new rows will repeat old ones just as the table's rows do.
    """
    if len(training) < _FEWEST_ROWS:
        return None
    table = np.column_stack([_targets(training), *map(_values, training.columns)])
    copies = first_copies(table)
    if (count := _count_copied(copies, NO_SEPARATION)) < _COPIED_SHARE * len(training):
        return None
    shuffler = np.random.RandomState(0)
    for column in table.T[1:]:
        shuffler.shuffle(column)
    by_chance = _count_copied(first_copies(table), NO_SEPARATION)
    return copies if count > _BEYOND_CHANCE * by_chance else None


def leak_notes(
    training: TrainingSet, separation: Separation, copies: Array | None
) -> Iterator[str]:
    """Point out `excess_copies` that ``separation`` lets meet, and columns that tell the target."""
    n_rows, shuffler = len(training), np.random.RandomState(0)
    amounts, targets = training.schema.task == "regress", _targets(training)
    count = 0 if copies is None else _count_copied(copies, separation)
    if count >= _COPIED_SHARE * n_rows:
        yield (
            f"{count:,} of the {n_rows:,} rows have a copy in another group or at another time, "
            "with the same features and target. Unless new rows will repeat old ones as often, "
            "the score is too good."
        )

    # Copies, and the rows of a group, would foretell one another by any column.
    rows = shuffler.permutation(n_rows)
    for keys in (copies, separation.groups):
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


class Overlap:
    """Tells whether the rows being judged are the training rows, which flatter any model.

    Where features have few values, new rows often equal training rows by chance. They do so about
    as often as a training row equals another, so only an excess over that share counts.
    """

    def __init__(self, training_rows: Array) -> None:
        hashes = row_hashes(training_rows)
        self._known, sizes = np.unique(hashes, return_counts=True)
        self._chance = sizes[sizes > 1].sum() / len(hashes)
        self._training = len(hashes), int(hashes.sum())  # The sum wraps around, in any order.
        self._n_rows = self._n_known = self._sum = 0

    def add(self, rows: Array) -> None:
        hashes = row_hashes(rows)
        nearest = self._known.take(np.searchsorted(self._known, hashes), mode="clip")
        self._n_rows += len(rows)
        self._n_known += int(np.count_nonzero(nearest == hashes))
        self._sum = (self._sum + int(hashes.sum())) % 2**64

    def notes(self) -> list[str]:
        noise = 3 * np.sqrt(
            self._chance * (1 - self._chance) / min(self._n_rows, self._training[0])
        )
        if (self._n_rows, self._sum) == self._training:
            which = "These are the training rows"
        elif self._n_known / self._n_rows > self._chance + noise + _OVERLAP_SHARE:
            which = f"{self._n_known:,} of these {self._n_rows:,} rows are training rows"
        else:
            return []
        return [f"{which}. Each is its own neighbour, so the scores are too good; see 'tune'."]


def _targets(training: TrainingSet) -> Array:
    if training.schema.task == "regress":
        return training.targets
    return np.asarray(encode_labels(training.targets, len(training)).codes[0])


def _values(column: TrainingColumn) -> Array:
    """Return a float for each cell, equal where the cells are. Numbers keep their order."""
    values = column.values
    if column.kind == "vector":
        blocks = spans(len(values), 1 + _BLOCK_CELLS // values.width)
        values = np.concatenate([row_hashes(values[span]) for span in blocks])
    elif column.kind in ("category", "text"):
        values = values.dictionary_encode().indices
    return np.nan_to_num(np.asarray(values).astype(np.float64), nan=np.finfo(np.float64).max)


def _count_copied(copies: Array, separation: Separation) -> int:
    """Count the rows that have a copy, in another group and at another time if there are any."""
    sizes = np.bincount(copies)[copies]
    is_copied = sizes > 1
    for keys in separation:
        if keys is not None:
            alike = first_copies(np.column_stack([copies, keys]))
            is_copied &= np.bincount(alike)[alike] < sizes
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
