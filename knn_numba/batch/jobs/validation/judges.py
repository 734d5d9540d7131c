"""Reading the true targets of labelled rows, and setting a model's votes against them."""

import numpy as np

from knn_numba.batch.jobs.validation.tallies import ClassTally, ErrorTally
from knn_numba.batch.jobs.votes import Votes
from knn_numba.batch.parsing import cells, scalars
from knn_numba.batch.parsing.cell_format import CellFormat
from knn_numba.batch.parsing.sentinels import unseen_marks
from knn_numba.batch.reading.chunk import Column, Faults
from knn_numba.batch.reading.options import ReadOptions
from knn_numba.batch.wording import listing
from knn_numba.neighbors import KNeighborsClassifier
from knn_numba.runtime.arrays import Array

MAX_CLASSES = 5_000
MAX_NEW_CLASSES = 200

_NO_LABEL = -1


class AmountJudge:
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


class ClassJudge:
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
        """As `AmountJudge.read`, with class codes for targets. Any text is a label."""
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
