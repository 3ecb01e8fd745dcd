"""Tensors whose data lies in other files, as that of a model of more than 2 GiB must."""

import math
import os
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from xpnet.errors import ModelFileError

_MOST_BYTES = 16 * 2**30


class ExternalData:
    """Reads only the bytes that tensors need, and only from files that belong to the model."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._spent = Path(os.path.realpath(folder)), 0
        # In Hugging Face's cache, a snapshot's files are links into the `blobs` of its repository,
        # whose files may in turn be links into the `blobs` of the whole cache.
        repositories = [each.parent for each in self._folder.parents if each.name == "snapshots"]
        self._stores = [home / "blobs" for each in repositories for home in (each, each.parent)]

    def check_size(self, sizes: Iterable[int]) -> None:
        """Refuse tensors of these sizes in bytes, if with those read so far they are too large."""
        if (total := self._spent + sum(sizes)) > _MOST_BYTES:
            raise ModelFileError(
                f"its external data takes {total / 2**30:,.1f} GiB, over the limit of "
                f"{_MOST_BYTES // 2**30} GiB"
            )

    def read(self, entry: dict[str, str], shape: tuple[int, ...], dtype: Any) -> Any:
        location, size = entry.get("location", ""), math.prod(shape) * dtype.itemsize
        target, offset = self._find(location), int(entry.get("offset", 0))
        if min(shape, default=0) < 0 or not 0 <= offset <= target.stat().st_size - size:
            raise ModelFileError(f"its external data {location!r} is cut short")
        if (length := int(entry.get("length", 0))) not in (0, size):
            raise ModelFileError(
                f"it is damaged: a tensor of {size:,} bytes is given {length:,} of {location!r}"
            )
        self.check_size([size])
        self._spent += size
        return np.fromfile(
            target, dtype.newbyteorder("<"), math.prod(shape), offset=offset
        ).reshape(shape)

    def _find(self, location: str) -> Path:
        target, written = Path(os.path.realpath(self._folder / location)), PureWindowsPath(location)
        homes = [self._folder, *(() if ".." in written.parts else self._stores)]
        if written.anchor or not any(map(target.is_relative_to, homes)):
            raise ModelFileError(f"its external data {location!r} lies outside the model's folder")
        if not target.is_file():
            raise ModelFileError(
                f"its external data {location!r} is missing. Put that file beside it"
            )
        return target
