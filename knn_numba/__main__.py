"""``python -m knn_numba``: the same program as ``knn-numba``."""

import sys

from knn_numba.cli import main

sys.exit(main())
