"""For scripts that run under `mpiexec` or `srun`. The first call starts MPI, on every rank."""

from xpnet.distributed.strategy import world

__all__ = ["barrier", "rank", "size"]


def rank() -> int:
    """Return this process's number, from 0."""
    return world().rank


def size() -> int:
    """Return the number of processes."""
    return world().size


def barrier() -> None:
    """Wait until every rank has come here, as before reading a file that rank 0 writes."""
    world().gather(None, "at xpnet.distributed.barrier()")
