"""Reading a launcher's variables."""

import sys
from types import SimpleNamespace

import pytest

import xpnet
from xpnet._base import job
from xpnet.backends import gpu
from xpnet.distributed import mpi
from xpnet.errors import RankError

SLURM = {"SLURM_PROCID": 6, "SLURM_STEP_NUM_TASKS": 8, "SLURM_LOCALID": 2}
MPICH = {"PMI_RANK": 5, "PMI_SIZE": 6, "MPI_LOCALRANKID": 1}
OPEN_MPI = {"OMPI_COMM_WORLD_RANK": 3, "OMPI_COMM_WORLD_SIZE": 4, "OMPI_COMM_WORLD_LOCAL_RANK": 0}


def launch(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (SLURM, (6, 8, 2)),
        (SLURM | MPICH, (5, 6, 1)),
        (SLURM | OPEN_MPI, (3, 4, 0)),
        ({"SLURM_PROCID": 0, "SLURM_NTASKS": 8, "SLURM_LOCALID": 0}, (0, 1, 0)),  # No srun.
    ],
)
def test_the_innermost_launcher_counts(monkeypatch, variables, expected):
    launch(monkeypatch, variables)
    assert job.place() == expected


@pytest.mark.parametrize(("visible", "expected"), [(4, 2), (1, 0)])
def test_each_rank_takes_its_own_gpu(monkeypatch, visible, expected):
    launch(monkeypatch, SLURM)
    runtime = SimpleNamespace(getDeviceCount=lambda: visible, getDevice=lambda: 0)
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=SimpleNamespace(runtime=runtime)))
    monkeypatch.setattr(gpu, "_working_gpu", lambda index: index)
    monkeypatch.setattr(gpu, "_started_in", None)
    monkeypatch.setattr(gpu, "own_gpus", set())
    assert xpnet.get_backend("cupy") == expected


def test_ranks_that_mpi_does_not_connect_are_refused(monkeypatch):
    launch(monkeypatch, SLURM)
    lonely = SimpleNamespace(COMM_WORLD=SimpleNamespace(size=1), get_vendor=lambda: ("MPICH", ()))
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", lonely)
    with pytest.raises(RankError, match="started 8 ranks, but MPI connects only 1"):
        mpi.connect()
