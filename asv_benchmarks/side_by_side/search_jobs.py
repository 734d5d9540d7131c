"""Whole ``knn-numba search`` jobs on the cities, against the scripts that users would write."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from asv_benchmarks import datasets
from asv_benchmarks.side_by_side.batch_jobs import peak_bytes, ratio, seconds
from asv_benchmarks.side_by_side.probes import Probe

_SEARCH = "-m knn_numba search cities.csv {} --id id -o ours.parquet"
NEAREST = _SEARCH.format("points.parquet --lat lat --lon lon -k 3").split()
DUPLICATES = _SEARCH.format("--text name --radius 0.2 --groups").split()

# BallTree.query has no threads of its own, so the estimator spreads it over the cores.
NEAREST_BY_HAND = """
import numpy as np, pandas as pd
from sklearn.neighbors import NearestNeighbors
cities = pd.read_csv("cities.csv", usecols=["id", "lat", "lon"])
points = pd.read_parquet("points.parquet")
tree = NearestNeighbors(n_neighbors=3, algorithm="ball_tree", metric="haversine", n_jobs=-1)
tree.fit(np.radians(cities[["lat", "lon"]].to_numpy()))
angles, rows = tree.kneighbors(np.radians(points[["lat", "lon"]].to_numpy()))
pd.DataFrame({
    "query": np.repeat(np.arange(len(points)) + 1, 3),
    "rank": np.tile([1, 2, 3], len(points)),
    "neighbor": cities["id"].to_numpy()[rows.ravel()],
    "distance": 6371.0088 * angles.ravel(),
}).to_parquet("by_hand.parquet")
"""
# The script keeps 50 matches a name, which is enough to connect nearly all the same groups.
DUPLICATES_BY_HAND = """
import os, numpy as np, pandas as pd
from scipy.sparse.csgraph import connected_components
from sklearn.feature_extraction.text import TfidfVectorizer
from sparse_dot_topn import sp_matmul_topn
cities = pd.read_csv("cities.csv", usecols=["id", "name"], keep_default_na=False)
vectorizer = TfidfVectorizer(
    analyzer="char", ngram_range=(3, 3), strip_accents="unicode", dtype=np.float32
)
vectors = vectorizer.fit_transform(" " + cities["name"].str.replace(" ", "") + " ")
links = sp_matmul_topn(vectors, vectors.T.tocsr(), 50, threshold=0.8, n_threads=os.cpu_count())
cities["group"] = connected_components(links, directed=False)[1] + 1
groups = cities.groupby("group")["id"]
cities["group_size"], cities["first_row"] = groups.transform("size"), groups.transform("first")
cities.drop(columns="name").to_parquet("by_hand.parquet")
"""


@contextmanager
def folder_of(cities, n_points: int = 0) -> Iterator[Path]:
    """Yield a temporary folder with a table of cities, and some points among them."""
    with tempfile.TemporaryDirectory() as name:
        cities.to_csv(Path(name, "cities.csv"), index=False)
        _write_points(Path(name), cities, n_points)
        yield Path(name)


def _write_points(folder: Path, cities, n_points: int) -> None:
    """Scatter points about random cities, some 10 km off, as addresses would be."""
    rng = np.random.default_rng(0)
    points = cities[["lat", "lon"]].sample(n_points, replace=True, random_state=rng)
    points += rng.normal(0, 0.1, points.shape)
    points.to_parquet(folder / "points.parquet", index=False)


def _race(folder: Path, command: list[str], script: str, column: str) -> tuple[float, np.ndarray]:
    """Return the command's time over the script's, and one column of each one's output."""
    import pandas as pd

    seconds(*command, folder=folder)  # Fill the kernel cache.
    share = ratio("seconds", seconds(*command, folder=folder), seconds("-c", script, folder=folder))
    outputs = (pd.read_parquet(folder / f"{name}.parquet") for name in ("ours", "by_hand"))
    return share, np.array([output[column].astype(float) for output in outputs])


def nearest_over_by_hand(table, n_points: int) -> float:
    """The time to find each point's three nearest cities, over that of a BallTree script."""
    with folder_of(table(), n_points) as folder:
        share, distances = _race(folder, NEAREST, NEAREST_BY_HAND, "distance")
    np.testing.assert_allclose(*distances, atol=1e-6)
    return share


def duplicates_over_by_hand(table) -> float:
    """The time to group the cities by name, over that of a script with sparse_dot_topn."""
    with folder_of(table()) as folder:
        share, firsts = _race(folder, DUPLICATES, DUPLICATES_BY_HAND, "first_row")
    # The script leaves letters such as ø and ł as they are.
    if (agreement := np.equal(*firsts).mean()) < 0.99:
        raise AssertionError(f"Only {agreement:.2%} of rows are in the script's groups.")
    return share


def memory_growth(table, n_points: int) -> float:
    """The command's peak memory at ``n_points``, over that at a tenth of them."""
    peaks = []
    with folder_of(cities := table(), 10_000) as folder:
        seconds(*NEAREST, folder=folder)  # Compiling would raise the first peak.
        for size in (n_points, n_points // 10):
            _write_points(folder, cities, size)
            peaks.append(peak_bytes(*NEAREST, folder=folder) / 2**20)
    return ratio("peak MiB", *peaks)


def made_up_cities(n_rows: int):
    """A table like `datasets.city_table`, with names of random syllables."""
    import pandas as pd

    rng = np.random.default_rng(0)
    syllables = [first + second for first in "bdfghklmnprstvz" for second in "aeiou"]
    names = ["".join(rng.choice(syllables, size)) for size in rng.integers(2, 6, n_rows)]
    lat, lon = rng.uniform(-1, 1, (2, n_rows)) * [[60], [170]]
    return pd.DataFrame({"id": range(n_rows), "name": names, "lat": lat, "lon": lon})


_CITIES = datasets.city_table

SEARCH_PROBES = [
    Probe("search", "search-nearest", partial(nearest_over_by_hand, _CITIES, 10**6), "x", 1 / 10),
    Probe("search", "search-duplicates", partial(duplicates_over_by_hand, _CITIES), "x", 1 / 2),
    Probe("search", "search-memory", partial(memory_growth, _CITIES, 10**7), "x", 1.15),
]
