import sys

import numpy as np
import pytest

import xpnet
from numerics import assert_matches, magnitude, run, sample
from xpnet import ops
from xpnet.compiler import fuse as fusion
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


def elementwise_loop(xp, z, w):
    state = z[0]
    for row in z:
        state = xp.tanh(state + row)
    return xp.sum(state)


def stacked_layers(xp, z, w):
    for _ in range(2):
        states = [z[0]]
        for row in z:
            states.append(xp.tanh(states[-1] @ w + row))
        z = xp.stack(states[1:])
    return xp.sum(z * z)


def there_and_back(xp, z, w):
    states = [z[0]]
    for row in z:
        states.append(xp.tanh(states[-1] @ w + row))
    state, total = states[-1], 0
    for earlier in reversed(states):
        state = xp.tanh(state @ w)
        total += xp.sum(ops.log_softmax(state * earlier) ** 2)
    return total


def gradient_of(loop):
    return lambda z, w: xpnet.grad(lambda pair: loop(xpnet.array_namespace(z), *pair))((z, w))


def calls_to_fuse(loop, steps):
    """Count the function calls that fusing makes, which unlike its time are the same each run."""
    specs = [Spec(shape, np.dtype("float32")) for shape in [(steps, 40, 30), (30, 30)]]
    graph, calls = simplify(trace(gradient_of(loop), specs).graph), 0

    def count(frame, event, argument):
        nonlocal calls
        calls += event in ("call", "c_call")

    before = sys.getprofile()
    sys.setprofile(count)
    try:
        fuse(graph)
    finally:
        sys.setprofile(before)
    return calls


@pytest.fixture
def low_limits(monkeypatch):
    """Let a short loop reach the limits that are meant for long ones."""
    for name in ("_LONGEST_WAIT", "_FULL", "_LONGEST_SEARCH"):
        monkeypatch.setattr(fusion, name, 16)


@pytest.mark.usefixtures("low_limits")
@pytest.mark.parametrize("loop", [elementwise_loop, stacked_layers, there_and_back])
def test_fusing_an_unrolled_loop_takes_linear_work(loop):
    assert calls_to_fuse(loop, 200) < 4.3 * calls_to_fuse(loop, 50)


def test_readers_of_a_stack_do_not_each_wait_for_each_writer():
    kernels = kernels_of(gradient_of(stacked_layers), (100, 40, 30), (30, 30))
    assert sum(len(kernel.after) for kernel in kernels) < 3 * len(kernels)
    assert all(kernel.writes() for kernel in kernels)


def test_a_long_loop_is_cut_into_kernels_of_bounded_size():
    kernels = kernels_of(gradient_of(elementwise_loop), (1000, 40, 30), (30, 30))
    assert max(len(kernel.body) for kernel in kernels) < 2000


@pytest.mark.usefixtures("low_limits")
@pytest.mark.parametrize("loop", [elementwise_loop, stacked_layers, there_and_back])
def test_loops_that_reach_the_limits_give_the_interpreters_gradients(backend, loop):
    z, w = sample((12, 40, 30), "float64"), sample((30, 30), "float64") / 8
    expected = xpnet.jit(gradient_of(loop), compile=False)(z, w)
    for got, wanted in zip(run(backend, gradient_of(loop), z, w), expected, strict=True):
        assert_matches(got, wanted, slack=10, scale=magnitude(wanted))


@pytest.mark.parametrize("length", range(253, 258))
def test_a_long_chain_whose_end_is_computed_again(backend, length):
    def function(x, weight):
        xp = xpnet.array_namespace(x)
        for _ in range(length):
            x = xp.sin(x)
        return 2 * x - xp.mean(x, axis=1, keepdims=True) + x @ weight.T

    x, weight = np.random.default_rng(0).normal(size=(2, 64, 64)).astype("float32")
    variable = xpnet.Variable(weight, backend=backend.backend)
    found = backend.prepare(lambda x: function(x, variable.value))(x)
    np.testing.assert_allclose(backend.to_numpy(found), function(x, weight), atol=1e-4)


def test_a_result_is_stored_in_the_order_that_its_reshape_needs():
    def joined(a, b):
        return ops.reshape(ops.moveaxis(a @ b, 0, 1), (5, -1)) * 2

    assert len(kernels_of(joined, (3, 5, 4), (3, 4, 2))) == 2  # And no copy between them.
