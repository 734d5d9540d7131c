"""Dividing rows into those to learn from and those to test on."""

import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from knn_numba.estimator.targets import as_label_array, encode_labels
from knn_numba.estimator.validation import InvalidParameterError
from knn_numba.runtime.arrays import Array


class Split(NamedTuple):
    """The positions of a fold's training rows, and of the rows that it holds out."""

    train: Array
    test: Array


def train_test_split(
    *arrays: Any,
    test_size: float | None = None,
    train_size: float | None = None,
    random_state: int | np.random.RandomState | np.random.Generator | None = None,
    shuffle: bool = True,
    stratify: ArrayLike | None = None,
) -> list[Any]:
    """Split arrays, lists or frames of one length, all at the same rows.

    Parameters
    ----------
    *arrays : array-like
        Arrays, lists, pandas or Polars frames, or Arrow tables or columns.
    test_size, train_size : float or int, optional
        A share of the rows, or a count. Either defaults to the rest; without both, a quarter of
        the rows are for testing.
    random_state : int, RandomState or Generator, optional
        The same integer always gives the same split. Without ``stratify`` it is scikit-learn's too.
    shuffle : bool, default=True
        If false, the first rows are for training.
    stratify : array-like of shape (n_rows,), optional
        Labels whose proportions both parts keep, as nearly as whole rows allow.

    Returns
    -------
    list
        The training part and the test part of each array in turn.
    """
    lengths = [array.shape[0] if hasattr(array, "shape") else len(array) for array in arrays]
    if len(set(lengths)) != 1:
        raise ValueError(f"Expected one or more arrays of one length, got lengths {lengths}.")
    n_train, n_test = _sizes(lengths[0], train_size, test_size)
    if not shuffle:
        if stratify is not None:
            raise ValueError("stratify needs shuffle=True.")
        split = Split(np.arange(n_train), n_train + np.arange(n_test))
    else:
        order = _generator(random_state).permutation(lengths[0])
        if stratify is None:
            split = Split(order[n_test : n_test + n_train], order[:n_test])
        else:
            codes = encode_labels(as_label_array(stratify), len(order)).codes
            strata = np.unique(codes, axis=1, return_inverse=True)[1].ravel()
            test, rest = _stratified_sample(order, strata, n_test)
            split = Split(_stratified_sample(rest, strata, n_train)[0], test)
    return [_take(array, rows) for array in arrays for rows in split]


def k_fold(
    n_rows: int, n_folds: int, strata: Array | None = None, seed: int | None = None
) -> list[Split]:
    """Cut the rows into folds that share each stratum evenly, shuffling them if there is a seed.

    Unshuffled, they are the folds of scikit-learn's ``KFold`` and ``StratifiedKFold``.
    """
    if not 2 <= n_folds <= n_rows:
        raise InvalidParameterError(
            f"The number of folds must be from 2 to the number of rows, n_samples={n_rows}; "
            f"got {n_folds}."
        )
    order = np.arange(n_rows) if seed is None else _generator(seed).permutation(n_rows)
    labels = np.zeros(n_rows, int) if strata is None else strata[order]
    _, first, codes = np.unique(labels, return_index=True, return_inverse=True)
    # Sort the rows by stratum, with the strata in order of first appearance. Assigning the sorted
    # rows to the folds in rotation decides how many of each stratum a fold gets. Those assignments
    # are then sorted within each stratum, so that a fold gets consecutive rows of it.
    stratum = first[codes]
    by_stratum, in_rotation = np.argsort(stratum, kind="stable"), np.arange(n_rows) % n_folds
    folds = np.empty(n_rows, int)
    folds[order[by_stratum]] = in_rotation[np.lexsort((in_rotation, stratum[by_stratum]))]
    return [Split(np.flatnonzero(folds != i), np.flatnonzero(folds == i)) for i in range(n_folds)]


def given_splits(cv: Any, X: Any, y: Any, groups: Any, n_rows: int) -> list[Split]:
    """Return the checked folds of a splitter, or of an iterable of (train, test) pairs."""
    if isinstance(cv, str | type) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise InvalidParameterError(
            "cv must be None, a number of folds, a splitter or an iterable of (train, test) "
            f"positions; got {cv!r}."
        )
    pairs, rows = list(cv.split(X, y, groups) if hasattr(cv, "split") else cv), np.arange(n_rows)
    try:
        splits = [Split(*(rows[list(part)] for part in pair)) for pair in pairs]
    except TypeError:
        raise ValueError("cv must give (train, test) pairs, each a list of positions.") from None
    except IndexError as error:
        raise ValueError(f"cv gave positions that are not those of X's rows: {error}.") from None
    if not splits or not all(len(part) for split in splits for part in split):
        raise ValueError("cv must give at least one fold, and each needs rows to train and test.")
    return splits


def _generator(seed: Any) -> np.random.RandomState | np.random.Generator:
    # NumPy promises that RandomState's stream never changes, and makes no such promise of others.
    given = isinstance(seed, np.random.RandomState | np.random.Generator)
    return seed if given else np.random.RandomState(seed)


def _sizes(n_rows: int, train_size: float | None, test_size: float | None) -> tuple[int, int]:
    for name, size in (("train_size", train_size), ("test_size", test_size)):
        if not (isinstance(size, Integral | None) or (isinstance(size, Real) and 0 < size < 1)):
            raise InvalidParameterError(
                f"{name} must be a share between 0 and 1, or a count of rows; got {size!r}."
            )

    def count(size: float, rounded: Any) -> int:
        return int(size if isinstance(size, Integral) else rounded(size * n_rows))

    if train_size is None:
        n_test = count(0.25 if test_size is None else test_size, math.ceil)
        n_train = n_rows - n_test
    else:
        n_train = count(train_size, math.floor)
        n_test = n_rows - n_train if test_size is None else count(test_size, math.ceil)
    if min(n_train, n_test) < 1 or n_train + n_test > n_rows:
        raise ValueError(
            f"{n_rows} rows cannot be split into {n_train} for training and {n_test} for testing."
        )
    return n_train, n_test


def _stratified_sample(rows: Array, strata: Array, size: int) -> tuple[Array, Array]:
    """Choose ``size`` of the shuffled ``rows`` in the strata's proportions. Return the rest too.

    Each stratum's quota is rounded down, and those with the largest remainders get one more row.
    """
    _, first, codes, counts = np.unique_all(strata[rows])
    quotas, remainders = np.divmod(counts * size, len(rows))
    quotas[np.lexsort((first, -remainders))[: size - quotas.sum()]] += 1
    # Each stratum's quota is spread through the rows, so that both parts stay shuffled.
    chosen = np.zeros(len(rows), bool)
    by_stratum = np.argsort(codes, kind="stable")
    rank = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
    quota, count = quotas[codes[by_stratum]], counts[codes[by_stratum]]
    chosen[by_stratum] = (rank + 1) * quota // count > rank * quota // count
    return rows[chosen], rows[~chosen]


def _take(array: Any, rows: Array) -> Any:
    if hasattr(array, "tocsr"):  # Not every sparse format can pick rows.
        return array.tocsr()[rows]
    if hasattr(array, "iloc"):
        return array.iloc[rows]
    if type(array).__module__.startswith("pyarrow"):
        return array.take(rows)
    return array[rows] if hasattr(array, "shape") else [array[row] for row in rows.tolist()]
