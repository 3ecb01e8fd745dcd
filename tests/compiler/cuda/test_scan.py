"""Loops on a GPU: one step's kernels, launched at each position."""

import functools

import numpy as np
import pytest

import loop_cases
import xpnet
from numerics import sample
from xpnet import ops
from xpnet.backends import to_numpy
from xpnet.compiler.cuda import lowering
from xpnet.compiler.cuda.cublas import LibraryProduct
from xpnet.compiler.cuda.plan import plan, unrolled
from xpnet.compiler.cuda.tasks import GpuTarget
from xpnet.graph.loops.motion import lean_loops
from xpnet.graph.tracing import Spec, trace


@pytest.mark.parametrize("case", [loop_cases.lstm, loop_cases.nested])
def test_gradients_match_pytorch(engine, case):
    function = xpnet.jit(functools.partial(loop_cases.gradients, case), compile=True)
    found = function(*map(engine.backend.asarray, loop_cases.arrays()))
    loop_cases.assert_close(map(to_numpy, found), loop_cases.expected(case)[1])


def test_an_lstm_s_step_is_one_kernel_each_way_whatever_the_length():
    def planned(length):
        specs = [*map(Spec.of, loop_cases.arrays(length, 32, 16, 64))]
        graph = trace(functools.partial(loop_cases.gradients, loop_cases.lstm), specs).graph
        launches = plan(lean_loops(graph), GpuTarget(132)).launches
        return [each.step for each in launches if hasattr(each, "step")]

    short, long = ([[w.source for w in step.launches] for step in planned(n)] for n in (9, 1000))
    assert short == long
    assert [*map(len, long)] == [1, 1]


def test_each_root_reads_slots_that_start_between_vectors(engine, monkeypatch):
    monkeypatch.setattr(lowering, "_DIRECT_UP_TO", 0)

    def roots(xp, xs, kernel):
        def step(_, x):
            images, table = xp.reshape(x[:64], (1, 4, 4, 4)), xp.reshape(x[:64], (16, 4))
            taken = xp.take(table, xp.asarray([3, 1]), axis=0)
            return None, [ops.conv(images, kernel), ops.max_pool(images, 2), table.T @ table, taken]

        return xpnet.scan(step, None, xs, recompute=True)[1]

    engine.check(roots, sample((3, 65)), sample((2, 2, 4, 4)))


@pytest.mark.parametrize("rows", [3, 8])
def test_the_library_gets_aligned_addresses_in_every_step(engine, rows, monkeypatch):
    monkeypatch.setattr(lowering, "_LIBRARY_FROM", 0)

    def recurrence(xp, xs, w):
        return xpnet.scan(lambda h, x: (xp.tanh(h @ w + x),) * 2, xs[0], xs)[1]

    step = engine.check(recurrence, sample((3, rows, 8)), sample((8, 8)))._single
    addresses = [
        places[buffer]
        for each, places in unrolled(step.plan.launches, step._addresses)
        if isinstance(each, LibraryProduct)
        for buffer in each.buffers()
    ]
    assert len(addresses) == 3 * 4
    assert not any(address % 256 for address in addresses)


def test_replays_read_each_call_s_inputs_and_a_weight_changes_after_the_loop(engine):
    weight = xpnet.Variable(sample((4,)), backend=engine.backend)

    def step(xs):
        old = weight.value
        weight.assign(old / 2)
        return xpnet.scan(lambda h, x: (h * old + x, None), xs[0], xs[1:])[0]

    program = engine.build(trace(step, [Spec((3, 4), np.dtype("float32"))]).graph)
    w = weight.numpy()
    batches = [engine.backend.asarray(sample((3, 4), seed=seed)) for seed in range(2)]
    for batch in batches:
        a, b, c = to_numpy(batch)
        np.testing.assert_allclose(to_numpy(program(batch)[0]), (a * w + b) * w + c, 1e-6)
        w = w / 2
