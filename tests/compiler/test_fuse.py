import numpy as np

import xpnet
from numerics import assert_matches, run, sample
from xpnet import ops
from xpnet.compiler.fuse import fuse
from xpnet.compiler.kernels import Storage
from xpnet.compiler.simplify import simplify
from xpnet.graph.primitives import Primitive
from xpnet.graph.tracing import Spec, trace


def kernels_of(function, *shapes):
    specs = [Spec(shape, np.dtype("float32")) for shape in shapes]
    return fuse(simplify(trace(function, specs).graph))


def test_bias_and_activation_join_their_product():
    (kernel,) = kernels_of(lambda x, w, b: ops.relu(x @ w.T + b), (40, 30), (50, 30), (50,))
    assert [view.buffer.storage for view in kernel.writes()] == [Storage.OUTPUT]


def test_an_update_joins_its_gradient_after_the_weights_last_reader():
    first, second = xpnet.Variable(sample((30, 50))), xpnet.Variable(sample((50, 60)))

    def step(x):
        xp = xpnet.array_namespace(x)
        loss = xpnet.grad(
            lambda: xp.sum(xp.tanh(x @ first.value @ second.value)), wrt=[first, second]
        )
        for weight, gradient in zip([first, second], loss(), strict=True):
            weight.assign(weight.value - 0.1 * gradient)

    kernels = kernels_of(step, (40, 30))
    assert [kernel.roots[0].op for kernel in kernels] == [Primitive.MATMUL] * 5
    touching = [k for k in kernels if any(view.buffer.source is second for view in k.reads())]
    assert [view.buffer.source for view in touching[-1].writes()] == [second]


def test_sums_over_the_same_data_share_one_pass():
    def moments(x):
        xp = xpnet.array_namespace(x)
        return xp.sum(x, axis=0), xp.sum(x * x, axis=0)

    assert [len(k.reductions) for k in kernels_of(moments, (500, 30)) if k.reductions] == [2]


def test_a_cheap_expression_is_computed_again_rather_than_stored():
    def standardise(x):
        xp = xpnet.array_namespace(x)
        centred = x - xp.mean(x, axis=0)
        return centred / xp.sqrt(xp.mean(centred * centred, axis=0))

    written = [view.buffer for k in kernels_of(standardise, (500, 30)) for view in k.writes()]
    assert [buffer.storage for buffer in written if buffer.size > 30] == [Storage.OUTPUT]


def test_updates_see_old_values_even_through_a_transpose(backend):
    old_a, old_b = sample((33, 33)), sample((33, 33), seed=1)
    a, b = (xpnet.Variable(backend.asarray(value)) for value in (old_a, old_b))

    def step():
        new_a, new_b = a.value.T + b.value, b.value @ a.value
        a.assign(new_a)
        b.assign(new_b)

    run(backend, step)
    assert_matches(a.numpy(), old_a.T + old_b)
    assert_matches(b.numpy(), old_b @ old_a, scale=10)


def test_an_activation_keeps_one_array_for_its_gradient():
    def gradient(x, first, second):
        xp = xpnet.array_namespace(x)
        return xpnet.grad(lambda w: xp.sum(xpnet.activations.silu(x @ w) @ second) ** 2)(first)

    forward, *_ = kernels_of(gradient, (70, 30), (30, 50), (50, 60))
    assert len(forward.stores) == 2  # Its input, and its output for the next product.
