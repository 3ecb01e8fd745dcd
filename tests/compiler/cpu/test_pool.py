"""Packed weights: how many copies there are, and that no call reads a stale or unfinished one."""

import contextlib
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xpnet
from xpnet.backends.base import NumpyBackend

RNG = np.random.default_rng(0)


@pytest.fixture
def weights():
    return xpnet.Variable(RNG.normal(size=(1000, 1000)).astype(np.float32))


@contextlib.contextmanager
def holding_at_most(nbytes):
    tracemalloc.start()
    try:
        yield
        arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
        traces = tracemalloc.take_snapshot().filter_traces([arrays]).traces
        assert sum(trace.size for trace in traces) <= nbytes
    finally:
        tracemalloc.stop()


def test_many_batch_sizes_keep_few_copies(monkeypatch, weights):
    monkeypatch.setattr("xpnet.compiler.cpu.pool._SPARE_BYTES", 0)
    product, x = xpnet.jit(lambda x: x @ weights.value, compile=True), np.eye(1000, dtype="f4")
    with holding_at_most(5 * weights.storage.nbytes):
        for rows in [*range(1, 9)] * 2:
            np.testing.assert_array_equal(product(x[:rows]), weights.numpy()[:rows])


def test_concurrent_calls_share_one_copy(monkeypatch, weights):
    from xpnet.compiler.cpu.executable import Executable

    product, x = xpnet.jit(lambda x: x @ weights.value, compile=True), np.eye(2, 1000, dtype="f4")
    together, lead = threading.Barrier(6, timeout=60), Executable._lead
    monkeypatch.setattr(Executable, "_lead", lambda *args: (together.wait(), lead(*args)))
    with holding_at_most(1.5 * weights.storage.nbytes), ThreadPoolExecutor(6) as pool:
        for found in pool.map(product, [x] * 6):
            np.testing.assert_array_equal(found, weights.numpy()[:2])


def test_a_call_under_way_keeps_its_copy(monkeypatch, weights):
    from xpnet.compiler.cpu.executable import Executable

    product, x = xpnet.jit(lambda x: x @ weights.value, compile=True), np.eye(2, 1000, dtype="f4")
    old, lead = weights.numpy()[:2], Executable._lead

    def overtaken(*args):
        monkeypatch.undo()
        weights.assign(-weights.value)
        np.testing.assert_array_equal(product(x), -old)
        lead(*args)

    monkeypatch.setattr(Executable, "_lead", overtaken)
    np.testing.assert_array_equal(product(x), old)
    np.testing.assert_array_equal(product(x), -old)


def test_an_interrupted_assignment_is_noticed(monkeypatch, weights):
    product, x = xpnet.jit(lambda x: x @ weights.value, compile=True), np.eye(2, 1000, dtype="f4")
    old, new = product(x), -weights.value

    def interrupted(self, target, value):
        target[...] = value
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(NumpyBackend, "overwrite", interrupted)
        weights.store(new)
    np.testing.assert_array_equal(product(x), -old)


def test_weights_too_large_for_a_cache_get_no_copy(monkeypatch, weights):
    monkeypatch.setattr("xpnet.compiler.cpu.matmul._KEPT_BYTES", weights.storage.nbytes - 1)
    product, x = xpnet.jit(lambda x: x @ weights.value, compile=True), np.eye(1000, dtype="f4")
    with holding_at_most(weights.storage.nbytes / 2):
        for rows in (7, 45, 131):
            np.testing.assert_array_equal(product(x[-rows:]), weights.numpy()[-rows:])
