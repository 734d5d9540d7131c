"""Fit, query and predict, along one axis at a time."""

import os
import sys

import numpy as np

import knn_numba
from asv_benchmarks.benchmarks.harness import Timed, TimedJob
from asv_benchmarks.cliffs import CLIFFS, METRICS, RADII
from asv_benchmarks.jobs import allocated, searches, tools
from asv_benchmarks.workloads import (
    OTHER_METRICS,
    Workload,
    embeddings,
    flat,
    for_metric,
    gaussian,
    hard,
    metric_options,
)


class _Queries(Timed):
    """A subclass's ``prepare`` picks the workload and the estimator's options."""

    def fit(self, work, **options):
        self.rows, self.queries, k = work
        self.labels = np.arange(len(self.rows)) % 10
        self.model = knn_numba.KNeighborsClassifier(k, **options).fit(self.rows, self.labels)
        if (width := self.rows.shape[1]) >= 128 and options.get("metric") != "precomputed":
            # These queries pay for the trial of a projection, which must not fall in a sample.
            self.model.kneighbors(np.resize(self.queries, (20_000, width)), min(k, 10))

    def time_query(self, *_):
        self.model.kneighbors(self.queries)

    def time_predict(self, *_):
        self.model.predict(self.queries)


class _FitAndQueries(_Queries):
    def time_fit(self, *_):
        self.model.fit(self.rows, self.labels)


class Algorithm(_FitAndQueries):
    params = ("auto", "brute", "kd_tree", "cover_tree")
    param_names = ("algorithm",)

    def prepare(self, algorithm):
        self.fit(gaussian(50_000, 4, 10_000), algorithm=algorithm)


class Metric(_FitAndQueries):
    params = ("manhattan", "cosine", "inner_product", *OTHER_METRICS)
    param_names = ("metric",)

    def prepare(self, metric):
        work = for_metric(metric, 2_000 if metric == "precomputed" else 10_000, 300)
        self.fit(work, **metric_options(metric, work.rows))


class Dtype(_FitAndQueries):
    params = ("float32", "float64", "float16", "int8", "uint8")
    param_names = ("dtype",)

    def prepare(self, dtype):
        pixels = np.random.default_rng(0).integers(0, 256, (22_000, 256)).astype(dtype)
        self.fit(Workload(pixels[:20_000], pixels[20_000:]))


class Width(_FitAndQueries):
    params = (2, 32, 128, 784)
    param_names = ("n_features",)

    def prepare(self, n_features):
        self.fit(gaussian(min(200_000, 6_400_000 // n_features), n_features, 2_000))


class Neighbors(_Queries):
    params = (1, 100, 1_000)
    param_names = ("k",)

    def prepare(self, k):
        self.fit(gaussian(50_000, 128, 1_000)._replace(k=k))


class BatchSize(_Queries):
    params = (1, 100, 10_000)
    param_names = ("n_queries",)

    def prepare(self, n_queries):
        self.fit(gaussian(50_000, 128, n_queries))


_PATHS = {  # Data that sends a search down each of its paths.
    "int8": lambda: gaussian(50_000, 128, 2_000),
    "projection": lambda: flat(20_000, 512, 12_000),
    "windows": lambda: gaussian(30_000, 768, 360)._replace(k=1_000),
    "step_down": lambda: hard("f32_two_far_clusters", 20_000),
    "near_duplicates": lambda: hard("f32_near_duplicates", 20_000),
    "ties": lambda: hard("ties_binary", 20_000),
    "sorted": lambda: hard("farthest_first", 20_000),
}


class BruteForcePath(TimedJob):
    params = tuple(_PATHS)
    param_names = ("path",)

    def job(self, path):
        # One thread gives the same count on any number of cores.
        self.work, self.options = _PATHS[path](), {"algorithm": "brute", "n_jobs": 1}
        return searches.first_search(self.work, **self.options)

    def track_rows_refined_per_query(self, _):
        return searches.rows_refined_per_query(searches.first_search, self.work, **self.options)

    track_rows_refined_per_query.unit = "rows"


class InnerProduct(_Queries):
    params = ("int8", "projection")
    param_names = ("path",)

    def prepare(self, path):
        self.fit(_PATHS[path](), metric="inner_product")


class Cliff(TimedJob):
    params = tuple(CLIFFS)
    param_names = ("input",)

    def job(self, name):
        work = CLIFFS[name](30_000)
        if name in RADII:
            return lambda: searches.within(work, RADII[name])()
        return searches.fit_and_search(work, metric=METRICS.get(name, "euclidean"))


class GridCell(TimedJob):
    """The worst kinds of job that the race's grid has found, at a smaller size."""

    params = (
        "outliers/8_clusters/euclidean/float32/3000x400/q0/k5",
        "graph/skewed/cosine/float64/2000x1000/q0/k100",
        "nearest/normal/cosine/float32/6000x384/q2000/k100",
        "singly/8_clusters/cosine/float64/20000x200/q30/k100",
        "nearest/normal/euclidean/float64/6000x2/q30000/k20",
        "imputer/normal/two_sources/float32/1000x100/q0/k20",
    )
    param_names = ("cell",)

    def job(self, name):
        from asv_benchmarks.side_by_side.catalogue import case_named
        from asv_benchmarks.side_by_side.race import US

        case = case_named(name)
        return case.contenders[US](case.load())


_WITHIN = {"count": tools.count_within, "sorted": searches.within, "mean": tools.mean_within}


class ManyHits(TimedJob):
    """A radius that holds over a thousand rows for the average query."""

    params = tuple(_WITHIN)
    param_names = ("result",)

    def job(self, result):
        return _WITHIN[result](gaussian(50_000, 2, 1_000), 0.35)


class FewQueries(TimedJob):
    params = (1, 8, 32)
    param_names = ("n_queries",)

    def job(self, n_queries):
        return searches.search_after(embeddings(40_000, 384, n_queries), n_earlier=5_000)


class Pairwise(TimedJob):
    params = ("two_matrices", "one_matrix")
    param_names = ("input",)

    def job(self, name):
        return searches.all_distances(gaussian(1_000, 768, 1_000 * (name == "two_matrices")))


class Graph(TimedJob):
    def job(self):
        return searches.graph(gaussian(20_000, 128, 0))


class Float32Tile(_Queries):
    def prepare(self):
        assert "knn_numba.runtime.cpu" not in sys.modules, "The setting is read at import."
        os.environ["KNN_NUMBA_ISA"] = "portable"  # asv gives each benchmark its own process.
        self.fit(gaussian(50_000, 128, 2_000))


class Memory:
    params = (3, 128)
    param_names = ("n_features",)

    def track_peak_memory(self, n_features):
        """The most that fit plus ``predict`` allocate, beyond their input."""
        work = gaussian(*{3: (1_000_000, 3, 500_000), 128: (200_000, 128, 2_000)}[n_features])

        def run():
            return searches.vote(work, "KNeighborsClassifier", n_jobs=2)()

        run()  # This keeps the compiler's own memory out of the figure.
        return allocated(run).peak

    track_peak_memory.unit = "bytes"


class Float16Memory:
    params = (False, True)
    param_names = ("mapped",)

    def track_bytes_a_value(self, mapped):
        return searches.float16_bytes_a_value(_PATHS["projection"](), mapped)

    track_bytes_a_value.unit = "bytes a value"
