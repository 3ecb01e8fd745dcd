"""Running real ranks, on this machine's loopback interface alone."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.launching import LOOPBACK, mpiexec
from lacking import give_up

TESTS = Path(__file__).parent


def start(ranks, *arguments, cwd):
    """Start Python on so many ranks, which can import the modules beside the tests."""
    command = mpiexec(ranks)
    ready = importlib.util.find_spec("mpi4py") and shutil.which(command[0])
    if not ready:
        give_up("needs mpi4py and mpich")
    paths = [TESTS.parent, TESTS, TESTS / "distributed"]
    environment = os.environ | LOOPBACK | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    environment |= {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1"}  # There may be more ranks than cores.
    return subprocess.Popen(
        [*command, sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(job):
    """Return the job's status and output. One that hangs fails the test."""
    try:
        out, err = job.communicate(timeout=300)
    except subprocess.TimeoutExpired:
        job.terminate()
        pytest.fail(f"The job hangs: {job.communicate()}")
    return subprocess.CompletedProcess(job.args, job.returncode, out, err)


def run(ranks, *arguments, cwd):
    return finish(start(ranks, *arguments, cwd=cwd))
