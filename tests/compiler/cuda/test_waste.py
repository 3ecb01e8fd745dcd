"""Work that is plainly useless, or left to one thread, is not planned."""

import math

import numpy as np
import pytest

import xpnet
from xpnet import ops
from xpnet.compiler.cuda import plan, scatter
from xpnet.compiler.cuda.lowering import lower
from xpnet.compiler.cuda.products import as_products
from xpnet.compiler.cuda.tasks import GpuTarget
from xpnet.graph.primitives import Primitive
from xpnet.graph.tracing import Spec, trace


def gradient(function, *specs):
    def by_first(x, *others):
        return xpnet.grad(lambda x: ops.sum(ops.tanh(function(x, *others))))(x)

    return trace(by_first, [Spec(shape, np.dtype(dtype)) for shape, dtype in specs]).graph


def kernel_with(op, graph):
    (found,) = (k for k in plan._kernels(graph) if k.roots and k.roots[0].op is op)
    return found


@pytest.mark.parametrize(("size", "stride"), [(3, 2), (1, 2), (7, 2), (4, 2), (16, 16), (16, 8)])
def test_a_strided_input_gradient_multiplies_no_more_than_the_convolution(size, stride):
    shapes = (8, 64, 64, 16), (size, size, 16, 32)
    graph = gradient(lambda x, w: ops.conv(x, w, stride, "same"), *((s, "f4") for s in shapes))
    products = [
        product for _, product in as_products(kernel_with(Primitive.CONV_INPUT_GRAD, graph))
    ]
    assert sum(p.work for p in products) == 8 * (64 // stride) ** 2 * math.prod(shapes[1])
    assert len(products) <= 4  # Each is code to compile.
    assert len(plan.plan(graph, GpuTarget(132)).launches) <= 4


def test_an_embeddings_gradient_takes_few_launches_and_no_thread_adds_many_rows():
    def look_up(table, ids):
        return xpnet.array_namespace(table).take(table, ids, axis=0)

    graph = gradient(look_up, ((20_000, 128), "f4"), ((128 * 256,), "i4"))
    tasks = lower(kernel_with(Primitive.SCATTER_ADD, graph), GpuTarget(132))
    assert sum(isinstance(task, scatter._Merge) for task in tasks) == 4
    assert [level.span for level in tasks[-1].levels] == [1, 32, 1024]
    # Before those six comes the look-up, and after them the rows' sums.
    assert len(plan.plan(graph, GpuTarget(132)).launches) == 8


def test_many_values_for_one_row_are_added_in_blocks(engine):
    """Added one after another, 2**24 would absorb each of the ones."""
    values, rows = np.ones((4096, 4), "float32"), np.zeros(4096, "int32")
    values[0] = 2**24

    def scattered(values, rows):
        xp = xpnet.array_namespace(values)
        return xpnet.grad(lambda t: xp.sum(xp.take(t, rows, axis=0) * values))(xp.zeros((2, 4)))

    (total,) = engine.build(trace(scattered, [Spec.of(values), Spec.of(rows)]).graph)(values, rows)
    np.testing.assert_allclose(total.get(), [[2**24 + 4095] * 4, [0] * 4], rtol=0, atol=32)
