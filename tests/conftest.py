import os
import re
from contextlib import ExitStack
from pathlib import Path

import pytest

# Tests are small jobs, which would never reach the kernels. Child processes inherit this too.
os.environ["KNN_NUMBA_ALWAYS_COMPILE"] = "1"

from knn_numba.runtime import steering
from knn_numba.search.plan.runners import RUNNERS
from knn_numba.search.plan.steps import TECHNIQUES


@pytest.fixture(scope="session")
def size_names():
    sources = (path.read_text("utf-8") for path in Path(steering.__file__).parents[1].rglob("*.py"))
    return {name for text in sources for name in re.findall(r'\bsize\(\s*"(\w+)"', text)}


@pytest.fixture
def steer(size_names):
    """Return a function that steers every thread until the test ends, as `steering.steer` does."""
    with ExitStack() as stack:

        def apply(force=(), forbid=(), **sizes):
            assert size_names >= set(sizes), "The package reads no size of this name."
            assert {*RUNNERS, *TECHNIQUES, "tie_groups"} >= {*force, *forbid}, "No such step."
            stack.enter_context(
                steering.steer(force=force, forbid=forbid, everywhere=True, **sizes)
            )

        yield apply


@pytest.fixture
def any_angles(monkeypatch):
    """Let haversine take angles of any size, as a saved model's rows may be."""
    monkeypatch.setattr("knn_numba.distances.assorted.Haversine.check_rows", lambda *_: None)
