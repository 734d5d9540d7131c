"""The races of plain searches, as one table."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from asv_benchmarks.cliffs import CLIFFS, METRICS, RADII
from asv_benchmarks.hard_inputs import HARD_INPUTS
from asv_benchmarks.side_by_side.answers import share_wrong
from asv_benchmarks.side_by_side.contenders import Search, job_of
from asv_benchmarks.side_by_side.race import US, Case
from asv_benchmarks.workloads import (
    COMPONENT_WIDTHS,
    GAUSSIAN_WIDTHS,
    OTHER_METRICS,
    WORKLOADS,
    Workload,
    for_metric,
    hard,
)

WIDE = ("fashion", "tokens", "gauss-128", "gauss-32")
MEAN_TARGETS = {"wide": 7.5}  # For the geometric mean of a group's ratios.

_HELD_TO_AVX2 = {
    "KNN_NUMBA_ISA": "avx2",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+64bit,+cmov,+sse2,+avx,+avx2,+fma,+bmi,+bmi2,+popcnt",
    "OPENBLAS_CORETYPE": "Haswell",
    "FAISS_SIMD_LEVEL": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
_BRUTE_PEERS = ("faiss", "intelex", "sklearn")
_TREE_PEERS = ("pykdtree", "intelex", "ckdtree", "sklearn")
_SINGLY = {"times_fit": False, "batch": 1}
_SENTENCES = WORKLOADS["sentences"]
_GRAPHS = ("glosses", "gauss-128", "tokens")
_FORCED = ("knn_numba-brute", "knn_numba-kd_tree", "knn_numba-cover_tree")
_AUTO_WORKLOADS = (
    *(f"normal-{width}" for width in GAUSSIAN_WIDTHS),
    *(f"fashion-pca-{width}" for width in COMPONENT_WIDTHS),
    "cities",
    "flights",
)


def search_case(
    group: str,
    name: str,
    workload: Callable[[], Workload],
    peers: tuple[str, ...],
    target: float | None,
    environment: Mapping[str, str] = {},
    most_seconds: float | None = None,
    **settings: Any,
) -> Case:
    """Make the race of one `Search`, whose answers are checked against float64."""
    search = Search(workload, **settings)
    return Case(
        group,
        name,
        search.load,
        {contender: partial(job_of, contender, search) for contender in (US, *peers)},
        target,
        judge=partial(share_wrong, search),
        shrink=search.shrink,
        most_seconds=most_seconds,
        device=search.device,
        environment=environment,
    )


def _case(
    group: str, workload: str, peers: tuple[str, ...], target: float, **settings: Any
) -> Case:
    name = workload if group in ("wide", "real", "narrow") else f"{group}-{workload}"
    return search_case(group, name, WORKLOADS[workload], peers, target, **settings)


def _metric_case(metric: str) -> Case:
    n_rows = 10_000 if metric == "precomputed" else 50_000  # Its training matrix is square.
    n_queries = 200 if metric == "mahalanobis" else 1_000  # 4,096 products a pair for the peer.
    workload = partial(for_metric, metric, n_rows, n_queries)
    return search_case("metrics", metric, workload, ("sklearn",), 3, metric=metric)


def _cliff_case(name: str) -> Case:
    metric, radius = METRICS.get(name, "euclidean"), RADII.get(name)
    peers = ("faiss",) if metric == "inner_product" else ("faiss", "sklearn")
    return search_case("cliffs", name, CLIFFS[name], peers, 2, metric=metric, radius=radius)


def _few_sentences_case(batch: int) -> Case:
    """Ask a model that is in use for 64 queries, so many at a time."""
    settings = {"times_fit": False, "batch": batch, "n_queries": 64, "n_earlier": 5_000}
    name, peers = f"sentences-{batch}-at-a-time", ("faiss-panorama", "faiss")
    return search_case("sentences", name, _SENTENCES, peers, 2, n_checked=10, **settings)


def _hard_case(name: str) -> Case:
    return search_case("hard", name, partial(hard, name, 100_000), ("sklearn-brute",), 1 / 2)


CASES = [
    *(_case("wide", name, _BRUTE_PEERS, 10 if name == "fashion" else 4) for name in WIDE),
    *(_case("real", name, _BRUTE_PEERS, 4) for name in ("glosses", "fashion-196", "descriptors")),
    search_case("sentences", "sentences-batch", _SENTENCES, ("faiss", "intelex"), 4, n_checked=20),
    *map(_few_sentences_case, (1, 8, 32)),
    _case("narrow", "cities", _TREE_PEERS, 2),
    _case("narrow", "flights", _TREE_PEERS, 3),
    _case("narrow", "gauss-3", _TREE_PEERS, 5),
    *(_case("k100", name, _BRUTE_PEERS, 4, k=100) for name in WIDE),
    *(_case("k1000", name, _BRUTE_PEERS, 2, k=1_000) for name in WIDE),
    _case("single", "gauss-128", _BRUTE_PEERS, 5, n_queries=300, **_SINGLY),
    _case("single", "glosses", _BRUTE_PEERS, 1, n_rows=1_000, n_queries=3_000, **_SINGLY),
    *(_case("graph", name, ("pynndescent",), 1, k=16, graph=True) for name in _GRAPHS),
    *map(_cliff_case, CLIFFS),
    *(_case("avx2", name, _BRUTE_PEERS, 2.5, environment=_HELD_TO_AVX2) for name in WIDE),
    *(
        _case("portable", name, _BRUTE_PEERS, 1.5, environment={"KNN_NUMBA_ISA": "portable"})
        for name in WIDE
    ),
    *(_case("float64", name, ("knn_numba-float32",), 1 / 1.3, dtype="float64") for name in WIDE),
    _case("uint8", "fashion", ("knn_numba-float32",), 1 / 1.3, dtype="uint8"),
    _case("float16", "glosses", ("knn_numba-float32",), 1 / 1.3, dtype="float16"),
    *(_hard_case(name) for name in HARD_INPUTS),
    _case("manhattan", "fashion", ("faiss",), 15, metric="manhattan", n_queries=2_000),
    _case("cosine", "tokens", ("faiss",), 4, metric="cosine"),
    *(
        _case("inner_product", name, ("faiss",), 4, metric="inner_product")
        for name in ("glosses", "tokens")
    ),
    *(_metric_case(metric) for metric in OTHER_METRICS),
    _case("cover_tree", "flights", ("sklearn-ball_tree",), 2, algorithm="cover_tree"),
    *(_case("auto", name, _FORCED, 1 / 1.3) for name in _AUTO_WORKLOADS),
    _case("gpu", "gauss-million", ("torch",), 10, device="cuda", most_seconds=0.015),
    search_case(
        "gpu",
        "gpu-manhattan",
        WORKLOADS["gauss-million"],
        ("torch",),
        3,
        metric="manhattan",
        device="cuda",
    ),
]
