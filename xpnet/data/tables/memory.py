"""Tables whose columns have types already: data frames, dicts, matrices and Parquet files."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from xpnet._base.extras import need
from xpnet.backends.cupy_arrays import off_the_gpu
from xpnet.data.tables import zones
from xpnet.data.tables.cells import Column, RawTable, column_of, is_huge
from xpnet.data.tables.table import Table, numbered
from xpnet.errors import DataError


def from_parquet(content: bytes, source: str) -> RawTable:
    polars = need("polars", "data")
    try:
        columns = polars.read_parquet(content).get_columns()
    except (polars.exceptions.PolarsError, polars.exceptions.PanicException, OSError) as error:
        raise DataError(f"{source} is a damaged Parquet file: {error}") from None
    return from_columns([(c.name, c) for c in columns if not c.name.startswith("__index_")], source)


def from_memory(data: Any, masks: bool) -> RawTable:
    """Read a Table, a data frame, a dict of columns, one row or many as dicts, or a matrix.

    With `masks`, what a masked array hides is missing.
    """
    if isinstance(data, Table):
        raw = from_columns(list(data.columns.items()), data.source)
        raw.names = None if data.names == numbered(len(data.names)) else data.names
        raw.unit, raw.lines = data.unit, data.lines
        raw.columns = [
            data.zoned[name]._replace(clocks=data[name]) if name in data.zoned else column
            for name, column in zip(data.names, raw.columns, strict=True)
        ]
        known = data.conventions
        raw.conventions = {n: known[name] for n, name in enumerate(data.names) if name in known}
        raw.text = [index for index, kind in enumerate(data.kinds.values()) if kind == "text"]
        return raw
    if isinstance(data, list | tuple) and data and all(isinstance(row, Mapping) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        data = {name: [row.get(name) for row in data] for name in names}
    if hasattr(data, "items"):  # A dict, a pandas DataFrame, or one of its rows.
        pairs = [(name, off_the_gpu(each)) for name, each in data.items()]
        pairs = [(name, each if np.iterable(each) else [each]) for name, each in pairs]
        pairs = [(name, [each] if isinstance(each, str) else each) for name, each in pairs]
    elif hasattr(data, "get_columns"):
        pairs = [(column.name, column) for column in data.get_columns()]
    elif hasattr(data, "column_names"):
        pairs = list(zip(data.column_names, data.columns, strict=True))
    else:
        data = off_the_gpu(data)
        if isinstance(data, list | tuple) and any(map(np.ma.isMaskedArray, data)):
            data = np.ma.array(data)
        matrix = data if isinstance(data, np.ndarray) else np.array(data, object)
        if matrix.ndim != 2:
            raise DataError(
                "A table is a file's path, a data frame, a dict of columns or rows of one length, "
                f"not this {type(data).__name__} of shape {matrix.shape}."
            )
        pairs = list(enumerate(matrix.T))
    if not masks:
        pairs = [(name, each.data if np.ma.isMaskedArray(each) else each) for name, each in pairs]
    return from_columns(pairs, "the data frame" if hasattr(data, "columns") else "the data")


def from_columns(pairs: list[tuple[Any, Any]], source: str) -> RawTable:
    """Read named columns of any library. Names that are 0, 1, 2 and so on are no header."""
    if not pairs or not len(pairs[0][1]):
        raise DataError(f"{source} has no rows.")
    count = len(pairs[0][1])
    columns: list[Column] = []
    text = []
    for index, (name, column) in enumerate(pairs):
        if len(column) != count:
            raise DataError(
                f"{source} has {count} rows in column {pairs[0][0]!r}, "
                f"but {len(column)} in {name!r}."
            )
        dtype = getattr(column, "dtype", getattr(column, "type", ""))
        if zone := getattr(dtype, "tz", None) or getattr(dtype, "time_zone", None):
            instants = column.to_numpy(dtype.base) if hasattr(dtype, "base") else np.asarray(column)
            columns.append(zones.from_instants(instants, zone))
            continue
        kind = str(dtype).lower()
        if np.ma.isMaskedArray(column):
            column = unmasked(column)
        if kind.startswith(("categor", "enum", "dictionary")):
            text.append(index)
            column = listed(column)
        elif kind.startswith(("list(", "struct(")):  # Polars would convert these on its threads.
            column = [None if cell is None else np.asarray(cell) for cell in listed(column)]
        values = np.asarray(column) if hasattr(column, "__array__") else list(column)
        if kind.startswith("struct(") or (isinstance(values, np.ndarray) and values.ndim > 1):
            raise DataError(f"{source}, column {name!r} holds arrays, not single values.")
        if kind.startswith(("int", "uint")) and (floats := np.asarray(values)).dtype.kind == "f":
            values = listed(column) if is_huge(floats) else values  # Gaps have made them floats.
        columns.append(column_of(values))
    keys = [name for name, _ in pairs]
    names = None if keys == list(range(len(keys))) else [str(key) for key in keys]
    return RawTable(source, "row", names, columns, np.arange(1, count + 1), text=text)


def unmasked(column: Any) -> Any:
    """Return a masked array's values, with missing ones where it hides them."""
    if column.dtype.kind in "fMm":
        return column.filled(column.dtype.type("nan" if column.dtype.kind == "f" else "NaT"))
    return np.where(np.ma.getmaskarray(column), None, column.data) if column.mask.any() else column


def listed(column: Any) -> Any:
    return column.to_pylist() if hasattr(column, "to_pylist") else column.to_list()
