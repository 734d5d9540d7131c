"""The asv suite. ``core`` is what the check runs, and ``harness`` says how a sample is taken."""

import os
import sys
from pathlib import Path

# asv imports this folder alone. The clone goes last on the path, so that it supplies the
# workloads while knn_numba is still the installed commit.
sys.path.append(str(Path(__file__).parents[2]))

# asv installs two commits by turns into one place, where each would evict the other's kernels. So
# a commit keeps its kernels beside its wheel in asv's build cache, and asv deletes them together.
if _environment := os.environ.get("ASV_ENV_DIR"):
    _kernels = Path(_environment, "asv-build-cache", os.environ["ASV_COMMIT"], "kernels")
    os.environ["NUMBA_CACHE_DIR"] = str(_kernels)
