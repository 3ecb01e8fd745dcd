"""Keeping ranks from writing over each other's files."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from xpnet._base import job

_mine: set[Path] = set()
_written: dict[Path, tuple[int, int]] = {}


def replace(draft: Path, target: Path) -> None:
    """Put a finished file in place, unless it is one that the ranks of one model all write.

    Rank 0's then stands: any other rank gives way to what was written since they last met.
    """
    if job.role.distributed and job.place().rank:
        theirs = target.exists() and _stamp(target) != _written.get(target)
        if theirs and target.stat().st_mtime >= job.role.last_barrier:
            return
        _written[target] = _stamp(draft)
    os.replace(draft, target)


def written_by_another_rank(path: str | os.PathLike[str]) -> bool:
    """Tell whether a file comes from the very save that this rank is in, which all ranks make."""
    target = Path(os.path.realpath(path))
    if not job.role.distributed or job.place().size == 1 or target in _mine:
        return False
    return target.stat().st_mtime >= job.role.last_barrier


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_ino, status.st_mtime_ns


@contextlib.contextmanager
def claimed(path: str | os.PathLike[str]) -> Iterator[None]:
    """Among ranks that work apart, refuse a file that another has written since this one began."""
    rank, size, _ = job.place()
    if size == 1 or (target := Path(os.path.realpath(os.path.expanduser(path)))) in _mine:
        yield
        return
    if job.role.distributed:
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
                "distributed=True, so that all hold one model, or give each its own file.",
            )
        _mine.add(target)
        try:
            yield
        except BaseException:
            _mine.discard(target)
            raise
