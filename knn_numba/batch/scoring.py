"""Stream a table through a model, in memory that does not grow with the table."""

from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa

from knn_numba.batch.model import TableModel
from knn_numba.batch.reading import Table
from knn_numba.batch.writing import Written, write_table


def score_table(
    model: TableModel, table: Table, output: Path, on_progress: Callable[[float], None]
) -> Written:
    """Write a prediction for each row, in order. ``on_progress`` hears the share done."""

    def scored() -> Iterator[pa.RecordBatch]:
        for chunk in table.chunks(model.features.names):
            yield model.score(chunk)
            on_progress(chunk.share_read)

    return write_table(output, model.output_schema, scored())
