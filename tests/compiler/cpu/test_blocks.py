"""Working memory that programs share."""

import gc
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xpnet
from xpnet import layers

MB = 2**20


@pytest.fixture
def held(monkeypatch):
    """A function that counts the bytes of the arrays made during the test that still live."""
    monkeypatch.setattr("xpnet.compiler.cpu.blocks._shelves", [])  # Not those of other tests.

    def count():
        gc.collect()
        arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
        traces = tracemalloc.take_snapshot().filter_traces([arrays]).traces
        return sum(trace.size for trace in traces)

    tracemalloc.start()
    yield count
    tracemalloc.stop()


def outer_total(x):
    """For 1,024 numbers, 4 MB lie in the arena."""
    return xpnet.array_namespace(x).sum(x[:, None] @ x[None, :])


def check(function, size, value=1):
    assert function(np.full(size, value, np.float32)) == (size * value) ** 2


@pytest.mark.parametrize("order", [1, -1], ids=["growing", "shrinking"])
def test_many_sizes_hold_one_block(held, order):
    total = xpnet.jit(outer_total, compile=True)
    for size in [*range(512, 1025, 32)][::order] * 2:
        check(total, size)
    assert 4 * MB < held() < 6 * MB


def test_a_block_is_freed_with_the_programs_that_need_it(held):
    small, large = (xpnet.jit(outer_total, compile=True) for _ in range(2))
    check(large, 2048), check(small, 256)
    assert held() > 16 * MB
    del large
    assert held() < MB
    check(small, 256, 2)


def test_closing_a_model_frees_its_block(held):
    stack = [layers.Conv2D(32, 3), layers.MaxPooling2D(), layers.GlobalAveragePooling2D()]
    model = xpnet.Sequential([xpnet.Input((None, None, 3)), *stack])
    model.compile("sgd", "mse", jit=True)
    model.predict(np.ones((1, 300, 300, 3), np.float32))
    assert held() > 10 * MB
    model.close()
    assert held() < MB


def test_concurrent_calls_have_a_block_each(held, monkeypatch):
    from xpnet.compiler.cpu.executable import Executable

    total = xpnet.jit(outer_total, compile=True)
    together, lead = threading.Barrier(4, timeout=60), Executable._lead
    monkeypatch.setattr(Executable, "_lead", lambda *args: (together.wait(), lead(*args)))

    def work(number):
        for turn in range(12):
            check(total, (1024, 512, 768)[(number + turn) % 3], 2**number)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert held() < 4 * 6 * MB


def test_a_call_that_interrupts_another_leaves_its_block_alone(monkeypatch):
    from xpnet.compiler.cpu.workspace import Routine

    total, enter, starts = xpnet.jit(outer_total, compile=True), Routine.enter, []
    check(total, 512), check(total, 500)

    def interrupted(routine):
        starts.append((loan := enter(routine))[0].start)
        if len(starts) == 1:
            check(total, 500)
        return loan

    monkeypatch.setattr(Routine, "enter", interrupted)
    check(total, 512)
    assert len(set(starts)) == 2


def test_a_program_knows_about_what_it_keeps_alive(held):
    from xpnet.compiler.cpu.program import CpuProgram

    def programs():
        return [each for each in gc.get_objects() if isinstance(each, CpuProgram)]

    others, total = programs(), xpnet.jit(outer_total, compile=True)
    check(total, 1024)
    (first,) = (each for each in programs() if each not in others)
    copies = [CpuProgram(first.graph, first.backend) for _ in range(20)]
    assert sum(copy.nbytes for copy in copies) == 0
    before = held() and tracemalloc.get_traced_memory()[0]
    for copy in copies:
        copy(np.ones(1024, np.float32))
    added = held() and tracemalloc.get_traced_memory()[0] - before
    assert added / 2 < sum(copy.nbytes for copy in copies) < 2 * added < MB
