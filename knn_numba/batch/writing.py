"""Tables out: a CSV or Parquet file that appears whole or not at all."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from knn_numba.batch.cells import looks_numeric
from knn_numba.estimator.atomic import atomic_write

_WRITERS = {".csv": pa.csv.CSVWriter, ".parquet": pa.parquet.ParquetWriter}
_FORMULA = r"^[=+\-@]"


@dataclass
class Written:
    """What went into a file."""

    rows: int = 0
    escaped_cells: int = 0


def check_destination(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse, before any work is done, a path that cannot be written or would replace an input."""
    if path.is_dir():
        raise ValueError(f"The output {path} is a folder. Give it a file's name.")
    if not path.parent.is_dir():
        raise ValueError(f"Cannot write {path}: there is no folder {path.parent}.")
    if path.exists() and any(path.samefile(source) for source in inputs):
        raise ValueError(f"The output {path} is also an input. Give it another name.")


def write_table(path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Written:
    """Write ``batches`` as they come, in the format that the suffix gives."""
    suffix = path.suffix.lower()
    if suffix not in _WRITERS:
        raise ValueError(f"The name of the output, {path}, must end in .csv or .parquet.")
    written = Written()
    with atomic_write(path) as file, _WRITERS[suffix](file, schema) as writer:
        for batch in batches:
            if suffix == ".csv":
                columns = [_escape_formulas(cells, written) for cells in batch.columns]
                batch = pa.record_batch(columns, schema=schema)
            writer.write_batch(batch)
            written.rows += batch.num_rows
    return written


def _escape_formulas(cells: pa.Array, written: Written) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run, and count those cells."""
    if not pa.types.is_string(cells.type):
        return cells
    runs = np.asarray(pc.match_substring_regex(cells, _FORMULA)) & ~looks_numeric(cells)
    written.escaped_cells += int(runs.sum())
    return pc.if_else(runs, pc.binary_join_element_wise("'", cells, ""), cells)
