"""Times with a zone beside times without one."""

import pandas as pd
import pytest

from knn_numba import batch

LOCAL = pd.date_range("2023-07-01 09:00", periods=4, freq="h")
ZONED = LOCAL.tz_localize("Europe/Paris")
FORMS = {
    "typed": lambda times: times,
    "iso": lambda times: [time.isoformat() for time in times],
    "words": lambda times: times.strftime("%b %d, %Y %H:%M %z"),
}


def table(times):
    return pd.DataFrame({"t": times, "x": 0.5})


def in_zone(zone):
    return batch.ReadOptions(timezone=zone)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize(("rows", "queries"), [(ZONED, LOCAL), (LOCAL, ZONED)])
@pytest.mark.parametrize("options", [{}, {"same": "t"}])
def test_between_the_reference_and_the_queries(form, rows, queries, options):
    rows, queries = table(form(rows)), table(form(queries))
    with pytest.raises(ValueError, match=r"data row 1, .*--timezone"):
        batch.search(rows, queries, on_error="skip", **options)
    keep = list(options.values())
    batch.fit(rows, keep=keep).save("plain.knn")
    batch.fit(rows, keep=keep, reading=in_zone("+02:00")).save("told.knn")
    paris = in_zone("Europe/Paris")
    for reference, reading in ((rows, paris), ("plain.knn", paris), ("told.knn", None)):
        found = batch.search(reference, queries, radius=0, reading=reading, **options).table
        assert found["neighbor"].to_pylist() == [1, 2, 3, 4]


@pytest.mark.parametrize("options", [{}, {"same": "t"}])
@pytest.mark.parametrize("in_one_column", [True, False])
def test_within_the_reference(options, in_one_column):
    parts = [table(ZONED[:2]), table(LOCAL[:2])]
    reference = pd.concat(parts).astype(str) if in_one_column else parts
    with pytest.raises(ValueError, match="--timezone"):
        batch.search(reference, **options)
    found = batch.search(reference, radius=0, reading=in_zone("Europe/Paris"), **options).table
    assert found["neighbor"].to_pylist() == [3, 4, 1, 2]


def test_earlier_means_earlier_in_the_named_zone():
    with pytest.raises(ValueError, match="--timezone"):
        batch.search(table(ZONED), table(LOCAL), before="t")
    summary = batch.search(table(ZONED), table(LOCAL), before="t", reading=in_zone("+02:00"))
    assert summary.pairs == 0 + 1 + 2 + 3


def test_different_zones_need_no_option():
    found = batch.search(table(ZONED), table(ZONED.tz_convert("Asia/Tokyo")), radius=0).table
    assert found["neighbor"].to_pylist() == [1, 2, 3, 4]


def test_an_unknown_zone_is_refused():
    with pytest.raises(ValueError, match="'Mars/Olympus' is not known"):
        in_zone("Mars/Olympus")


def test_a_message_quotes_nanoseconds():
    times = pd.to_datetime(["2024-01-01 08:00:00.000000001+02:00", "2024-01-02 09:00:00.5+02:00"])
    with pytest.raises(ValueError, match=r"08:00:00\.000000001\+0200' has a time zone"):
        batch.search(pd.DataFrame({"t": times.tz_localize(None)}), pd.DataFrame({"t": times}))
