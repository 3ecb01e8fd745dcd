import numpy as np

import xpnet
from xpnet import ops
from xpnet.compiler.simplify import simplify
from xpnet.graph.interpreter import Interpreter
from xpnet.graph.primitives import Primitive
from xpnet.graph.tracing import Spec, trace


def simplified(function, *shapes):
    specs = [Spec(shape, np.dtype("float32")) for shape in shapes]
    graph = trace(lambda *args: function(xpnet.array_namespace(), *args), specs).graph
    return simplify(graph).nodes()


def ops_of(nodes):
    return [node.op for node in nodes]


def test_equal_work_is_done_once():
    nodes = simplified(lambda xp, x: xp.exp(x * 3) + xp.exp(x * 3), (5,))
    assert ops_of(nodes).count(Primitive.EXP) == 1


def test_constants_that_compare_equal_but_differ_stay_apart():
    nodes = simplified(lambda xp, x: (x / 0.0, x / -0.0), (5,))
    assert ops_of(nodes).count(Primitive.DIVIDE) == 2


def test_identities_vanish():
    def function(xp, x):
        return xp.reshape(xp.reshape(1 * ops.stop_gradient(x), (6,)), (2, 3)) / 1

    assert ops_of(simplified(function, (2, 3))) == [Primitive.INPUT]


def test_broadcast_operands_are_computed_at_their_own_size():
    nodes = simplified(lambda xp, x: xp.sqrt(xp.broadcast_to(x, (100, 7)) + 1), (7,))
    assert [node.size for node in nodes if node.op is Primitive.SQRT] == [7]


def test_constants_are_folded():
    (node,) = simplified(lambda xp: xp.sqrt(xp.asarray([4.0, 9.0])) * xp.asarray([1.0, 2.0]))
    assert node.param.tolist() == [2, 6]


def test_a_relus_mask_and_a_biass_gradient_work_on_pooled_values():
    def gradient(xp, x, bias):
        return xpnet.grad(lambda b: xp.sum(ops.max_pool(ops.relu(x + b), 2) ** 2))(bias)

    assert Primitive.UNPOOL not in ops_of(simplified(gradient, (2, 6, 6, 3), (3,)))
    x, bias = np.random.default_rng(0).normal(-1, size=(2, 6, 6, 3)), np.array([0.5, 0, -0.5])
    pooled = np.maximum(x + bias, 0).reshape(2, 3, 2, 3, 2, 3).max(axis=(2, 4))
    actual = xpnet.jit(lambda x, b: gradient(xpnet.array_namespace(x), x, b))(x, bias)
    np.testing.assert_allclose(actual, 2 * pooled.sum(axis=(0, 1, 2)))


def test_summing_unpooled_values_counts_every_window_over_an_axis_of_length_one():
    def row_sums(x):
        xp = xpnet.array_namespace(x)
        return xp.sum(xpnet.grad(lambda x: xp.sum(ops.max_pool(x, 2, 1, padding=1)))(x), axis=2)

    x = np.random.default_rng(0).normal(size=(2, 1, 6, 3))
    graph = simplify(trace(row_sums, [Spec.of(x)]).graph)
    (sums,) = Interpreter(graph, xpnet.get_backend("numpy"))(x)
    np.testing.assert_array_equal(sums, np.full((2, 1, 3), 2 * 7))  # One for each window.


def test_other_masks_of_unpooled_values_keep_their_meaning():
    def masked(x):
        xp = xpnet.array_namespace(x)
        hits = xpnet.grad(lambda x: xp.sum(ops.max_pool(x, 2)))(x)
        return [xp.where(x <= 1, 0, hits), xp.where(x <= 0, 7, hits), xp.where(-x <= 0, 0, hits)]

    x = np.array([-2, -1, 0.5, 0.25, 2, 3]).reshape(1, 6, 1)  # The maxima are -1, 0.5 and 3.
    actual = [each.ravel().tolist() for each in xpnet.jit(masked, compile=True)(x)]
    assert actual == [[0, 0, 0, 0, 0, 1], [7, 7, 1, 0, 0, 1], [0, 1, 0, 0, 0, 0]]


def test_a_bias_before_average_pooling_counts_once_for_each_result():
    def gradient(x, bias):
        xp = xpnet.array_namespace(x)
        return xpnet.grad(lambda b: xp.sum(ops.average_pool(x + b, 2)))(bias)

    actual = xpnet.jit(gradient, compile=True)(np.ones((2, 6, 6, 3)), np.zeros(3))
    np.testing.assert_allclose(actual, [2 * 3 * 3] * 3)
