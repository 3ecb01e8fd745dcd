"""This process's place among those that `mpiexec` or `srun` started, known without MPI."""

import os
import signal
import sys
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

# The variables of Open MPI, of MPICH and Intel MPI, and of Slurm, inside which the others may run.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
)


class Place(NamedTuple):
    """A rank, the number of ranks, and the rank among those on its machine."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0


def place() -> Place:
    """Return what the launcher says."""
    for names in _LAUNCHERS:
        if all(os.environ.get(name, "").isdecimal() for name in names):
            return Place(*(int(os.environ[name]) for name in names))
    return Place()


@dataclass
class Role:
    """What training together has made of this process."""

    started: float
    distributed: bool = False
    """Whether the latest `fit` was distributed, so that all ranks hold one model."""
    silent: bool = False
    """Whether it is in such a `fit` now, and leaves the printing to rank 0."""
    last_barrier: float = 0.0
    """When all ranks last met."""
    cores: int | None = None
    """Its share of the machine's, once it has joined the other ranks."""


role = Role(time.time())


def end_job_on_error() -> None:
    """Among several ranks, make an uncaught exception end the others too, until MPI sees to that.

    MPICH's launcher overlooks a rank that exits before it has started MPI, for which the others
    would wait for ever. It does notice one that a signal has ended.
    """
    earlier = sys.excepthook

    def hook(*exception: Any) -> None:
        earlier(*exception)
        if role.cores is None:
            sys.stdout.flush()
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)

    if place().size > 1:
        sys.excepthook = hook
