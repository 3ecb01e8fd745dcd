"""Running out of GPU memory, acted out on NumPy."""

import re
import tracemalloc
import weakref

import numpy as np
import pytest

from benchmarks import with_xpnet, workloads
from benchmarks.workloads import WORKLOADS
from numerics import require
from xpnet import jit
from xpnet.backends.gpu import CupyBackend, free_bytes_after
from xpnet.errors import DeviceMemoryError
from xpnet.graph.primitives import Primitive
from xpnet.graph.reference import REFERENCE


def run_out(monkeypatch, op, free, seen=None):
    """Make `op` fail as it would on a GPU that has `free` bytes. `seen` gets its operand."""

    def fail(on, node, x, *others):
        if seen is not None:
            seen.append(weakref.ref(x))
        raise MemoryError

    monkeypatch.setitem(REFERENCE, op, fail)
    if free is not None:
        monkeypatch.setattr("xpnet.graph.program.free_bytes_after", lambda error, backend: free)


@pytest.mark.parametrize("name", ["convnet", "vgg_bn"])
def test_the_batch_size_named_fits_and_the_model_still_trains(name, monkeypatch):
    model, free = with_xpnet.build(WORKLOADS[name], "numpy", False), 64 * 2**20
    (x, y), before = workloads.make_data(WORKLOADS[name], 512), model.get_weights()
    with monkeypatch.context() as patch:
        run_out(patch, Primitive.CONV, free)
        with pytest.raises(DeviceMemoryError, match="64 MiB is free") as caught:
            model.fit(x, y, epochs=1, batch_size=512, verbose=0)
    for old, new in zip(before, model.get_weights(), strict=True):
        np.testing.assert_array_equal(old, new)

    size = int(re.search(r"batch_size=(\d+)", str(caught.value))[1])
    tracemalloc.start()
    history = model.fit(x[:size], y[:size], epochs=1, batch_size=size, verbose=0).history
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert free / 10 < peak <= free
    assert np.isfinite(history["loss"][0])


@pytest.mark.parametrize(("free", "advice"), [(10, "smaller model"), (2**30, "fewer rows")])
def test_other_advice_when_the_batch_size_cannot_help(free, advice, monkeypatch):
    run_out(monkeypatch, Primitive.NEGATIVE, free, seen := [])
    with pytest.raises(DeviceMemoryError, match=advice) as caught:
        jit(lambda x: -(x * x), compile=False)(np.ones((8, 100), "float32"))
    # A retry inside `except` has the failed step's memory.
    assert caught.value.__cause__ is not None
    assert seen[0]() is None


def test_the_hosts_own_memory_error_is_left_alone(monkeypatch):
    run_out(monkeypatch, Primitive.NEGATIVE, None)
    with pytest.raises(MemoryError) as caught:
        jit(lambda x: -x, compile=False)(np.ones(3, "float32"))
    assert type(caught.value) is MemoryError


def test_only_the_devices_error_is_explained(monkeypatch):
    error = require("cupy").cuda.memory.OutOfMemoryError(1, 2)
    monkeypatch.setattr(CupyBackend, "free_bytes", lambda self: 5)
    backend = CupyBackend("cupy", None, None)
    assert free_bytes_after(error, backend) == 5
    assert free_bytes_after(MemoryError(), backend) is None
