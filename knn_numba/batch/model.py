"""An estimator together with the preparation of its columns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from knn_numba.batch.cells import as_numbers
from knn_numba.batch.features import Features, numeric_rows
from knn_numba.batch.reading import Chunk, Column, Table
from knn_numba.batch.target import as_labels, infer_task
from knn_numba.estimator.model_file import Record, write_record
from knn_numba.neighbors import KNeighborsClassifier, KNeighborsRegressor
from knn_numba.runtime.arrays import Array

_ESTIMATORS: dict[str, type[KNeighborsClassifier | KNeighborsRegressor]] = {
    "classify": KNeighborsClassifier,
    "regress": KNeighborsRegressor,
}
_NESTED = "estimator."  # Starts the names of the estimator's arrays in the model file.


@dataclass(frozen=True)
class TableModel:
    """What ``knn-numba fit`` saves and ``knn-numba predict`` scores with."""

    target: str
    task: str
    features: Features
    estimator: KNeighborsClassifier | KNeighborsRegressor

    @classmethod
    def fit(cls, table: Table, target: str, *, k: int, task: str | None, scale: str) -> Self:
        """Learn to predict the column ``target`` from all the others."""
        target = target.strip()
        names = [name for name in table.names if name != target]
        rows, column = _read_training_rows(table, names, target)
        if k > len(rows):
            raise ValueError(f"-k is {k}, but {table.path} has only {len(rows)} data rows.")
        task = task or infer_task(column)
        values = as_labels(column) if task == "classify" else as_numbers(column)
        features = Features.learn(names, rows, scale)
        estimator = _ESTIMATORS[task](n_neighbors=k)
        estimator.fit(features.scale_in_place(rows), values)
        return cls(target, task, features, estimator)

    @property
    def output_schema(self) -> pa.Schema:
        """The columns that ``score`` returns."""
        if isinstance(self.estimator, KNeighborsClassifier):
            return pa.schema({"prediction": pa.array(self.estimator.classes_[:1]).type})
        return pa.schema({"prediction": pa.float64()})

    def score(self, chunk: Chunk) -> pa.RecordBatch:
        """Return one row of output for each row of ``chunk``."""
        predictions = self.estimator.predict(self.features.prepare(chunk))
        return pa.record_batch([predictions], schema=self.output_schema)

    def save(self, path: Path) -> None:
        """Write one file that ``knn_numba.load`` reads."""
        write_record(path, self._to_record())

    def _to_record(self) -> Record:
        inner = self.estimator._to_record()
        header = {
            "target": self.target,
            "task": self.task,
            "features": self.features.names,
            "estimator": inner.header,
        }
        arrays = {"offset": self.features.offset, "spread": self.features.spread}
        arrays |= {_NESTED + name: array for name, array in inner.arrays.items()}
        return Record("TableModel", header, arrays)

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        header, arrays = record.header, record.arrays
        kind = _ESTIMATORS[header["task"]]
        nested = {n.removeprefix(_NESTED): arrays[n] for n in arrays if n.startswith(_NESTED)}
        estimator = kind._from_record(Record(kind.__name__, header["estimator"], nested))
        features = Features(header["features"], arrays["offset"], arrays["spread"])
        return cls(header["target"], header["task"], features, estimator)


def _read_training_rows(table: Table, names: list[str], target: str) -> tuple[Array, Column]:
    if "" in names:
        raise ValueError(
            f"Column {table.names.index('') + 1} of {table.path} has no name. "
            "Put the header on the first line, and remove empty columns and row numbers."
        )
    if not names:
        raise ValueError(f"{table.path} has no column to learn from besides {target!r}.")
    rows, targets = [], []
    for chunk in table.chunks([target, *names]):
        rows.append(numeric_rows(chunk, names))
        targets.append(chunk.columns[target].cells)
    if not rows:
        raise ValueError(f"{table.path} has a header but no data rows.")
    return np.concatenate(rows), Column(pa.concat_arrays(targets), target, table.path)
