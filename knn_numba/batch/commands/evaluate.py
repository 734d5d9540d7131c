"""Stream labelled tables past a model, and score its predictions against their targets."""

from collections.abc import Generator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from knn_numba.batch.encoding.preparation import Counts, Prepared
from knn_numba.batch.errors import BadColumn
from knn_numba.batch.jobs.job import OnProgress
from knn_numba.batch.jobs.threads import read_ahead
from knn_numba.batch.jobs.validation.tallies import ClassTally, ErrorTally
from knn_numba.batch.jobs.votes import Votes
from knn_numba.batch.model import TableModel
from knn_numba.batch.parsing import cells, scalars
from knn_numba.batch.parsing.cell_format import CellFormat
from knn_numba.batch.parsing.sentinels import unseen_marks
from knn_numba.batch.reading.arrays import ArrayTable
from knn_numba.batch.reading.chunk import Chunk, Column, Faults
from knn_numba.batch.reading.inputs import Inputs, find_inputs, notes_of, read_chunks
from knn_numba.batch.reading.options import ReadOptions
from knn_numba.batch.reading.table import Table
from knn_numba.batch.wording import listing
from knn_numba.neighbors import KNeighborsClassifier
from knn_numba.runtime.arrays import Array
from knn_numba.search.equal_rows import row_hashes

MAX_CLASSES = 5_000
MAX_NEW_CLASSES = 200

_CHUNK_ROWS = 1 << 16
_CHUNK_CELLS = 1 << 21
_NO_LABEL = -1
_OVERLAP_SHARE = 0.2


@dataclass
class Evaluation:
    """A model's scores on ``rows`` rows. A score that they leave undefined is None."""

    target: str
    rows: int = 0
    unlabelled: int = 0
    skipped: int = 0
    scores: dict[str, float | None] = field(default_factory=dict)
    classes: list[object] = field(default_factory=list)  # The model's, and then any new ones.
    new_classes: list[str] = field(default_factory=list)
    confusion: Array | None = None
    counts: Counts = field(default_factory=Counts)
    notes: list[str] = field(default_factory=list)


