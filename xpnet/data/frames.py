"""Data frames are read by position, so their columns must stay as they were in training."""

from typing import Any, TypeAlias

from xpnet.data.labels import listed
from xpnet.errors import DataError

Header: TypeAlias = list[str] | None


def header_of(value: Any) -> Header:
    """Return the column names of a data frame, or `None` for anything without such names."""
    names = list(getattr(value, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def check_header(value: Any, known: Header, what: str) -> None:
    """Refuse a data frame whose columns are not `known`, in that order."""
    found = header_of(value)
    if found and known and found != known:
        missing = sorted({*known} - {*found})
        fault = f"lacks the column {missing[0]!r}" if missing else f"has {listed(found)}"
        raise DataError(
            f"The training data has the columns {listed(known)}, but {what} {fault}. Select the "
            "same columns in the same order."
        )
