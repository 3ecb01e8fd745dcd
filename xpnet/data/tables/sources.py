"""Opening whatever holds a table: a file, known by its first bytes, or something in memory."""

import gzip
import io
import os
import zlib
from pathlib import Path
from typing import Any

from xpnet._base.arguments import suggestion
from xpnet.data.tables import delimited, workbooks
from xpnet.data.tables.cells import RawTable
from xpnet.data.tables.conventions import is_lenient
from xpnet.data.tables.forking import with_polars
from xpnet.data.tables.memory import from_memory, from_parquet
from xpnet.data.tables.options import ReadOptions
from xpnet.data.tables.records import keep_records
from xpnet.errors import DataError
from xpnet.storage import limits

WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
TEXT_OPTIONS = ("separator", "encoding")
FILE_OPTIONS = (*TEXT_OPTIONS, "sheet", "skip", "header")


def open_table(data: Any, options: ReadOptions) -> RawTable:
    """Return the columns of a file or of an object in memory."""
    if not isinstance(data, str | os.PathLike):
        refuse(options, FILE_OPTIONS, "data in memory")
        return from_memory(data, masks=not is_lenient(options.like))
    source, path = os.fspath(data), Path(data).expanduser()
    if path.is_dir():
        raise DataError(f"{source} is a folder, not a table.")
    if not path.exists():
        near = [each.name for each in path.parent.glob("*")]
        raise FileNotFoundError(f"There is no file {source}.{suggestion(path.name, near)}")
    content = read_content(path, source)
    if content.startswith(WORKBOOKS):
        refuse(options, TEXT_OPTIONS, f"the workbook {source}")
        return keep_records(workbooks.read(content, source, options), options)
    if content.startswith(b"PAR1\x15"):
        refuse(options, FILE_OPTIONS, f"the Parquet file {source}")
        return with_polars(from_parquet, content, source)
    refuse(options, ("sheet",), f"the text file {source}")
    if content[:64].lstrip().startswith((b'{"', b"[{", b"{\n", b"[\n", b"<?xml", b"<!", b"<html")):
        raise DataError(f"{source} holds JSON, XML or HTML. Save it as CSV, Excel or Parquet.")
    return keep_records(delimited.read(content, source, options), options)


def read_content(path: Path, source: str) -> bytes:
    """Return what a file or a pipe holds, unpacked if it is gzipped."""
    with path.open("rb") as file:
        is_workbook = file.peek(4).startswith(WORKBOOKS)
        limits.check_file(file, limits.WORKBOOK if is_workbook else limits.TABLE, source)
        content = path.read_bytes() if path.is_file() else limits.read_stream(file, source)
    if not content.startswith(b"\x1f\x8b"):
        return content
    try:
        with io.BytesIO(content) as packed, gzip.open(packed) as stream:
            return limits.read_stream(stream, source, packed)
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{source} is a damaged gzip file: {error}.") from None


def refuse(options: ReadOptions, names: tuple[str, ...], what: str) -> None:
    """Refuse options that would have no effect."""
    for name in names:
        if getattr(options, name) not in (None, set()):
            raise ValueError(f"The option {name!r} does not apply to {what}.")
