"""The searches of ``test_differential``, with the rows, the queries or both stored sparse."""

import numpy as np
import pytest

from knn_numba import NearestNeighbors, pairwise_distances
from knn_numba.distances.resolve import METRICS
from knn_numba.runtime.steering import steer
from tests.differential import draws
from tests.differential.draws import draw_storage, one_of
from tests.differential.test_differential import LONG, N_TRIALS, SEED, check_searches
from tests.reference import assert_same

pytestmark = pytest.mark.filterwarnings("ignore:Some queries have")

# Each metric takes a while to compile, so a short run has one of each bound and each way to sum.
SHORT = ["euclidean", "cosine", "manhattan", "hamming", "yule", "minkowski", "inner_product"]
NAMES = [name for name, kind in METRICS.items() if kind.skips_zeros] if LONG else SHORT


def trial(rng, metric):
    dtype = one_of(rng, np.float64, np.float32, np.uint8, np.int8) if LONG else np.float64
    rows, queries = draws.thin_out(rng, *draws.draw_values(rng, metric, dtype))
    queries = draws.draw_query_scale(rng, metric, queries)
    if leave_out := 1 < len(rows) < 600 and rows.size < 20_000 and rng.random() < 0.3:
        queries = rows
    parameters = draws.draw_parameters(rng, metric, rows.shape[1])
    try:
        table = draws.true_table(metric, parameters, queries, rows)
    except ValueError as error:
        assert "overflows" in str(error)  # noqa: PT017
        return False
    sparse_fit, sparse_queries = one_of(rng, (1, 1), (1, 1), (1, 1), (1, 0), (0, 1))
    rows = draw_storage(rng, rows) if sparse_fit else rows
    queries = draw_storage(rng, queries) if sparse_queries else queries
    settings = {"algorithm": "brute", "n_jobs": one_of(rng, 1, 2, 64)}
    model = NearestNeighbors(metric=metric, metric_params=parameters, **settings)
    live = draws.draw_history(rng, model, rows)
    check_searches(rng, model, live, None if leave_out else queries, table)
    if (LONG or metric == "cosine") and np.isfinite(table).all():
        assert_same([pairwise_distances(queries, rows, metric, **parameters)], [table])
    return True


@pytest.mark.parametrize("metric", NAMES)
def test_sparse_searches_give_the_reference_bits(metric):
    n_compared = 0
    for number in range(N_TRIALS):
        rng = np.random.default_rng([SEED, number, *metric.encode()])
        try:
            # Rows this narrow would otherwise be made dense, and would fit one tile.
            force = ["inverted_index"] * (rng.random() < 0.8)
            with steer(force=force, sparse_tile_rows=one_of(rng, 64, 512, 4096)):
                n_compared += trial(rng, metric)
        except Exception as error:
            error.add_note(f"In trial {number} of seed {SEED}.")
            raise
    assert n_compared > N_TRIALS / 2
