"""Learn from a table, and score or search for tables of any size: the command line, from Python.

``io`` reads files and frames as chunks of cells, and writes the results. ``features`` parses the
cells, and learns column by column how to make an estimator's rows of them. A ``model`` holds that
preparation and the estimator, and ``fitting`` makes one. ``jobs`` stream tables through a model,
keeping a journal to resume from, and ``evaluation`` judges models. Each of these imports only from
those named before it.

Errors are ValueErrors, worded for the command line: ``--on-error`` is ``on_error`` here.
"""

from knn_numba.runtime.extras import require

require("pyarrow", "cli")

from knn_numba.batch.commands.fit import fit  # noqa: E402
from knn_numba.batch.commands.predict import predict  # noqa: E402
from knn_numba.batch.commands.search import search  # noqa: E402
from knn_numba.batch.jobs.job import Summary  # noqa: E402
from knn_numba.batch.model import TableModel  # noqa: E402
from knn_numba.batch.reading.options import ReadOptions  # noqa: E402

__all__ = ["ReadOptions", "Summary", "TableModel", "fit", "predict", "search"]
