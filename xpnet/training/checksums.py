"""Checksums and named facts, by which two runs or two ranks are compared."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xxhash

from xpnet._base.text import escape_controls
from xpnet.backends import Array, dtype_of, to_numpy
from xpnet.data import arrays
from xpnet.errors import SaveError
from xpnet.storage.plain import packed

_SHOWN = 4


def checksum(values: Iterable[Array]) -> int:
    """Hash arrays, whatever their backend and layout."""
    found = xxhash.xxh3_128()
    for array in values:
        for _, block in arrays.blocks(array) if array.ndim else [(0, array)]:
            found.update(np.ascontiguousarray(to_numpy(block), dtype_of(block)).data)
    return found.intdigest()


def digest(value: Any) -> str | None:
    """Return a checksum of plain data, and `None` for anything else."""
    try:
        arrays = packed(value)
    except (SaveError, RecursionError):
        return None
    checksum = xxhash.xxh3_128()
    for array in arrays.values():
        checksum.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return checksum.hexdigest()


def of_columns(
    titles: Sequence[str], columns: Sequence[Array], digest: Callable[[Array], int]
) -> dict[str, Any]:
    """Describe the columns that have a title."""
    found: dict[str, Any] = {}
    for title, column in zip(titles, columns, strict=False):
        found[f"the shape of {title}"] = f"{dtype_of(column)}{list(column.shape)}"
        found[f"the values of {title}"] = digest(column)
    return found


def contrast(
    names: Sequence[str], first: Mapping[str, str], second: Mapping[str, str], wording: str
) -> str:
    """Tell of the first few facts that differ. `wording` has a place for each side's value."""
    lines = [
        f"{name} differ"
        if name.startswith("the values of") and name in first and name in second
        else f"{name} {wording.format(first.get(name, 'absent'), second.get(name, 'absent'))}"
        for name in names[:_SHOWN]
    ]
    more = f"; and {len(names) - _SHOWN} more" * (len(names) > _SHOWN)
    return escape_controls("; ".join(lines)) + more
