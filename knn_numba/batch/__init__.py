"""Scoring tables: ``reading``, then ``features`` and ``target``, ``model``, and ``writing``.

``scoring`` streams a file through them. Errors are worded for the command line's user.
"""

from knn_numba.runtime.extras import require

require("pyarrow", "cli")
