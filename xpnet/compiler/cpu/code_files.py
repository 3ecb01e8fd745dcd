"""Object code on disk.

A file is its checksum, a line with the names of what it defines, and its code. It is linked under
each of those names. A damaged file is replaced, never run.
"""

import collections
import contextlib
import hashlib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import llvmlite

from xpnet.compiler.cache import cache_folder
from xpnet.compiler.cpu.target import Target

_CACHE_FILES = 4000  # Names, of a few kilobytes each. Beyond this, the oldest half goes.
_LARGEST_FILE = 2**26  # Bytes. No more is read of a file that has been padded.

_unlisted: collections.Counter[Path] = collections.Counter()  # Names to add before listing again.


def name_of(text: str, target: Target) -> str:
    """Return the name for the code that `text` compiles to."""
    return "f" + hashlib.sha256(f"{llvmlite.__version__} {target} {text}".encode()).hexdigest()


def read(name: str) -> tuple[list[str], bytes] | None:
    """Return all the names in the file that has `name`, and its code."""
    folder = cache_folder() / "code"
    with contextlib.suppress(OSError), open(folder / f"{name}.o", "rb") as file:
        stored = file.read(min(os.fstat(file.fileno()).st_size, _LARGEST_FILE))
        if stored[:32] == hashlib.sha256(stored[32:]).digest() and _is_private(folder):
            line, _, code = stored[32:].partition(b"\n")
            if name in (names := line.decode().split()):
                return names, code
    return None


def write(names: Sequence[str], code: bytes) -> None:
    folder, content = cache_folder() / "code", " ".join(names).encode() + b"\n" + code
    with contextlib.suppress(OSError):  # Without a cache, each process merely compiles for itself.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, suffix=".o", delete=False) as file:
            file.write(hashlib.sha256(content).digest() + content)
        first, *others = (folder / f"{name}.o" for name in names)
        os.replace(file.name, first)
        with contextlib.suppress(OSError):  # Without links, the first name leads to the others.
            for path in others:
                path.unlink(missing_ok=True)
                os.link(first, path)
        _unlisted[folder] -= len(names)
        if _unlisted[folder] < 0:
            _prune(folder)


def _prune(folder: Path) -> None:
    _unlisted[folder] = _CACHE_FILES // 16
    files = [name for name in os.listdir(folder) if name.endswith(".o")]
    if len(files) + _unlisted[folder] > _CACHE_FILES:
        for old in sorted(map(folder.joinpath, files), key=os.path.getmtime)[: -_CACHE_FILES // 2]:
            old.unlink(missing_ok=True)


def _is_private(folder: Path) -> bool:
    """Tell whether only this user can have put code in `folder`."""
    status = folder.stat()
    return os.name != "posix" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)
