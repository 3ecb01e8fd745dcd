"""Replacing a file in one step: write alongside, sync, rename."""

import contextlib
import errno
import glob
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, TypeAlias

from xpnet.storage.claims import claimed, replace

PathLike: TypeAlias = str | os.PathLike[str]

_SUFFIX = ".partial"
_PAUSES = (0.01, 0.04, 0.15, 0.3, 0.5, 1.0)  # Seconds.
_FIXES = {
    errno.ENOENT: "Its folder does not exist: create it first.",
    errno.ENOSPC: "The disk is full: free some space, or choose another disk.",
    errno.EACCES: "It or its folder is read-only, or another program has it open: close that "
    "program, or choose another place.",
    errno.EROFS: "Its disk is read-only: choose another place.",
    errno.EISDIR: "That is a folder: give a file's name.",
}


@contextlib.contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a path to write to. If the block succeeds, that file takes the place of `path`.

    Args:
        path: The file to make or replace. If it is a link, the file that it points to is replaced.
    """
    with _draft(path) as (draft, target), claimed(path):
        mode = (target if target.exists() else draft).stat().st_mode
        yield draft
        with open(draft, "r+b") as file:
            os.fsync(file.fileno())
        draft.chmod(mode)
        _replace_patiently(draft, target)
    with contextlib.suppress(OSError):  # Windows and some network disks cannot sync a folder.
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


@contextlib.contextmanager
def atomic_write(path: PathLike, mode: str = "wb", **options: Any) -> Iterator[IO[Any]]:
    """Yield an open file, like `open`, but a failure leaves any earlier file as it was.

    Args:
        path: The file to make or replace.
        mode: "wb" for bytes, or "w" for text, which is UTF-8 by default.
        **options: Passed on to `open`.
    """
    if "b" not in mode:
        options.setdefault("encoding", "utf-8")
    with atomic_path(path) as draft, open(draft, mode, **options) as file:
        yield file


def check_writable(path: PathLike) -> None:
    """Raise now what writing would raise, short of the disk filling up.

    Args:
        path: The file that is to be written. It is left as it is.
    """
    with _draft(path):
        pass


def remove_leftovers(path: PathLike) -> None:
    """Delete the drafts that killed processes left while writing a file.

    Args:
        path: That file. No other process may be writing it now.
    """
    target = Path(os.path.realpath(path))
    for folder in target.parent.glob(f"{glob.escape(_prefix(target))}*{_SUFFIX}"):
        shutil.rmtree(folder, ignore_errors=True)


def _replace_patiently(draft: Path, target: Path) -> None:
    """Windows refuses for as long as a reader or a virus scanner has either file open."""
    for pause in _PAUSES:
        with contextlib.suppress(PermissionError):
            return replace(draft, target)
        time.sleep(pause)
    replace(draft, target)


def _prefix(target: Path) -> str:
    return f".{target.name[:40]}."


@contextlib.contextmanager
def _draft(path: PathLike) -> Iterator[tuple[Path, Path]]:
    """Yield an empty file of the same name in a hidden folder, and the file that `path` means."""
    target = Path(os.path.realpath(os.path.expanduser(path)))
    try:
        if target.is_dir() or os.fspath(path).endswith(("/", os.sep)):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if target.exists() and not target.is_file():
            raise OSError(errno.EINVAL, "It is a device or a pipe, and not a file")
        if target.exists() and not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        # On Windows, tempfile can try a read-only folder for hours, and the mode 0o700 would leave
        # the finished file unreadable to other users.
        folder = target.with_name(f"{_prefix(target)}{os.urandom(6).hex()}{_SUFFIX}")
        folder.mkdir(0o740)
        try:
            (draft := folder / target.name).touch()
            yield draft, target
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        about_another = error.filename and _SUFFIX not in str(error.filename)
        if error.errno is None or (about_another and str(error.filename) != str(target)):
            raise
        reason = _FIXES.get(error.errno, f"{error.strerror}.")
        kept = " The earlier file is unchanged." if os.path.isfile(target) else ""
        raise OSError(error.errno, f"Cannot write {os.fspath(path)!r}. {reason}{kept}") from None
