"""``batch.search`` against distances worked out for every pair."""

import pickle
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

import knn_numba
from knn_numba import batch

PLAIN = {"features": ["a", "b"], "scale": "none"}


def points(seed, n):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.integers(12, size=(n, 2)) / 4, columns=["a", "b"])
    table["team"] = rng.choice(["red", "blue", "green", f"new {seed}", None], n)
    table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(20, size=n), "D")
    return table.assign(name=[f"{seed}-{i}" for i in range(n)])


ROWS, QUERIES = points(0, 60), points(1, 45)


@pytest.fixture(autouse=True)
def _in_small_pieces(steer):
    steer(chunk_rows=16, pair_batch_bytes=2_000)


def every_distance(queries, same=None, different=None, before=None):
    """Return the distance from each query to each of ``ROWS``, or NaN where it is not allowed."""
    asked = ROWS if queries is None else queries
    distances = cdist(asked[["a", "b"]], ROWS[["a", "b"]])
    if queries is None:
        np.fill_diagonal(distances, np.nan)
    for name, test in ((same, np.equal), (different, np.not_equal), (before, np.greater)):
        if name:
            allowed = test(asked[name].to_numpy()[:, None], ROWS[name].to_numpy())
            distances[~(allowed & np.outer(asked[name].notna(), ROWS[name].notna()))] = np.nan
    return distances


def expected_pairs(distances, k=None, radius=np.inf):
    lines = []
    for query, row in enumerate(distances, 1):
        near = [i for i in np.argsort(row, kind="stable") if row[i] <= radius][:k]
        pairs = [(query, rank, i + 1, row[i]) for rank, i in enumerate(near, 1)]
        lines += pairs or [(query, None, None, None)]
    return lines


def lines_of(table):
    return [tuple(row.values()) for row in table.to_pylist()]


@pytest.mark.parametrize("queries", [QUERIES, None], ids=["queries", "own"])
@pytest.mark.parametrize(
    "limits", [{"k": 3}, {"k": 99}, {"radius": 0.25}, {"radius": 9}, {"k": 2, "radius": 0.25}]
)
@pytest.mark.parametrize(
    "filters", [{}, {"same": "team"}, {"different": "team", "before": "day"}, {"same": "day"}]
)
def test_pairs(queries, limits, filters):
    summary = batch.search(ROWS, queries, **PLAIN, **limits, **filters)
    expected = expected_pairs(every_distance(queries, **filters), **limits)
    assert summary.table.column_names == ["query", "rank", "neighbor", "distance"]
    assert lines_of(summary.table) == expected
    found = [line[3] for line in expected if line[1]]
    assert (summary.pairs, summary.unmatched) == (len(found), len(expected) - len(found))
    quartiles = np.quantile(found, [0, 0.25, 0.5, 0.75, 1], method="inverted_cdf")
    assert summary.quantiles() == pytest.approx(quartiles, rel=1e-3)


@pytest.mark.parametrize("limits", [{"radius": 0}, {"radius": 0.25}, {"radius": 0.5, "k": 1}])
@pytest.mark.parametrize(
    "filters", [{}, {"same": "team"}, {"different": "team"}, {"before": "day"}]
)
def test_groups(limits, filters, steer):
    steer(link_block_pairs=10)
    options = PLAIN | limits | filters | {"algorithm": "brute" if limits["radius"] else "kd_tree"}
    summary = batch.search(ROWS, groups=True, id="name", take="a", keep="a", **options)
    found = summary.table.to_pandas()
    linked = np.zeros((len(ROWS), len(ROWS)), bool)
    for row, rank, other, _ in expected_pairs(every_distance(None, **filters), **limits):
        if rank:
            linked[row - 1, other - 1] = True
    labels = pd.Series(connected_components(linked)[1])
    first = ROWS.groupby(labels)[["name", "a"]].transform("first")
    assert list(found) == ["row", "group", "group_size", "first_row", "a_row", "a_first"]
    assert list(found["row"]) == list(ROWS["name"])
    assert list(found["group"]) == list(labels.factorize()[0] + 1)
    assert list(found["group_size"]) == list(labels.map(sizes := labels.value_counts()))
    assert found[["first_row", "a_first"]].to_numpy().tolist() == first.to_numpy().tolist()
    counts = summary.groups, summary.grouped, summary.largest_group
    assert counts == ((sizes > 1).sum(), sizes[sizes > 1].sum(), sizes.max())


