"""The race's rules, on made-up contenders and a made-up clock."""

from collections import Counter

import numpy as np
import pytest

from asv_benchmarks.side_by_side import catalogue, race, report
from asv_benchmarks.side_by_side.race import US, Case, Probe, Reading, agreement


@pytest.fixture(autouse=True)
def jobs_tell_their_own_seconds(monkeypatch):
    monkeypatch.setattr(race, "timed", lambda job, _: job())


def taking(seconds, answer=(1, 2, 3, 4)):
    return lambda _: lambda: (seconds, answer)


def absent(_):
    import no_such_library  # noqa: F401


def record(contenders, libraries=("quick", "slow", "absent"), **settings):
    case = Case("group", "name", list, contenders, judge=agreement(0.1), **settings)
    return report.race_record(case, race.race(case, libraries, 3))


def test_the_ratio_is_the_fastest_chosen_peer_s_time_over_ours():
    contenders = {US: taking(1), "quick": taking(3), "slow-a": taking(7), "absent": absent}
    found = record(contenders, target=4)
    row = "| name | 1 | quick 3, slow-a 7*, absent (no module no_such_library) | 3.00 | 4 | NO |"
    assert report.race_row(found, 3) == row
    assert record(contenders, ["slow"], target=4)["met"] is True
    assert record(contenders, [], target=4)["met"] is None
    assert record(contenders, [], most_seconds=0.5)["met"] is False


def test_a_peer_may_break_down_but_we_may_not():
    def broken(_):
        return lambda: [][0]

    found = record({US: taking(1), "quick": broken, "slow": taking(7)})
    assert "quick (failed: list index out of range), slow 7 | 7.00" in report.race_row(found, 3)
    with pytest.raises(IndexError):
        record({US: broken, "slow": taking(7)})


def test_a_wrong_answer_misses_any_target():
    found = record({US: taking(1, [1, 2.05, 3, 5]), "quick": taking(9)}, target=2)
    assert (found["contenders"][US]["share_wrong"], found["met"]) == (0.25, False)
    assert found["is_wrong"]


def test_an_answer_without_a_peer_is_not_called_right():
    assert "1 (no peer to check it)" in report.race_row(record({US: taking(1)}), 3)


def test_agreement_allows_its_slack_and_no_more():
    answers = {US: np.arange(100), "peer": np.arange(100).clip(0, 97)}
    assert agreement(slack=0.03)(None, answers) == {US: 0}
    assert agreement(slack=0.01)(None, answers) == {US: pytest.approx(0.02)}


def test_a_probe_shows_the_figures_beside_its_own():
    found = report.probe_record(Probe("", "name", float, "x", 2), Reading(2.5, {"MiB": 300}))
    assert report.probe_row(found) == "| name | 2.5 x | MiB 300 | at most 2 | NO |"
    assert not found["is_wrong"]
    assert report.probe_record(Probe("", "", float, high=2, checks_answers=True), 2.5)["is_wrong"]


def test_no_name_hides_another():
    modules = {*catalogue._RACED, *catalogue._PROBED}
    items = [each for m in modules for kind in ("CASES", "PROBES") for each in getattr(m, kind, ())]
    assert len(items) == len(catalogue.CASES) + len(catalogue.PROBES)
    assert max(Counter(item.name for item in items).values()) == 1
