"""Ending a job in which a rank has exited before MPI started, for which the others wait in vain.

MPICH's launcher overlooks such a rank. Python stands still while MPI starts, so the watch is kept
by another process, which runs this file as a script.
"""

import contextlib
import itertools
import os
import subprocess
import sys
import time
from collections.abc import Iterator

_LOCAL_RANKS = "MPI_LOCALNRANKS"  # Only that launcher sets it.
_NOTICE_AFTER = 120  # Seconds.


@contextlib.contextmanager
def watching() -> Iterator[None]:
    """Keep watch for the length of the block."""
    if _LOCAL_RANKS not in os.environ:
        yield
        return
    with subprocess.Popen([sys.executable, "-P", __file__, str(os.getpid())]) as watcher:
        try:
            yield
        finally:
            watcher.kill()


def _watch(pid: int) -> None:
    import psutil  # type: ignore[import-untyped, unused-ignore]

    name = f"Rank {os.environ['PMI_RANK']}"
    with contextlib.suppress(psutil.Error, StopIteration):
        rank = psutil.Process(pid)
        # A shell may stand between the two.
        launcher = next(each for each in rank.parents() if "PMI_RANK" not in each.environ())
        for waited in itertools.count(1):
            time.sleep(1)
            if not rank.is_running():
                return
            living = sum(each.status() != psutil.STATUS_ZOMBIE for each in launcher.children())
            if living < int(os.environ[_LOCAL_RANKS]):
                print(
                    f"{name} ends the job: another rank has exited before MPI started. Every rank "
                    "must reach fit(distributed=True).",
                    file=sys.stderr,
                )
                rank.kill()
            elif waited == _NOTICE_AFTER:
                print(f"{name} is still waiting for all ranks to start MPI.", file=sys.stderr)


if __name__ == "__main__":
    _watch(int(sys.argv[1]))
