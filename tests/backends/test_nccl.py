"""What is asked of NCCL, with stand-ins for CuPy and the other rank. None of it needs a GPU."""

import contextlib
import platform
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from xpnet.distributed.nccl import Nccl
from xpnet.errors import BackendError


def on_device(address):
    array = mock.MagicMock(size=6, dtype=np.dtype("float32"))
    array.data.ptr = address
    return array


def connect(monkeypatch, nccl, other_gpu):
    cuda = SimpleNamespace(get_current_stream=lambda: SimpleNamespace(ptr=77))
    monkeypatch.setitem(sys.modules, "cupy.cuda", cuda)
    monkeypatch.setitem(sys.modules, "cupy.cuda.nccl", nccl)
    ranks = SimpleNamespace(
        rank=1,
        size=2,
        gather=lambda mine, doing: [(platform.node(), other_gpu), mine],
        broadcast=lambda mine, doing: b"rank 0's key",
    )
    backend = SimpleNamespace(
        device=SimpleNamespace(pci_bus_id="0000:02"),
        scope=contextlib.nullcontext,
        asarray=lambda *_: on_device(1),
        xp=SimpleNamespace(empty_like=lambda x: on_device(x.data.ptr + 1000)),
    )
    return Nccl(ranks, backend)


def test_a_sum_is_queued_on_the_current_stream(monkeypatch):
    nccl = mock.Mock()
    total = connect(monkeypatch, nccl, "0000:01").all_reduce(on_device(500))
    nccl.NcclCommunicator.assert_called_once_with(2, b"rank 0's key", 1)
    queued = nccl.NcclCommunicator.return_value.allReduce
    queued.assert_called_with(500, 1500, 6, nccl.NCCL_FLOAT32, nccl.NCCL_SUM, 77)
    assert total.data.ptr == 1500


def test_two_ranks_on_one_gpu_are_refused(monkeypatch):
    with pytest.raises(BackendError, match="Ranks 0 and 1 are on the same GPU"):
        connect(monkeypatch, mock.Mock(), "0000:02")


def test_a_missing_library_is_named(monkeypatch):
    with pytest.raises(BackendError, match="Install nvidia-nccl"):
        connect(monkeypatch, None, "0000:01")
