"""Radius searches on real rows, and on narrow ones where a query has thousands of hits."""

from collections.abc import Callable
from functools import partial

from asv_benchmarks.jobs import Job, tools
from asv_benchmarks.side_by_side.race import US, Case, agreement
from asv_benchmarks.side_by_side.searches import search_case
from asv_benchmarks.workloads import WORKLOADS, Workload, gaussian

_DEGREES = 2.0  # The average city has about 1,400 others this near.
_TOKEN_RADIUS = 3.7  # Half of the tokens have ten others this near, and some have thousands.


def _against_sklearn(
    name: str, load: Callable[[], Workload], make: Callable[..., Job], radius: float, target: float
) -> Case:
    ours = partial(make, radius=radius)
    contenders = {US: ours, "sklearn": partial(ours, library="sklearn.neighbors")}
    return Case("radius", name, load, contenders, target, agreement(1e-9))


_CITIES, _TOKENS = WORKLOADS["cities"], WORKLOADS["tokens"]
_PLANE = partial(gaussian, 100_000, 2, 5_000)  # The average query has 3,000 hits within 0.35.

CASES = [
    search_case("radius", "radius-tokens", _TOKENS, ("faiss", "sklearn"), 2, radius=_TOKEN_RADIUS),
    search_case("radius", "radius-cities-sorted", _CITIES, ("sklearn",), 2, radius=_DEGREES),
    _against_sklearn("radius-cities-counts", _CITIES, tools.count_within, _DEGREES, 2),
    _against_sklearn("radius-regressor", _PLANE, tools.mean_within, 0.35, 1),
]
