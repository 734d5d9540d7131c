"""The benchmarks' count of launches."""

from asv_benchmarks.benchmarks.gpu import count_launches
from knn_numba import NearestNeighbors
from tests.cuda.test_kernels import SILENT_ARITHMETIC, normal, routes

pytestmark = SILENT_ARITHMETIC


@routes("m16n8k32")
def test_numba_s_launches_and_the_scan_s_are_both_counted(cuda, route, monkeypatch):
    model = NearestNeighbors(n_neighbors=2, device="cuda").fit(normal(40, 5))
    model.kneighbors(queries := normal(3, 5, seed=1))
    n_launches = count_launches(lambda: model.kneighbors(queries))

    list_passing = cuda.filters._Scan.list_passing
    n_scans = []

    def twice(scan, *arguments):
        n_scans.append(list_passing(scan, *arguments))
        list_passing(scan, *arguments)

    # Each further call launches one kernel of Numba's, to set the limits, and then the scan.
    monkeypatch.setattr(cuda.filters._Scan, "list_passing", twice)
    assert count_launches(lambda: model.kneighbors(queries)) == n_launches + 2 * len(n_scans)
    assert n_scans
