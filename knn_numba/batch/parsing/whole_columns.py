"""Reading every row of a training table's files into memory, as one chunk."""

from collections.abc import Collection, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from knn_numba.batch.errors import Decision
from knn_numba.batch.parsing import advice, cells
from knn_numba.batch.parsing.kinds import kind_of
from knn_numba.batch.reading.chunk import Chunk, Column, Place
from knn_numba.batch.reading.inputs import read_chunks
from knn_numba.batch.reading.table import Table

_CHUNK_ROWS = 1 << 16


def read_whole(
    tables: Sequence[Table],
    names: list[str],
    features: Collection[str] = (),
    declared: Collection[str] = (),
) -> tuple[Chunk, list[Decision]]:
    """Return the columns ``names``, with a place for each table that has rows.

    If the first of many rows show that one of the ``features`` has too many levels to be a
    category, its text is not kept, and there is a decision in its stead.
    """
    pieces: dict[str, list[Column]] = {name: [] for name in names}
    places: list[Place] = []
    refusals: list[Decision] = []
    for count, chunk in enumerate(read_chunks(tables, names, _CHUNK_ROWS)):
        if chunk.faults:
            raise chunk.error(chunk.faults)
        if count == 1:
            for name in features:
                if found := _too_many_levels(pieces[name][0], name in declared):
                    refusals += found
                    del pieces[name]
        for name, kept in pieces.items():
            kept.append(chunk.columns[name])
        for place in chunk.places:
            if place.start:  # It carries on from the last place.
                places[-1] = places[-1]._replace(n_rows=place.start + place.n_rows)
            else:
                places.append(place)
    if not places:
        raise ValueError(f"{tables[0].source} has a header but no data rows.")
    columns = {name: _joined(pieces.pop(name)) for name in list(pieces)}
    return Chunk(columns, {}, places, 1.0), refusals


def _too_many_levels(column: Column, declared: bool) -> list[Decision]:
    if column.cells.type != pa.string() or not (declared or kind_of(column) == "category"):
        return []
    levels = cells.categories(column).values
    return advice.for_levels(column.name, levels, declared=declared, whole=False)


def _joined(pieces: list[Column]) -> Column:
    """Join a column's pieces. Lists are left in chunks, since they may fill most of the memory."""
    # Semicolons call for most care over decimal marks, so they stand for mixed separators.
    column = max(pieces, key=lambda piece: piece.options.separator == ";")
    arrays = [piece.cells for piece in pieces]
    if len({array.type for array in arrays}) > 1:
        arrays = _in_one_type(column, arrays)
    if cells.is_list(arrays[0].type):
        return column._replace(cells=pa.chunked_array(arrays))
    if arrays[0].type == pa.string() and sum(array.nbytes for array in arrays) >= 2**31:
        raise ValueError("A training column may hold 2 GiB of text. Store the table as Parquet.")
    return column._replace(cells=pa.concat_arrays(arrays))


def _in_one_type(column: Column, arrays: list[pa.Array]) -> list[pa.Array]:
    """Convert the cells of files that store a column differently, to text if nothing else suits."""
    types = {array.type for array in arrays if array.null_count < len(array)}
    if len(types) == 1:
        (common,) = types
    elif all(map(pa.types.is_integer, types)):
        common = pa.int64()
    elif all(map(cells.is_numeric, types)):
        common = pa.float64()
    elif all(map(cells.is_list, types)):
        common = pa.list_(pa.float64())
    else:
        common = pa.string()
    try:
        return [_converted(array, common, column) for array in arrays]
    except pa.ArrowException as error:
        kinds = " and ".join(sorted(map(str, types)))
        raise ValueError(f"The files disagree on column {column.name!r}: {kinds}.") from error


def _converted(array: pa.Array, kind: pa.DataType, column: Column) -> pa.Array:
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if kind != pa.string() or array.type == kind:
        return array.cast(kind)
    if cells.is_list(array.type):
        items = pc.binary_join(array.cast(pa.list_(pa.float64())).cast(pa.list_(kind)), ", ")
        return pc.binary_join_element_wise("[", items, "]", "")
    if pa.types.is_floating(array.type):
        text = cells.as_text(column._replace(cells=array.cast(pa.float64())))
        return pc.replace_substring(text, ".", column.options.decimal or ".")
    return cells.as_text(column._replace(cells=array))
