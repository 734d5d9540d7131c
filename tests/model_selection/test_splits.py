import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal, assert_equal
from sklearn import datasets as their_datasets
from sklearn import model_selection as theirs

from knn_numba import datasets
from knn_numba.model_selection import train_test_split
from knn_numba.model_selection.splits import k_fold

ROWS = np.arange(103)
LABELS = np.random.default_rng(0).choice([7, 2, 5], 103, p=[0.6, 0.3, 0.1])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"test_size": 0.3},
        {"train_size": 0.3},
        {"test_size": 9, "train_size": 0.5},
        {"train_size": 9, "test_size": 5, "shuffle": False},
    ],
)
def test_a_seed_gives_scikit_learns_split(options):
    assert_equal(
        train_test_split(ROWS, LABELS, random_state=3, **options),
        theirs.train_test_split(ROWS, LABELS, random_state=3, **options),
    )


@pytest.mark.parametrize(("n_train", "n_test"), [(None, 1), (None, 30), (None, 102), (20, 41)])
def test_stratified_parts_keep_the_proportions(n_train, n_test):
    def split(seed):
        sizes = {"train_size": n_train, "test_size": n_test}
        return train_test_split(ROWS, stratify=LABELS.astype(str), random_state=seed, **sizes)

    train, test = split(0)
    assert (len(train), len(test)) == (n_train or 103 - n_test, n_test)
    assert len({*train, *test}) == len(train) + len(test)
    for part in (train, test):
        for label in (7, 2, 5):
            assert abs(sum(LABELS[part] == label) - len(part) * np.mean(label == LABELS)) < 1
    assert_equal(split(0), [train, test])
    assert not np.array_equal(split(1)[0], train)


@pytest.mark.parametrize(
    "make",
    [pd.DataFrame, pl.DataFrame, pa.table, lambda c: pa.table(c)["a"], lambda c: list(c["a"])],
)
def test_a_split_keeps_the_container(make):
    whole = make({"a": ROWS})
    rows, _, train, _ = train_test_split(ROWS, whole, random_state=np.random.default_rng(0))
    assert type(train) is type(whole)
    assert_array_equal(np.ravel(train), rows)


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ((ROWS, ROWS[1:]), {}, r"one length, got lengths \[103, 102\]"),
        ((ROWS,), {"test_size": 1.0}, "a share between 0 and 1"),
        ((ROWS,), {"test_size": 103}, "into 0 for training"),
        ((ROWS,), {"test_size": 0.6, "train_size": 0.6}, "cannot be split"),
        ((ROWS,), {"stratify": LABELS, "shuffle": False}, "needs shuffle"),
        ((ROWS,), {"stratify": LABELS[1:]}, "inconsistent numbers"),
    ],
)
def test_impossible_splits_are_refused(arrays, options, message):
    with pytest.raises(ValueError, match=message):
        train_test_split(*arrays, **options)


@pytest.mark.parametrize("n_folds", [2, 3, 7])
def test_folds_equal_scikit_learns(n_folds):
    for splitter, strata in ((theirs.KFold, None), (theirs.StratifiedKFold, LABELS)):
        assert_equal(k_fold(103, n_folds, strata), list(splitter(n_folds).split(ROWS, LABELS)))


def test_shuffled_folds_are_still_stratified():
    tests = [split.test for split in k_fold(103, 4, LABELS, seed=1)]
    assert_array_equal(np.sort(np.concatenate(tests)), ROWS)
    assert np.ptp([np.bincount(LABELS[test]) for test in tests], axis=0).max() == 1
    assert not np.array_equal(tests[0], k_fold(103, 4, LABELS)[0].test)


@pytest.mark.parametrize(
    ("name", "options"),
    [("iris", {}), ("breast_cancer", {}), ("diabetes", {}), ("diabetes", {"scaled": False})],
)
def test_sample_tables_equal_scikit_learns(name, options):
    load, reference = (getattr(module, f"load_{name}") for module in (datasets, their_datasets))
    ours, expected = load(**options), reference(**options)
    np.testing.assert_allclose(ours.data, expected.data, rtol=1e-12, strict=True)
    assert_array_equal(ours.target, expected.target, strict=True)
    assert_array_equal(ours.target_names, expected.get("target_names", ["progression"]))
    assert len(ours.feature_names) == ours.data.shape[1]
    assert_equal(load(return_X_y=True, **options), (ours["data"], ours["target"]))
    with pytest.raises(TypeError, match="not iterable"):
        _X, _y = ours
