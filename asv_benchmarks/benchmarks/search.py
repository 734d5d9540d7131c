"""Time and peak memory of fit plus ``kneighbors``."""

import os
from importlib import import_module

import numpy as np

import knn_numba
from asv_benchmarks.cases import OTHER_METRICS, metric_options
from asv_benchmarks.workloads import Workload, for_metric, gaussian, hard


class _Search:
    """A subclass's ``setup`` picks the workload and the estimator's options."""

    def prepare(self, work, **options):
        self.work, self.options = work, options
        self.search()  # Compile, or load from the cache.

    def search(self):
        model = knn_numba.NearestNeighbors(n_neighbors=self.work.k, **self.options)
        model.fit(self.work.rows).kneighbors(self.work.queries)

    def time_search(self, *_):
        self.search()


class _SearchAndMemory(_Search):
    """A subclass compiles in ``setup_cache``, a process apart, to keep LLVM out of the peak."""

    def peakmem_search(self, *_):
        self.search()


class Wide(_SearchAndMemory):
    params = (32, 128, 784)
    param_names = ("n_features",)

    def setup_cache(self):
        self.setup(128)

    def setup(self, n_features):
        self.prepare(gaussian(6_400_000 // n_features, n_features, 2_000))


class Float32Tile(_SearchAndMemory):
    def setup_cache(self):
        self.setup()

    def setup(self):
        os.environ["KNN_NUMBA_ISA"] = "portable"  # asv gives each benchmark its own process.
        assert import_module("knn_numba.runtime.cpu").ISA == "portable"
        self.prepare(gaussian(50_000, 128, 2_000))


class Dtypes(_Search):
    params = ("float32", "float64", "uint8")
    param_names = ("dtype",)

    def setup(self, dtype):
        pixels = np.random.default_rng(0).integers(0, 256, (22_000, 256)).astype(dtype)
        self.prepare(Workload(pixels[:20_000], pixels[20_000:]))


class HardInputs(_Search):
    params = ("f32_two_far_clusters", "f32_near_duplicates", "ties_binary", "farthest_first")
    param_names = ("input",)

    def setup(self, name):
        self.prepare(hard(name, 20_000))


class Metrics(_Search):
    params = ("manhattan", "cosine", *OTHER_METRICS)
    param_names = ("metric",)

    def setup(self, metric):
        work = for_metric(metric, 2_000 if metric == "precomputed" else 10_000, 300)
        self.prepare(work, **metric_options(metric, work.rows))


class Narrow(_SearchAndMemory):
    def setup_cache(self):
        self.setup()

    def setup(self):
        self.prepare(gaussian(200_000, 3, 200_000))


class Algorithms(_Search):
    params = (("auto", "brute", "kd_tree", "cover_tree"), (2, 8))
    param_names = ("algorithm", "n_features")

    def setup(self, algorithm, n_features):
        self.prepare(gaussian(20_000, n_features, 5_000), algorithm=algorithm)