def test_a_radius_that_matches_everything_is_held_in_small_pieces(monkeypatch):
    sizes, write = [], pa.ipc.RecordBatchStreamWriter.write
    monkeypatch.setattr(
        pa.ipc.RecordBatchStreamWriter,
        "write",
        lambda self, rows: (sizes.append(len(rows)), write(self, rows)),
    )
    assert batch.search(ROWS, None, "pairs.csv", radius=9, **PLAIN).pairs == sum(sizes) == 60 * 59
    assert max(sizes) == 59
    sizes.clear()
    assert batch.search(ROWS, None, "groups.csv", radius=9, groups=True, **PLAIN).grouped == 60
    assert sum(sizes) <= 4 * 59 + 60  # A tree for each chunk, and each row's link to itself.


def test_copies_are_searched_once_and_are_grouped_only_if_they_match():
    names = pa.table({"name": ["Acme", "Acme Co", "Zenith", ""] * 20_000})
    summary = batch.search(names, text="name", radius=0.6, groups=True)
    assert (summary.pairs, summary.groups, summary.largest_group) == (1, 2, 40_000)
    assert summary.unmatched == 20_000
    # A short vector is not within the radius of itself, but the first is within that of the long.
    vectors = pa.table({"v": [[1.0, 0], [0, 1], [1, 0], [0, 1], [3, 0]]})
    found = batch.search(vectors, metric="inner_product", radius=-2, groups=True).table
    assert found["first_row"].to_pylist() == [1, 2, 1, 4, 1]


@pytest.mark.parametrize(
    ("queries", "options"), [("in*", {}), (None, {}), (None, {"groups": True})]
)
def test_a_search_that_stopped_inside_a_chunk_resumes_at_its_start(queries, options, steer):
    steer(link_block_pairs=20)
    ROWS.to_csv("rows.csv", index=False)
    for number, start in enumerate(range(0, 45, 5)):  # Small files are joined into one chunk.
        QUERIES[start : start + 5].to_csv(f"in{number}.csv", index=False)
    options = options | PLAIN | {"radius": 1, "different": "team"}
    whole = batch.search("rows.csv", queries, "whole.csv", **options)

    def stop(rows, share):
        shares.append(share)
        if rows > 20:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        batch.search("rows.csv", queries, "out.csv", on_progress=(shares := [], stop)[1], **options)
    assert 0 < shares[0] < shares[-1] < 1
    assert shares == sorted(shares)
    for change in ({"radius": 2}, {"k": 9}, {"different": [], "same": "team"}):
        with pytest.raises(ValueError, match="the options changed"):
            batch.search("rows.csv", queries, "out.csv", resume=True, **options | change)
    summary = batch.search("rows.csv", queries, "out.csv", resume=True, **options)
    assert summary.resumed == 16
    assert Path("out.csv").read_text() == Path("whole.csv").read_text()
    assert vars(summary) == vars(whole) | {"resumed": summary.resumed}


def test_copied_columns_keep_their_types_and_clashes_get_a_suffix():
    rows = ROWS.assign(Rank=range(60), tags=[[i, i] for i in range(60)])
    queries = QUERIES.assign(name_query=True)
    wanted = {"keep": ["name", "name_query", "day"], "take": ["name", "Rank", "tags", "day"]}
    table = batch.search(rows, queries, k=1, id="name", query_id="name", **wanted, **PLAIN).table
    assert table.column_names[4:] == [
        *("name_query_query", "name_query", "day_query"),
        *("name_neighbor", "Rank_neighbor", "tags", "day_neighbor"),
    ]
    nearest = every_distance(QUERIES).argmin(axis=1)
    assert table["query"].to_pylist() == list(QUERIES["name"])
    assert table["neighbor"].to_pylist() == list(ROWS["name"][nearest])
    assert table["tags"].to_pylist() == [[i, i] for i in nearest]
    assert table["day_neighbor"].to_pylist() == list(ROWS["day"][nearest])


def test_a_column_with_another_use_is_no_feature_unless_it_is_named():
    summary = batch.search(ROWS, QUERIES, id="name", same="team", take="day", scale="none")
    assert lines_of(summary.table.select(range(4)).drop_columns("neighbor")) == [
        (query, rank, distance)
        for query, rank, _, distance in expected_pairs(every_distance(QUERIES, "team"), k=5)
    ]
    assert summary.meaning == "Distance is euclidean on 'a', 'b', in the columns' own units."
    assert "only if --features names them: 'day'" in summary.notes[0]


