"""Time zones. A time without one can be compared with a time that has one only by ``--timezone``.

If any cell of a training column has a zone, the column's unit is `UTC` and its values are instants.
Otherwise they are what a local clock showed. New cells of the other sort are converted.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_numba.batch.errors import BadColumn
from knn_numba.batch.reading.chunk import Column
from knn_numba.batch.reading.options import fixed_offset
from knn_numba.runtime.arrays import Array

UTC = "UTC"

_ZONED = r"(?i)(?:T\d+|:\d\d)(?:[.,]\d+)?\s*(?:Z|UTC|([+-]\d\d):?(\d\d)?)\s*$"


def are_zoned(cells: pa.Array) -> Array:
    """Say which dates, typed or written, state their zone."""
    if cells.type == pa.string():
        return np.asarray(pc.match_substring_regex(cells, _ZONED).fill_null(False))
    return np.full(len(cells), getattr(cells.type, "tz", None) is not None)


def in_unit(column: Column, seconds: Array, is_zoned: Array | bool) -> Array:
    """Convert the ``seconds`` since 1970 of those cells that are not in the column's unit."""
    to_utc, zone = column.unit == UTC, column.options.timezone
    if not len(others := np.flatnonzero((is_zoned != to_utc) & ~np.isnan(seconds))):
        return seconds
    if zone is None:
        raise _mixed(column, int(others[0]))
    converted = seconds.copy()
    converted[others] += _shifts(seconds[others], zone, to_utc)
    return converted


def _shifts(seconds: Array, zone: str, to_utc: bool) -> Array | int:
    """Return what to add to local times for UTC, or else to instants for the local time."""
    if (offset := fixed_offset(zone)) is not None:
        return -offset if to_utc else offset
    whole = np.floor(seconds).astype(np.int64)
    if to_utc:
        local = pa.array(whole, pa.timestamp("s"))
        moved = pc.assume_timezone(local, zone, ambiguous="earliest", nonexistent="latest")
    else:
        moved = pc.local_timestamp(pa.array(whole, pa.timestamp("s", zone)))
    shifts: Array = np.asarray(moved.cast(pa.int64())) - whole
    return shifts


def _mixed(column: Column, row: int) -> BadColumn:
    has = "no time zone, but the times it is compared with have one"
    if column.unit != UTC:
        has = "a time zone, but the times it is compared with have none"
    likely, zoned = UTC, column.cells.filter(are_zoned(column.cells))
    if len(zoned) and (found := re.search(_ZONED, str(zoned[0].cast(pa.string())))) and found[1]:
        likely = f"{found[1]}:{found[2] or '00'}"
    advice = "Name the zone of those without, as in --timezone Europe/Paris, +02:00 or UTC"
    return BadColumn(column.fault(row, f"has {has}. {advice}"), row, ("--timezone", likely))
