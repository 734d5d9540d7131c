"""The races of plain searches, as one table."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from asv_benchmarks.cliffs import CLIFFS, RADII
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
_GRAPHS = ("glosses", "gauss-128", "tokens")
_DUPLICATED = ("half_the_rows_zero", "five_distinct_rows", "few_ones")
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
    target: float,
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


def _hard_case(name: str) -> Case:
    return search_case("hard", name, partial(hard, name, 100_000), ("sklearn-brute",), 1 / 2)


CASES = [
    *(_case("wide", name, _BRUTE_PEERS, 10 if name == "fashion" else 4) for name in WIDE),
    *(_case("real", name, _BRUTE_PEERS, 4) for name in ("glosses", "fashion-196", "descriptors")),
    _case("narrow", "cities", _TREE_PEERS, 2),
    _case("narrow", "flights", _TREE_PEERS, 3),
    _case("narrow", "gauss-3", _TREE_PEERS, 5),
    *(_case("k100", name, _BRUTE_PEERS, 4, k=100) for name in WIDE),
    *(_case("k1000", name, _BRUTE_PEERS, 2, k=1_000) for name in WIDE),
    _case("single", "gauss-128", _BRUTE_PEERS, 5, n_queries=300, one_at_a_time=True),
    _case("single", "glosses", _BRUTE_PEERS, 1, n_rows=1_000, n_queries=3_000, one_at_a_time=True),
    *(_case("graph", name, ("pynndescent",), 1, k=16, graph=True) for name in _GRAPHS),
    *(
        search_case(
            "cliffs",
            name,
            load,
            ("sklearn",),
            3 if name in _DUPLICATED else 1,
            radius=RADII.get(name),
        )
        for name, load in CLIFFS.items()
    ),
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
