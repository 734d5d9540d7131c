"""What the logger ``knn_numba`` says of a search."""

import logging
import re
from pathlib import Path

import numpy as np
import pytest

from asv_benchmarks.workloads import gaussian
from knn_numba import NearestNeighbors
from knn_numba.filters import Same
from knn_numba.runtime import record
from knn_numba.search.plan.runners import RUNNERS

TIME = r"[\d.,]+ m?s"


@pytest.fixture
def messages(caplog):
    """Return a function that runs a call, and returns the lines of each message that it logs."""
    caplog.set_level(logging.DEBUG, "knn_numba")

    def run(call):
        caplog.clear()
        call()
        assert {(each.name, each.levelname) for each in caplog.records} == {("knn_numba", "DEBUG")}
        return [each.getMessage().split("\n") for each in caplog.records]

    return run


def test_a_fit_and_a_search_each_give_their_steps_reasons_estimates_and_work(messages):
    rows, queries, _ = gaussian(5000, 3, 1200)
    model = NearestNeighbors(n_jobs=1)
    model.fit(rows).kneighbors(queries)  # Any compiling would be counted too.
    ((head, step, why),) = messages(lambda: model.fit(rows))
    assert re.fullmatch(f"index of 5,000 rows and 3 columns, euclidean: {TIME}", head)
    assert step.startswith("  kd_tree: ")
    ((head, step, same, work),) = messages(lambda: model.kneighbors(queries))
    assert re.fullmatch(
        f"search of 1,200 queries among 5,000 rows, k = 5, on 1 thread: {TIME}", head
    )
    answered = "  kd_tree: answered 1,200 of 1,200 in"
    assert re.fullmatch(rf"{answered} {TIME} \(estimate {TIME}\)", step)
    assert re.fullmatch(r"    work: visits [\d,]+", work)
    assert re.fullmatch(
        r"    why: by a sample, it should be [\d.]+ times as fast as brute force", why
    )
    assert same == why


def test_the_runs_of_one_step_share_a_line_and_a_waiting_step_shows_its_price(messages, steer):
    steer(force=["subsets"], forbid=["subset_scan"])
    rows, queries, _ = gaussian(20_000, 8, 200)
    model, groups = NearestNeighbors(algorithm="brute").fit(rows), np.arange(20_001) % 20
    model.partial_fit(rows[:1])
    (lines,) = messages(lambda: model.kneighbors(queries, where=Same(groups, groups[:200])))
    assert re.fullmatch(
        f"  compact: not yet, since going without it has cost {TIME}, and it costs {TIME}", lines[1]
    )
    assert "why: rows were added or removed (segments: 2, removed rows: 0)" in lines[3]
    assert sum(line.startswith("      scan (20 times): answered 200 of 200") for line in lines) == 1
    assert len(lines) < 18


def test_nothing_is_recorded_or_left_open_otherwise(caplog):
    model = NearestNeighbors(metric="precomputed").fit(1 - np.eye(9))
    model.kneighbors()
    assert not caplog.records
    with record.recording() as seen:
        with pytest.raises(ValueError, match="offers some samples only"):
            model.kneighbors(model.kneighbors_graph(n_neighbors=1), 2)
        assert record.innermost() is seen


def test_the_manual_describes_every_step():
    page = (Path(__file__).parents[2] / "docs/diagnosing.md").read_text("utf-8")
    assert not [step for step in RUNNERS if f"`{step}`" not in page]
