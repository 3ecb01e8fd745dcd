"""Keeping ranks that work apart from writing over each other's files."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from xpnet import job

_mine: set[Path] = set()


@contextlib.contextmanager
def claimed(path: str | os.PathLike[str]) -> Iterator[None]:
    """Among several ranks, refuse to write a file that another has written since this one began."""
    rank, size, _ = job.place()
    if size == 1 or (target := Path(os.path.realpath(os.path.expanduser(path)))) in _mine:
        yield
        return
    if job.role.united:  # Only rank 0 comes here.
        _mine.add(target)
        yield
        return
    import filelock  # It is slow to import.

    with filelock.FileLock(target.with_name(f".{target.name[:200]}.lock")):
        status = target.stat() if target.exists() else None
        if status and status.st_size and status.st_mtime >= job.role.started:
            raise FileExistsError(
                f"Rank {rank} of {size} would write over {os.fspath(path)!r}, which has been "
                "written since it started, presumably by another rank. Train with "
                "distributed=True, after which rank 0 alone writes, or give each its own file.",
            )
        _mine.add(target)
        try:
            yield
        except BaseException:
            _mine.discard(target)
            raise
