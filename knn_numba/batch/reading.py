"""Tables in: a CSV or Parquet file as a stream of chunks that know where they came from."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

_CSV_BLOCK_BYTES = 4 << 20
_PARQUET_CHUNK_CELLS = 1 << 21
_NAMES_SHOWN = 12


@dataclass(frozen=True)
class Column:
    """Consecutive cells of one column."""

    cells: pa.Array
    name: str
    path: Path
    first_row: int = 1

    def error(self, position: int, problem: str) -> ValueError:
        """Make the error for one cell. Rows count from 1 below the header."""
        row = self.first_row + position
        return ValueError(f"{self.path}, data row {row}, column {self.name!r}: {problem}.")


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a table, and how far through the file they end."""

    columns: dict[str, Column]
    n_rows: int
    share_read: float


class Table(ABC):
    """A file of named columns. Spaces around a name are not part of it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._naming_the_file():
            self._stored_names = self._header()
        self.names = [name.strip() for name in self._stored_names]

    @abstractmethod
    def _header(self) -> list[str]:
        """Return the columns' names as stored."""

    @abstractmethod
    def _batches(self, stored_names: list[str]) -> Iterator[tuple[pa.RecordBatch, float]]:
        """Yield record batches of these columns, each with the share of the file read so far."""

    def chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        """Stream the columns called ``names``, which must each be there exactly once."""
        self._check_names(names)
        stored = dict(zip(self.names, self._stored_names, strict=True))
        first_row = 1
        with self._naming_the_file():
            for batch, share in self._batches([stored[name] for name in names]):
                columns = {n: Column(batch[stored[n]], n, self.path, first_row) for n in names}
                if batch.num_rows:
                    yield Chunk(columns, batch.num_rows, share)
                first_row += batch.num_rows

    def _check_names(self, names: Sequence[str]) -> None:
        counts = Counter(self.names)
        if missing := [name for name in names if not counts[name]]:
            raise ValueError(
                f"{self.path} has no column {_listing(missing)}. "
                f"Its header has {_listing(self.names)}."
            )
        if repeated := [name for name in dict.fromkeys(names) if counts[name] > 1]:
            raise ValueError(f"{self.path} has more than one column called {_listing(repeated)}.")

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except UnicodeDecodeError as error:
            raise ValueError(f"{self.path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
        except pa.ArrowException as error:
            hint = " (is the header on the first line?)" if "columns, got" in str(error) else ""
            raise ValueError(f"{self.path} cannot be read{hint}: {error}") from error


class _CsvTable(Table):
    """Every cell is read as text, so no cell can change what the others mean."""

    def _header(self) -> list[str]:
        with self.path.open(encoding="utf-8-sig") as file:
            first_line = file.readline(_CSV_BLOCK_BYTES)
        separator = max(",;\t", key=first_line.count)
        self._dialect = pa.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            # With one column an empty line is an empty cell: to skip it would shift later rows.
            ignore_empty_lines=separator in first_line or first_line == "\n",
        )
        with self._open() as reader:
            return list(reader.schema.names)

    def _batches(self, stored_names: list[str]) -> Iterator[tuple[pa.RecordBatch, float]]:
        as_text = pa.csv.ConvertOptions(
            include_columns=stored_names, column_types=dict.fromkeys(stored_names, pa.string())
        )
        size = self.path.stat().st_size
        with self._open(as_text) as reader:
            for n_blocks, batch in enumerate(reader, 1):
                yield batch, min(1, n_blocks * _CSV_BLOCK_BYTES / size)

    def _open(self, conversion: pa.csv.ConvertOptions | None = None) -> pa.csv.CSVStreamingReader:
        return pa.csv.open_csv(
            self.path,
            # Arrow's errors give the row's number only when it parses on one thread.
            pa.csv.ReadOptions(block_size=_CSV_BLOCK_BYTES, use_threads=False),
            self._dialect,
            conversion,
        )


class _ParquetTable(Table):
    def _header(self) -> list[str]:
        with self.path.open("rb") as file:
            names = pa.parquet.read_schema(file).names
        return [name for name in names if not name.startswith("__index_level_")]  # From pandas.

    def _batches(self, stored_names: list[str]) -> Iterator[tuple[pa.RecordBatch, float]]:
        n_read = 0
        with pa.parquet.ParquetFile(self.path, pre_buffer=False) as file:
            batch_size = max(1, _PARQUET_CHUNK_CELLS // len(stored_names))
            for batch in file.iter_batches(batch_size, columns=stored_names):
                n_read += batch.num_rows
                yield batch, n_read / max(1, file.metadata.num_rows)


def open_table(path: Path) -> Table:
    """Read the header of a table, whose suffix gives its format."""
    match path.suffix.lower():
        case ".csv":
            return _CsvTable(path)
        case ".parquet":
            return _ParquetTable(path)
    raise ValueError(f"Cannot tell the format of {path}: its name must end in .csv or .parquet.")


def _listing(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + more
