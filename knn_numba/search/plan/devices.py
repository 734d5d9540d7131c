"""Which GPUs a search or a table of distances may use.

With ``device="auto"``, rows on the host stay there at first, since a GPU costs seconds to start.
That start is a price like any other in the ledger, and CUDA is not loaded until it has been paid.
"""

from knn_numba.distances.metric import Metric
from knn_numba.runtime import steering
from knn_numba.runtime.arrays import Array
from knn_numba.search import costs
from knn_numba.search.cuda.devices import find_gpus
from knn_numba.search.plan.ledger import PROCESS
from knn_numba.search.plan.steps import Price
from knn_numba.search.plan.survey import ALGORITHMS


def choose_gpus(
    device: object, metric: type[Metric], algorithm: str = "brute", *, data_on_gpu: bool = False
) -> tuple[int, ...]:
    """Return the GPUs that are to hold the rows. With "auto", data starts out where it is."""
    if not metric.runs_on_gpu:
        lacking = f"metric={metric.name!r}" if metric.is_builtin else "A metric function"
    elif isinstance(algorithm, str) and ALGORITHMS.get(algorithm):
        lacking = f"algorithm={algorithm!r}"
    else:
        return () if device == "auto" and not data_on_gpu else find_gpus(device)
    if device != "auto" and find_gpus(device):
        raise ValueError(
            f"{lacking} has no GPU kernel. Use device='cpu', or device='auto', which runs it on "
            "the CPU."
        )
    return ()


def shares(count: int, gpus: tuple[int, ...]) -> list[tuple[int, slice]]:
    """Give each GPU an equal run of ``count`` items. With too few items, the last GPUs get none."""
    n = min(count, len(gpus))
    return [(gpus[i], slice(count * i // n, count * (i + 1) // n)) for i in range(n)]


def start_price(metric: Metric, saving: float) -> Price:
    """Return the price of starting a GPU. Each metric has its own kernels to compile."""
    return Price(("gpu", type(metric)), costs.GPU_START, saving, is_shared=True)


def start_gpu(metric: Metric) -> tuple[int, ...]:
    """Return the GPU for "auto". If there is none, the next look has to be paid for again."""
    if not (gpus := find_gpus("auto")):
        PROCESS.reopen(start_price(metric, 0).account)
    return gpus


def gpus_for_table(queries: Array, rows: Array, metric: Metric, n_threads: int) -> tuple[int, ...]:
    """Return the GPU on which "auto" should compute a table of distances, or none."""
    on_cpu = len(queries) * len(rows) * costs.distance(metric, rows.shape[1]) / n_threads
    account, price, saving, _ = start_price(metric, on_cpu - costs.gpu_table(metric, queries, rows))
    is_paid = saving > 0 and PROCESS.charge(account, saving, price)
    return start_gpu(metric) if steering.decides("gpu", is_paid) else ()
