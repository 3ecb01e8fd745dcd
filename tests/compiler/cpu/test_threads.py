import ctypes
import sys
import threading
import time

import numpy as np
import pytest

import xpnet
from benchmarks import with_xpnet, workloads


def trained_weights(name):
    xpnet.seed(0)
    workload = workloads.WORKLOADS[name]
    model = with_xpnet.build(workload, "numpy", jit=True)
    model.fit(*workloads.make_data(workload, 96), batch_size=32, verbose=0)
    return model.get_weights()


@pytest.mark.parametrize("name", ["fashion_mlp", "convnet"])
def test_results_do_not_depend_on_the_number_of_threads(monkeypatch, name):
    results = []
    for threads in ("1", "2", "7"):
        monkeypatch.setenv("XPNET_THREADS", threads)
        results.append(b"".join(weight.tobytes() for weight in trained_weights(name)))
    assert len(set(results)) == 1
    assert sum(thread.name == "xpnet" for thread in threading.enumerate()) >= 6


@pytest.mark.parametrize("value", ["0", "-1", "two"])
def test_a_bad_thread_count_is_refused(monkeypatch, value):
    monkeypatch.setenv("XPNET_THREADS", value)
    with pytest.raises(ValueError, match="XPNET_THREADS must be a positive whole number"):
        xpnet.jit(lambda x: x + 1, compile=True)(np.ones(3))


def test_subnormals_are_flushed_in_every_thread_and_only_during_the_call(monkeypatch):
    monkeypatch.setenv("XPNET_THREADS", "2")
    small = np.full(3_000_000, np.finfo(np.float32).tiny)
    assert not xpnet.jit(lambda x: x * 0.5, compile=True)(small).any()
    assert (small * 0.5).all()


def test_a_call_runs_alone_when_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setenv("XPNET_THREADS", "11")
    monkeypatch.setattr(threading.Thread, "start", refuse)
    double, x = xpnet.jit(lambda x: x * 2, compile=True), np.arange(3_000_000)
    for _ in range(2):
        np.testing.assert_array_equal(double(x), x * 2)


@pytest.mark.skipif(sys.platform != "win32", reason="other systems have their own usleep")
def test_the_nap_on_windows_waits_and_closes_its_timer():
    from xpnet.compiler.cpu import target, threads

    def handles():
        count = ctypes.c_uint32()
        ctypes.windll.kernel32.GetProcessHandleCount(ctypes.c_void_p(-1), ctypes.byref(count))
        return count.value

    address = threads._driver(target.host_target()).address("usleep")
    usleep, before = ctypes.CFUNCTYPE(None, ctypes.c_int)(address), handles()
    start = time.perf_counter()
    for _ in range(20):
        usleep(1000)
    assert time.perf_counter() - start > 0.01  # A timer that could not be set does not wait.
    assert handles() < before + 20
