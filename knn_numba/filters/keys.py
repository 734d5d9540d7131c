"""Keys of any kind as ranks among the rows' distinct keys, so that a search compares integers."""

import datetime
from decimal import Decimal
from itertools import repeat
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from knn_numba.estimator.targets import is_missing
from knn_numba.filters.columns import UTC_FIELD, are_large
from knn_numba.runtime.arrays import Array

_KINDS = {"U": "text", "S": "bytes", "M": "dates", "m": "durations"} | dict.fromkeys(
    "biuf", "numbers"
)
_ZONED = "dates with a time zone"


def _kind_of(key: object) -> str:
    if isinstance(key, np.generic) and key.dtype.kind in _KINDS:
        return _KINDS[key.dtype.kind]
    match key:
        case str():
            return "text"
        case bytes():
            return "bytes"
        case Real() | Decimal():
            return "numbers"
        case datetime.datetime() if key.tzinfo:
            return _ZONED
        case datetime.date():
            return "dates"
        case datetime.timedelta():
            return "durations"
    return f"of type {type(key).__name__}"


def _plain(key: Any, kind: str) -> Any:
    """Return a key in a form that compares exactly with every other of its kind."""
    if kind == "dates":
        return key.to_numpy() if hasattr(key, "to_numpy") else np.datetime64(key)
    if kind == "durations":
        return key.to_numpy() if hasattr(key, "to_numpy") else np.timedelta64(key)
    return key.item() if isinstance(key, np.generic) else key


class Ranks(NamedTuple):
    """Key ``i`` is ``distinct[codes[i]]``, or is missing if its code is ``len(distinct)``."""

    kind: str  # Empty if every key is missing.
    distinct: Array  # In rising order.
    codes: Array


def rank(keys: Array, name: str) -> Ranks:
    """Rank an array from `columns.key_array`."""
    if keys.dtype == object:
        return _rank_objects(keys, name)
    if keys.dtype.names == (UTC_FIELD,):
        return _zoned(rank(keys[UTC_FIELD], name))
    if keys.dtype.kind not in _KINDS:
        raise ValueError(f"{name} must be numbers, text or dates, not {keys.dtype}.")
    if keys.dtype.kind in "iu" and len(keys) and int(keys.max()) - int(keys.min()) < 4 * len(keys):
        return _rank_close_integers(keys)
    # NaN and NaT are sorted last, and count as one.
    distinct, codes = np.unique(keys, return_inverse=True)
    distinct = distinct[distinct == distinct]
    return Ranks(_KINDS[keys.dtype.kind] if len(distinct) else "", distinct, codes)


def _rank_close_integers(keys: Array) -> Ranks:
    """Mark which values occur, which is quicker than sorting the keys."""
    least = keys.min()
    offsets = np.subtract(keys, least, dtype=np.int64, casting="unsafe")
    occurs = np.bincount(offsets) > 0
    distinct = occurs.nonzero()[0].astype(keys.dtype) + least
    return Ranks("numbers", distinct, (occurs.cumsum() - 1).take(offsets))


def _zoned(in_utc: Ranks) -> Ranks:
    return in_utc._replace(kind=in_utc.kind and _ZONED)


def _in_utc(key: Any) -> Any:
    return None if is_missing(key) else key.astimezone(datetime.UTC).replace(tzinfo=None)


def _in_one_unit(parts: list[Any]) -> list[Any]:
    """Cast dates or durations, singly or in arrays, to the finest unit among them."""
    dtype = np.result_type(*{part.dtype for part in parts})
    for part in parts:
        if part.dtype != dtype and (part.astype(dtype).astype(part.dtype) != part).any():
            raise ValueError(f"Some keys do not fit in {dtype}. Give all of them a coarser unit.")
    return [part if part.dtype == dtype else part.astype(dtype) for part in parts]


def _rank_objects(keys: Array, name: str) -> Ranks:
    """Hash the keys and sort only the distinct ones: comparing objects is slow."""
    cells = keys.tolist()
    try:
        present = [key for key in set(cells) if not is_missing(key)]
        if len(kinds := sorted({_kind_of(key) for key in present})) > 1:
            raise ValueError(f"{name} must be of one kind, but has {' and '.join(kinds)}.")
        kind = kinds[0] if kinds else ""
        if kind == _ZONED:  # Python takes the two passes through an hour that repeats to be equal.
            return _zoned(_rank_objects(np.fromiter(map(_in_utc, keys), object), name))
        plain = [_plain(key, kind) for key in present]
        is_time = kind in ("dates", "durations")
        values = np.array(_in_one_unit(plain)) if is_time else np.fromiter(plain, object)
        distinct, places = np.unique(values, return_inverse=True)
    except TypeError as error:
        raise ValueError(f"{name} must be numbers, text or dates: {error}.") from None
    code_of, missing = dict(zip(present, places.tolist(), strict=True)), len(distinct)
    codes = np.fromiter(map(code_of.get, cells, repeat(missing)), np.int64, len(cells))
    return Ranks(kind, distinct, codes)


def _comparable(rows: Array, queries: Array) -> list[Array]:
    """Cast two rising arrays of one kind of key to a dtype that holds both exactly."""
    both, kinds = [rows, queries], {rows.dtype.kind, queries.dtype.kind}
    if kinds <= {"M", "m"}:
        return _in_one_unit(both)
    if len(kinds) > 1 and ("O" in kinds or any(are_large(keys[[0, -1]]) for keys in both)):
        return [keys.astype(object, copy=False) for keys in both]
    return [keys.astype(np.result_type(*both), copy=False) for keys in both]


def locate(rows: Ranks, queries: Ranks) -> tuple[Array, Array]:
    """Return how many of the rows' distinct keys are below each query's, and how many not above.

    Both are -1 for a query whose key is missing.
    """
    below = through = np.zeros(len(queries.distinct), np.int64)
    if queries.distinct is rows.distinct:
        below = np.arange(len(rows.distinct))
        through = below + 1
    elif rows.kind and queries.kind:
        if rows.kind != queries.kind:
            raise ValueError(
                f"row_keys are {rows.kind} and query_keys are {queries.kind}, "
                "so they cannot be compared."
            )
        known, asked = _comparable(rows.distinct, queries.distinct)
        below = known.searchsorted(asked)
        through = below + (known.take(below, mode="clip") == asked)
    return np.append(below, -1)[queries.codes], np.append(through, -1)[queries.codes]