def evaluate(
    model: TableModel,
    inputs: Inputs,
    *,
    target: str | None = None,
    on_error: str = "stop",
    reading: ReadOptions | None = None,
    on_progress: OnProgress | None = None,
    rename: Mapping[str, str] | None = None,
) -> Evaluation:
    """Score ``model`` on the rows of ``inputs`` that have a target, by default its own."""
    estimator = model._voter
    result = Evaluation(str(model._schema.target if target is None else target))
    expected = [*model._preparation.names, result.target]
    in_a_file = result.target.lower().endswith(".npy")
    tables = model._open(
        find_inputs(inputs), expected[:-1] if in_a_file else expected, reading, rename
    )
    apart = _labels_apart(tables, result.target, given=target is not None)
    names = expected[:-1] if apart else expected
    model._check_columns(tables, names)

    judge = (
        _Classes(estimator, model._schema.reading(reading))
        if isinstance(estimator, KNeighborsClassifier)
        else _Amounts(model._schema.target_format, estimator._targets)
    )
    preparation, overlap = model._preparation, _Overlap(model._training_rows())
    row_cells = preparation.row_size + judge.width + estimator.n_neighbors

    def read() -> Generator[tuple[Prepared, Array, Column], None, None]:
        for chunk in read_chunks(tables, names, min(_CHUNK_ROWS, 1 + _CHUNK_CELLS // row_cells)):
            labels = _rows_of(apart, chunk) if apart else chunk.columns[result.target]
            yield *preparation.for_vote(preparation.prepare(chunk)), labels

    with read_ahead(read()) as chunks:
        for prepared, is_blank, labels in chunks:
            chunk, rows, faults, _ = prepared
            try:
                truth, usable, bad_targets = judge.read(labels)
            except BadColumn as error:
                raise chunk.error({error.position: str(error)}) from error
            if (faults or bad_targets) and on_error != "skip":
                raise chunk.error(
                    bad_targets | faults, "--on-error skip carries on past such rows."
                )
            truth, usable = np.delete(truth, list(faults)), np.delete(usable, list(faults))
            n_usable, n_bad = int(usable.sum()), len(bad_targets | faults)
            if n_usable:
                votes = model._votes(rows[usable], is_blank[prepared.good()][usable])
                result.counts.unmatched += votes.n_uninformed
                judge.add(truth[usable], votes)
                overlap.add(rows[usable])
            prepared.counts(blank=is_blank).add_to(result.counts)
            result.rows += n_usable
            result.skipped += n_bad
            result.unlabelled += chunk.n_rows - n_usable - n_bad
            if on_progress:
                on_progress(result.rows, chunk.share_read if len(tables) == 1 else None)

    if not result.rows:
        raise ValueError(
            f"There is nothing to score: {result.unlabelled:,} rows have no {result.target!r}, "
            f"and {result.skipped:,} were skipped."
        )
    result.scores, result.notes = judge.tally.scores(), [*notes_of(tables), *overlap.notes()]
    if isinstance(judge, _Classes):
        size = len(judge.names)
        result.classes, result.confusion = judge.names, judge.tally.confusion[:size, :size]
        result.new_classes = list(map(str, judge.names[judge.n_known :]))
    return result


class _Overlap:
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


class _Amounts:
    """Reads a column of amounts, and tallies a regressor's errors on them."""

    width = 1  # The numbers in a row's prediction.

    def __init__(self, written: CellFormat, trained: Array) -> None:
        self._format, self.tally = written, ErrorTally()
        self._range = float(trained.min()), float(trained.max())

    def read(self, labels: Column) -> tuple[Array, Array, Faults]:
        """Return the targets, which rows have one, and the cells that could not be read."""
        amounts, faults, _ = cells.numbers(self._format.applied_to(labels))
        marks, usable = unseen_marks(labels, amounts, *self._range), np.isfinite(amounts)
        usable[list(marks)] = False
        return amounts, usable, marks | faults

    def add(self, truth: Array, votes: Votes) -> None:
        self.tally.add(truth, votes.counted(lambda ballots: ballots.predictions()))


class _Classes:
    """Recognises a classifier's classes in a column of labels, and tallies its votes on them.

    A label's code depends on its text alone, so neither the format nor the chunks can change it.
    """

    def __init__(self, estimator: KNeighborsClassifier, reading: ReadOptions) -> None:
        self._reading, self._keeps_case = reading, reading.case == "keep"
        self.names: list[object] = estimator.classes_.tolist()
        self.width = self.n_known = len(self.names)
        if self.n_known > MAX_CLASSES:
            raise ValueError(
                f"The model has {self.n_known:,} classes; a confusion matrix may have "
                f"{MAX_CLASSES:,}."
            )
        self.tally = ClassTally(self.n_known, self.n_known + MAX_NEW_CLASSES)
        self._exact = {str(name): code for code, name in enumerate(self.names)}
        self._loose: dict[str, list[int]] = {}
        for name, code in self._exact.items():
            self._loose.setdefault(scalars.level(name, self._keeps_case), []).append(code)

    def read(self, labels: Column) -> tuple[Array, Array, Faults]:
        """As `_Amounts.read`, with class codes for targets. Any text is a label."""
        text = cells.as_text(labels).dictionary_encode()
        distinct = [self._code(label, labels.name) for label in text.dictionary.to_pylist()]
        codes = np.array(distinct, np.int64)[np.asarray(text.indices)]
        return codes, codes != _NO_LABEL, {}

    def add(self, truth: Array, votes: Votes) -> None:
        self.tally.add(truth, votes.counted(lambda ballots: ballots.shares()[0]))

    def _code(self, label: str, column: str) -> int:
        """Allow for other forms, such as 1.0 for 1 or TRUE for true, if just one class fits."""
        declared = label.lower() in [word.strip().lower() for word in self._reading.missing]
        if label in self._exact and not declared:
            return self._exact[label]
        alike = self._loose.get(level := scalars.level(label, self._keeps_case), [])
        if len(alike) == 1 and not declared:
            return alike[0]
        if label.lower() in scalars.missing_words(self._reading):
            return _NO_LABEL
        if len(self.names) == self.n_known + MAX_NEW_CLASSES:
            raise ValueError(
                f"Column {column!r} has over {MAX_NEW_CLASSES} labels that the model never saw. "
                f"Its classes are {listing(self.names[: self.n_known])}."
            )
        code = self._exact[label] = len(self.names)
        self._loose.setdefault(level, []).append(code)
        self.names.append(label)
        return code


def _labels_apart(tables: list[Table], target: str, given: bool) -> ArrayTable | None:
    """Open the ``.npy`` file that holds the targets, if they are not a column."""
    if not target.lower().endswith(".npy") or tables[0].has(target):
        return None
    if not given:
        raise ValueError(
            f"The model learned from {target}. Name these rows' targets with --target."
        )
    labels = ArrayTable(Path(target), ReadOptions())
    if [table.n_rows for table in tables] != [labels.n_rows] or len(labels.stored_names) != 1:
        raise ValueError(f"{target} must hold one target for each row of one .npy or Parquet file.")
    return labels


def _rows_of(labels: ArrayTable, chunk: Chunk) -> Column:
    (column,) = next(labels.chunks(labels.stored_names, chunk.n_rows, chunk.start)).columns.values()
    return column._replace(name=Path(labels.source).name)
