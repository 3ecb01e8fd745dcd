"""Checked, atomic downloads: a file gets its real name only once it is whole and right."""

import contextlib
import hashlib
import os
import sys
import tempfile
from collections.abc import Sequence
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

import platformdirs

from xpnet.datasets.catalogue import File
from xpnet.errors import DataError

TIMEOUT_SECONDS = 30


def default_root() -> str | Path:
    return os.environ.get("XPNET_DATA") or platformdirs.user_cache_path("xpnet") / "datasets"


def fetch(file: File, folder: Path, mirrors: Sequence[str]) -> Path:
    """The path of a checked copy of `file` in `folder`, downloaded if it is not there."""
    path = folder / file.name
    try:
        if not path.exists():
            _save(file, path, mirrors)
        elif path.stat().st_size != file.size or not _matches(file, path.read_bytes()):
            raise DataError(
                f"{str(path)!r} is damaged or is not the published file: its SHA-256 should be "
                f"{file.sha256}. Delete it to have it downloaded again."
            )
    except OSError as error:
        raise DataError(
            f"Cannot keep {file.name} in {str(folder)!r}: {error}. "
            "Name a folder that you can read and write, with root= or XPNET_DATA."
        ) from error
    return path


def _matches(file: File, content: bytes) -> bool:
    return hashlib.sha256(content).hexdigest() == file.sha256


def _save(file: File, path: Path, mirrors: Sequence[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # A scratch folder, because a temporary file would stay unreadable to other users.
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".download-") as scratch:
        partial = Path(scratch, file.name)
        with partial.open("wb") as stream:
            stream.write(_download(file, path.parent, mirrors))
            stream.flush()
            os.fsync(stream.fileno())
        with contextlib.suppress(FileExistsError):  # On Windows, if another download was first.
            partial.rename(path)


def _download(file: File, folder: Path, mirrors: Sequence[str]) -> bytes:
    failures = []
    for mirror in mirrors:
        url = mirror + file.name
        print(f"Downloading {url} ({file.size / 1000:,.0f} kB)", file=sys.stderr)
        try:
            with urlopen(url, timeout=TIMEOUT_SECONDS) as response:
                # One byte more than expected exposes an overlong reply without reading it all.
                content: bytes = response.read(file.size + 1)
        except (OSError, HTTPException, ValueError) as error:  # The last is for a bad redirect.
            failures.append(f"  {url}: {error!r}\n")
            continue
        if _matches(file, content):
            return content
        failures.append(f"  {url}: the reply has the wrong checksum\n")
    raise DataError(
        f"Could not download {file.name}:\n{''.join(failures)}"
        f"Check your connection, or copy the file into {str(folder)!r}. "
        "The data set 'fashion-sample' needs no download."
    )
