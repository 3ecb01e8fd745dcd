"""Adding up arrays across GPUs, with NCCL through CuPy. It has not run on a GPU."""

import importlib
import platform
from typing import TYPE_CHECKING, Any

import numpy as np

from xpnet.backends.base import Array, Backend
from xpnet.errors import BackendError

if TYPE_CHECKING:
    from xpnet.distributed.mpi import MpiRanks


class Nccl:
    """One GPU of each rank."""

    def __init__(self, ranks: "MpiRanks", backend: Backend) -> None:
        self._backend, self._cuda = backend, importlib.import_module("cupy.cuda")
        try:
            self._nccl = importlib.import_module("cupy.cuda.nccl")
            key = None if ranks.rank else self._nccl.get_unique_id()
        except (ImportError, AttributeError, RuntimeError) as error:
            raise BackendError(
                f"Training on several GPUs needs NCCL ({error}). Install nvidia-nccl-cu12 or "
                "nvidia-nccl-cu13, whichever matches CuPy."
            ) from error
        places = ranks.gather((platform.node(), backend.device.pci_bus_id), "choosing a GPU")
        for rank, place in enumerate(places):
            if (first := places.index(place)) != rank:
                raise BackendError(
                    f"Ranks {first} and {rank} are on the same GPU, {place[1]} of {place[0]}. "
                    "Start one rank for each GPU, and write backend='cupy' without a number."
                )
        with backend.scope():
            key = ranks.broadcast(key, "connecting the GPUs")
            self._communicator = self._nccl.NcclCommunicator(ranks.size, key, ranks.rank)
        to_wait_for = self.all_reduce(backend.asarray([1], np.float32))
        float(to_wait_for[0])  # NCCL connects on first use, which should not be in a capture.

    def all_reduce(self, x: Array) -> Array:
        """Return the sum of each rank's array."""
        with self._backend.scope():
            source = x if x.flags.c_contiguous else x.copy(order="C")
            total, stream = self._backend.xp.empty_like(source), self._cuda.get_current_stream()
            self.launch(source.data.ptr, total.data.ptr, source.size, source.dtype, stream.ptr)
        return total

    def launch(self, source: int, total: int, count: int, dtype: Any, stream: int) -> None:
        """Queue the sum on a stream, which may be capturing a graph."""
        kind = getattr(self._nccl, f"NCCL_{dtype.name.upper()}")
        self._communicator.allReduce(source, total, count, kind, self._nccl.NCCL_SUM, stream)