def test_a_saved_model_gives_the_same_rows_as_its_table():
    options = {"k": 2, "take": ["day", "name"], "different": "team", "before": "day"}
    model = batch.fit(ROWS, id="name", keep=["team", "day"])
    model.save("model.knn")
    for queries in (QUERIES, None):
        expected = batch.search(ROWS, queries, id="name", **options).table
        for reference in (
            "model.knn",
            knn_numba.load("model.knn"),
            pickle.loads(pickle.dumps(model)),
        ):
            assert batch.search(reference, queries, **options).table.equals(expected)
    with pytest.raises(ValueError, match="only for search"):
        model.predict(QUERIES)


def test_inner_products_are_of_the_vectors_as_they_are():
    items, users = pa.table({"v": [[1.0, 0], [3, 1], [0, 2]]}), pa.table({"v": [[1.0, 1]]})
    summary = batch.search(items, users, metric="inner_product", radius=-2)
    assert lines_of(summary.table) == [(1, 1, 2, -4), (1, 2, 3, -2)]
    assert summary.quantiles([0, 1]) == [-4, -2]


def test_a_search_leaves_the_caller_s_model_as_it_was():
    model = batch.fit(ROWS, **PLAIN)
    assert batch.search(model, k=1, n_jobs=1, device="auto").pairs == len(ROWS)
    assert (model.estimator.n_jobs, model.estimator.device) == (None, "cpu")


def test_kilometres_and_places_without_coordinates():
    rng = np.random.default_rng(0)
    places = pd.DataFrame(rng.uniform(-1, 1, (50, 2)) * [90, 180], columns=["y", "x"])
    places.loc[7, "x"] = np.nan
    distances = haversine_distances(np.radians(places.fillna(0))) * 6371.0088
    distances[7] = distances[:, 7] = np.nan
    summary = batch.search(places, places.copy(), lat="y", lon="x", radius=2_000)
    expected = pd.DataFrame(expected_pairs(distances, radius=2_000)).to_numpy(float)
    np.testing.assert_allclose(summary.table.to_pandas().to_numpy(float), expected, atol=1e-9)
    assert (summary.unmatched, summary.featureless, summary.filled) == (1, 1, {})
    assert summary.notes == ["1 row lacks a coordinate, and will match nothing."]
    # A distance from the output, given as the radius, is within it; any less is not.
    model = batch.fit(places, lat="y", lon="x")
    found = batch.search(model, places[:1], k=20).table["distance"].to_pylist()
    for count, radius in enumerate(found[1:], 2):
        assert batch.search(model, places[:1], radius=radius).pairs == count
        assert batch.search(model, places[:1], radius=np.nextafter(radius, 0)).pairs == count - 1


def test_rows_without_features_are_not_each_other_s_duplicates():
    table = pa.table({"a": [None, 1, 2, None, 3], "b": [None, 1, 2, None, None]})
    found = batch.search(table, radius=0, groups=True).table
    assert found["group"].to_pylist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("rule", "rows", "queries", "expected"),
    [
        ("same", ["NO", "NA", "", "7", "SE"], [" NO", "NA", "", "7.0"], [[1], [2], [], [4]]),
        ("same", [7, 2**60, 2**60 + 1], ["7", "NA", str(2**60 + 1)], [[1], [], [3]]),
        ("same", [True, False], ["no", "TRUE"], [[2], [1]]),
        ("same", [1.5, 2.0], ["1.50", "2", "3"], [[1], [2], []]),
        ("same", ["1.50", "2.25"], [1.5, 2.0], [[1], []]),
        ("same", [Decimal("1.50"), Decimal("2.00")], ["1.5", "2"], [[1], [2]]),
        ("same", ["$5", "$1,200.50"], [1200.5, 5], [[2], [1]]),
        ("same", ["1.1", "1.10"], ["1.10"], [[2]]),
        ("same", ["007", "7"], ["7"], [[2]]),
        ("same", [12345678901, 10**15], [1e15, None, 12345678901.0, 0.5], [[2], [], [1], []]),
        ("same", np.float32([0.1, 0.7]), ["0.7"], [[2]]),
        ("different", ["NO", "NO"], ["SE", "no"], [[1, 2], []]),
        ("before", np.float32([0.1, 0.7]), [0.7], [[1]]),
        ("before", [2**60, 2**60 + 1], [str(2**60), "0.5", str(2**60 + 2)], [[], [], [1, 2]]),
        ("different", ["a", "b", None], ["a", "c", None], [[2], [1, 2], []]),
        ("before", ["9", "10", "NA"], [10.0, 10.5, 1.0], [[1], [1, 2], []]),
        ("before", [2**60, 2**60 + 1], [2**60 + 1, None], [[1], []]),
        ("before", ["13/01/2024", "01/02/2024"], ["2024-01-20", "02/02/2024"], [[1], [1, 2]]),
        ("before", ["9:30", "17:00"], ["1:00 PM"], [[1]]),
    ],
)
def test_keys_match_by_value_however_they_are_written(rule, rows, queries, expected):
    rows, queries = (pa.table({"key": keys, "a": [0.5] * len(keys)}) for keys in (rows, queries))
    found = batch.search(rows, queries, **{rule: "key"}).table.to_pandas()
    assert [list(each.dropna()) for _, each in found.groupby("query")["neighbor"]] == expected


