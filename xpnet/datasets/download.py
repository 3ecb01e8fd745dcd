"""Checked, atomic downloads: a file gets its real name only once it is whole and right."""

import hashlib
import math
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from http.client import HTTPException
from pathlib import Path
from typing import BinaryIO
from urllib.request import urlopen

import platformdirs

from xpnet.datasets.catalogue import File
from xpnet.errors import DataError

TIMEOUT_SECONDS = 30
_BLOCK = 2**20


def default_root() -> str | Path:
    return os.environ.get("XPNET_DATA") or platformdirs.user_cache_path("xpnet") / "datasets"


def fetch(file: File, folder: Path, mirrors: Sequence[str]) -> Path:
    """The path of a checked copy of `file` in `folder`, downloaded if it is not there."""

    algorithm, title = ("md5", "MD5") if len(file.sha256) == 32 else ("sha256", "SHA-256")

    def is_right(path: Path) -> bool:
        return file.size in (None, path.stat().st_size) and digest(path, algorithm) == file.sha256

    path = folder / file.name
    try:
        if not path.exists():
            urls = [mirror + file.name for mirror in mirrors]
            if failures := download(urls, path, is_right, file.size):
                raise DataError(
                    f"Could not download {file.name}:\n{failures}"
                    f"Check your connection, or copy the file into {str(folder)!r}. "
                    "The data set 'fashion-sample' needs no download."
                )
        elif not is_right(path):
            raise DataError(
                f"{str(path)!r} is damaged or is not the published file: its {title} should be "
                f"{file.sha256}. Delete it to have it downloaded again."
            )
    except OSError as error:
        raise DataError(
            f"Cannot keep {file.name} in {str(folder)!r}: {error}. "
            "Name a folder that you can read and write, with root= or XPNET_DATA."
        ) from error
    return path


def digest(path: Path, algorithm: str) -> str:
    """Return a file's checksum in hexadecimal digits."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def download(
    urls: Sequence[str], path: Path, is_right: Callable[[Path], bool], size: int | None = None
) -> str:
    """Save the first reply that `is_right` as `path`. If none is, return a line for each fault."""
    path.parent.mkdir(parents=True, exist_ok=True)
    faults = ""
    # A scratch folder, because a temporary file would stay unreadable to other users.
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".download-") as scratch:
        partial = Path(scratch, path.name)
        for url in urls:
            length = f" ({size / 1000:,.0f} kB)" if size else ""
            print(f"Downloading {url}{length}", file=sys.stderr)
            with partial.open("wb") as stream:
                fault = _receive(url, stream, size or math.inf)
                stream.flush()
                os.fsync(stream.fileno())
            if not fault and is_right(partial):
                # Another process may have saved the same known file, and be reading it.
                if not (size and path.exists()):
                    partial.replace(path)
                return ""
            faults += f"  {url}: {fault or 'the reply has the wrong checksum'}\n"
    return faults


def _receive(url: str, stream: BinaryIO, most: float) -> str | None:
    """Write a reply, but stop soon after `most` bytes. Return what went wrong, if anything did."""
    try:
        with urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            while stream.tell() <= most and (block := response.read(_BLOCK)):
                stream.write(block)
            promised = int(response.headers.get("Content-Length", 0))
    except (OSError, HTTPException, ValueError) as error:  # The last is for a bad redirect.
        return repr(error)
    return "the reply was cut short" if stream.tell() < min(promised, most) else None
