import os
import threading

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


@pytest.mark.parametrize(
    ("ours", "openmp", "quota", "expected"),
    [
        ("", "", "max 100000", 8),
        ("", "3", "max 100000", 3),
        ("", "3,2", "max 100000", 3),
        ("", "32", "max 100000", 8),
        ("", "", "250000 100000", 2),
        ("12", "3", "250000 100000", 12),
    ],
)
def test_thread_count(monkeypatch, tmp_path, ours, openmp, quota, expected):
    from xpnet.compiler.cpu import threads

    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr("xpnet._base.job._CGROUP_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setenv("XPNET_THREADS", ours)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    assert threads.thread_count() == expected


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
