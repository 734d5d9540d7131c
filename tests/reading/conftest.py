from pathlib import Path

import pytest

from knn_numba.batch.reading.formats import open_table
from knn_numba.batch.reading.options import Expected, ReadOptions


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def read():
    """Return the cells of a file, or of ``content`` saved as one. A bad row is an error."""

    def run(name, content=None, *, wanted=(), only=None, **options):
        if content is not None:
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        table = open_table(name, ReadOptions(**options), Expected(wanted))
        columns = {column: [] for column in only or table.names}
        for chunk in table.chunks(list(columns), 10_000):
            if chunk.faults:
                raise chunk.error(chunk.faults)
            for column, cells in columns.items():
                cells += chunk.columns[column].cells.to_pylist()
        return columns

    return run
