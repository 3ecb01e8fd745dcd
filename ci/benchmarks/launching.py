"""Starting ranks with the mpich package's launcher, so that they use loopback alone."""

import sys
from pathlib import Path

LOOPBACK = {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo", "UCX_TLS": "self,sm"}


def mpiexec(ranks):
    """Return the start of a command, which needs `LOOPBACK` in its environment."""
    here = ["-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1", "-iface", "lo"]
    return [str(Path(sys.executable).with_name("mpiexec")), *here, "-n", str(ranks)]
