"""The asv suite: our side of the side-by-side cases, smaller and on generated data."""

import sys
from pathlib import Path

# asv imports this folder alone. The clone goes last on the path, so that it supplies the
# workloads while knn_numba is still the installed commit.
sys.path.append(str(Path(__file__).parents[2]))