@pytest.mark.parametrize("k", [1, 3, 59, 60])
@pytest.mark.parametrize("queries", [QUERIES, None], ids=["queries", "own"])
@pytest.mark.parametrize("limits", [{}, {"radius": 0.25}, {"same": "team"}])
def test_the_queries_whose_last_place_is_tied_are_counted(k, queries, limits):
    distances = np.sort(every_distance(queries, limits.get("same")), axis=1)
    distances[distances > limits.get("radius", np.inf)] = np.nan
    expected = (distances[:, k - 1 : k] == distances[:, k : k + 1]).sum()
    assert batch.search(ROWS, queries, k=k, **PLAIN, **limits).tied == expected


def test_keys_that_cannot_be_read_are_noted():
    rows = pa.table({"day": ["01/02/2024", "01/02/2024", "03/02/2024"], "a": [0.5, 1, 2]})
    summary = batch.search(rows, same="day")
    assert summary.pairs == 2
    assert "'day' are compared as they are written" in summary.notes[0]


def test_the_reference_s_gaps_are_counted_even_from_a_saved_model():
    table = pa.table({"a": [None, 1.5, 2, None, 3], "b": [None, 1.5, 2, 4, 7]})
    batch.fit(table).save("model.knn")
    for reference in (table, "model.knn"):
        assert batch.search(reference).notes == [
            "1 row lacks every feature, and will match nothing.",
            "Missing cells filled in the reference: 1 (a 1).",
        ]


def test_a_resumed_job_copies_from_the_same_side():
    def stop(rows, share):
        if rows > 20:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        batch.search(ROWS, None, "out.csv", keep="name", on_progress=stop, **PLAIN)
    with pytest.raises(ValueError, match="the options changed"):
        batch.search(ROWS, None, "out.csv", take="name", resume=True, **PLAIN)


@pytest.mark.parametrize("params", [{}, {"weights": "distance", "class_weight": "balanced"}])
def test_predict_with_filters(params):
    rows = ROWS.assign(y=np.where(ROWS["a"] + ROWS["b"] > 3.5, "high", "low"))
    model = batch.fit(rows, "y", keep=["team", "day"], **PLAIN, **params)
    options = {"same": "team", "before": "day", "proba": True, "neighbors": True}
    with pytest.raises(ValueError, match=r"data row \d+, .*--on-error skip"):
        batch.predict(model, QUERIES, "out.parquet", **options)
    summary = batch.predict(model, QUERIES, "out.parquet", on_error="skip", **options)
    out, distances = pd.read_parquet("out.parquet"), every_distance(QUERIES, "team", None, "day")
    n_allowed = np.isfinite(distances).sum(axis=1)
    assert list(out["error"].notna()) == list(n_allowed == 0)
    assert summary.skipped == (n_allowed == 0).sum()
    assert list(out["neighbor_5"].notna()) == list(n_allowed >= 5)
    for query in np.flatnonzero(n_allowed):
        own = rows[np.isfinite(distances[query])]
        alone = batch.fit(own, "y", n_neighbors=min(5, len(own)), **PLAIN, **params)
        assert out["prediction"][query] == alone.predict(QUERIES[query : query + 1])[0]
        share = alone.predict_proba(QUERIES[query : query + 1]).max()
        assert out.filter(like="proba").loc[query].max() == pytest.approx(share)


def test_a_model_whose_estimator_lost_rows_is_refused():
    model = batch.fit(ROWS, **PLAIN)
    model.estimator.remove([0])
    for use in (batch.search, lambda model: model.save("model.knn")):
        with pytest.raises(ValueError, match="no longer match"):
            use(model)
