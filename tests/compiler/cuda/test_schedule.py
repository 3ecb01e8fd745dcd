"""What shares a launch."""

import numpy as np
import pytest

import xpnet
from numerics import sample
from xpnet import ops
from xpnet.backends import to_numpy
from xpnet.compiler.cuda.plan import plan
from xpnet.compiler.cuda.tasks import GpuTarget
from xpnet.graph.tracing import Spec, trace


def launches(function, *shapes):
    specs = [Spec(shape, np.dtype("float32")) for shape in shapes]
    graph = trace(lambda *xs: function(xpnet.array_namespace(), *xs), specs).graph
    return plan(graph, GpuTarget(132)).launches


def test_a_softmax_is_one_launch_that_keeps_its_temporaries_in_shared_memory():
    (wave,) = launches(lambda xp, x: ops.softmax(x), (5000, 10))
    assert not wave.buffers


def test_independent_work_is_one_launch():
    assert len(launches(lambda xp, a, b: (a @ a, xp.exp(b)), (300, 64, 64), (9999,))) == 1


def test_rows_that_need_other_rows_wait_for_the_next_launch():
    assert len(launches(lambda xp, x: xp.exp(x) + xp.exp(x)[::-1], (5000, 10))) == 2


@pytest.mark.parametrize("shape", [(4, 4), (200, 200)])
def test_updates_land_after_every_read(engine, shape):
    a, b = (xpnet.Variable(sample(shape, seed=i), backend=engine.backend) for i in range(2))

    def step():
        old = a.value
        a.assign(b.value.T + old[::-1])
        b.assign(old)
        return xpnet.array_namespace().max(old, axis=1)

    program = engine.build(trace(step, []).graph)
    x, y = a.numpy(), b.numpy()
    for _ in range(3):
        np.testing.assert_array_equal(to_numpy(program()[0]), x.max(axis=1))
        x, y = y.T + x[::-1], x
    np.testing.assert_array_equal([a.numpy(), b.numpy()], [x, y])


def test_more_buffers_than_one_launch_takes(engine):
    variables = [xpnet.Variable([float(i)], backend=engine.backend) for i in range(300)]
    graph = trace(lambda: [v.assign(v.value + 1) for v in variables], []).graph
    engine.build(graph)()
    assert [v.numpy().item() for v in variables] == list(range(1, 301))


@pytest.mark.parametrize("layout", ["resident", "misaligned", "fortran", "host"])
def test_a_sweep_gives_each_step_its_rows_and_outputs(engine, layout):
    x, rows = sample((51, 8)), np.random.default_rng(0).integers(50, size=(87, 3))
    column = engine.backend.asarray(x)
    if layout == "misaligned":
        x, column = (each.reshape(-1)[1:401].reshape(50, 8) for each in (x, column))
    elif layout == "fortran":
        column = column.T.copy().T
    elif layout == "host":
        column = x.astype(">f4")
    count = xpnet.Variable(0.0, backend=engine.backend)

    def step(batch):
        count.assign(count.value + 1)
        return batch * count.value

    (actual,) = engine.build(trace(step, [Spec((3, 8), x.dtype)]).graph).sweep([column], rows)
    expected = x[rows] * np.arange(1, 88, dtype="float32")[:, None, None]
    np.testing.assert_array_equal(to_numpy(actual), expected)
