"""The grid's cells, and that the race notices a wrong answer to each kind of search."""

import math
from itertools import islice

import numpy as np
import pytest

from asv_benchmarks import kinds
from asv_benchmarks.side_by_side import catalogue, cells, report
from asv_benchmarks.side_by_side.approximate import queries_to_repay
from asv_benchmarks.side_by_side.cells import Cell
from asv_benchmarks.side_by_side.race import US, Case, Entry


def test_a_sample_follows_its_seed_and_reaches_every_search_metric_and_kind():
    drawn = list(islice(cells.sample(0), 1_000))
    assert drawn[:9] == list(islice(cells.sample(0), 9)) != list(islice(cells.sample(1), 9))
    assert {cell.search for cell in drawn} == {*cells.SEARCHES, *cells.FILTERED}
    assert {cell.metric for cell in drawn} == {*cells.METRICS, *kinds.GAPS}
    assert {cell.kind for cell in drawn} == {*kinds.MADE_UP, *kinds.REAL}
    assert [Cell.named(cell.name) for cell in drawn] == drawn


def test_a_cell_that_was_not_drawn_can_be_named():
    name = "nearest/normal/cosine/float32/77x7/q7/k7"
    assert [case.name for case in catalogue.cases_named([name, "fashion"])] == [name, "fashion"]
    assert not catalogue.cases_named([name.replace("cosine", "cosign")])


@pytest.mark.parametrize(
    "name",
    [
        "nearest/one_hot/euclidean/float32/600x20/q30/k5",
        "singly/normal/euclidean/float32/600x20/q30/k5",
        "graph/duplicates/euclidean/float32/600x20/q0/k5",
        "radius/normal/euclidean/float32/600x20/q30/k9",
        "half/normal/euclidean/float32/600x20/q30/k5",
        "same/normal/euclidean/float32/600x20/q30/k5",
        "pairwise/normal/euclidean/float64/600x20/q30/k1",
        "imputer/counts/some_gaps/float64/600x20/q0/k5",
        "outliers/heavy_tails/euclidean/float64/600x20/q0/k5",
    ],
)
def test_right_answers_pass_and_those_to_other_queries_do_not(name):
    case = catalogue.case_named(name)
    work, peer = case.load(), "sklearn" if "sklearn" in case.contenders else "sklearn-brute"
    answers = {US: case.answer(case.contenders[US](work)())}
    if peer in case.contenders:
        answers[peer] = case.answer(case.contenders[peer](work)())
    assert set(case.judge(work, answers).values()) == {0}
    assert case.judge(work, answers | {US: np.roll(answers[US], 1, axis=0)})[US] > 0.1


def test_a_search_without_the_filter_is_wrong_for_us_and_only_a_floor_for_others():
    case = catalogue.case_named("different/normal/euclidean/float32/600x20/q30/k100")
    unfiltered = case.contenders["sklearn-brute"](work := case.load())()
    shares = case.judge(work, {US: unfiltered, "sklearn-brute": unfiltered})
    assert list(shares) == [US]
    assert shares[US] > 0


def test_the_worst_ratios_are_those_of_long_jobs():
    races = [
        report.race_record(Case("", name, list, {}, 2), {US: Entry([ours]), "x": Entry([theirs])})
        for name, ours, theirs in [("good", 1, 8), ("short", 0.04, 0.01), ("bad", 1, 0.5)]
    ]
    short, long, _, *rows = report.worst_rows(races, 1)
    assert "at most 0.05 s: 1, of which 1 missed" in short
    assert long.endswith("ratios is 2.00, and the least 0.50.")
    assert [row.split()[1] for row in rows] == ["bad", "good"]


def test_only_a_faster_search_repays_a_build():
    assert [queries_to_repay(8, saved) for saved in (0.5, 0, -1)] == [16, math.inf, math.inf]
