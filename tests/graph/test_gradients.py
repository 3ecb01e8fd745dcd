"""First and second derivatives of every primitive, against finite differences in float64."""

import numpy as np
import pytest

import xpnet
from numerics import assert_matches, primitives_in, run, sample
from xpnet import ops
from xpnet.graph.gradients import GRADIENTS, NOT_DIFFERENTIABLE
from xpnet.graph.primitives import COMPARISONS, LEAVES, Window
from xpnet.graph.primitives import Primitive as P
from xpnet.graph.tracer import emit

ONE, TWO = [(3, 5)], [(3, 5), (3, 5)]
WINDOWS = (Window(3, 2, 1, 1, 1), Window(2, 1, 2, 0, 1))
IMAGES, KERNEL, MAPS = (2, 5, 4, 2), (3, 2, 2, 3), (2, 3, 3, 3)
POOL = (Window(3, 2, 1, 1, 1), Window(2))
ROWS = [2, 0, 2, 1]


def raw(op, shape, param=None):
    return lambda xp, *operands: emit(op, operands, shape, "float64", param)


def unpool(xp, dy):
    argmax = xp.asarray(sample(dy.shape, "uint8") % 6)
    return sum(emit(P.UNPOOL, each, IMAGES, dy.dtype, POOL) for each in ([dy], [dy, argmax]))


# For each primitive: a function that uses it, and the shapes of its arguments.
CASES = {
    P.IDENTITY: (raw(P.IDENTITY, (3, 5)), ONE),
    P.CAST: (raw(P.CAST, (3, 5)), ONE),
    P.NEGATIVE: (lambda xp, x: -x, ONE),
    P.ABS: (lambda xp, x: abs(x), ONE),
    P.RELU: (lambda xp, x: ops.relu(x), ONE),
    P.SQRT: (lambda xp, x: xp.sqrt(x + 4), ONE),
    P.EXP: (lambda xp, x: xp.exp(x), ONE),
    P.EXPM1: (lambda xp, x: xp.expm1(x), ONE),
    P.LOG: (lambda xp, x: xp.log(x + 4), ONE),
    P.LOG1P: (lambda xp, x: xp.log1p(x + 3), ONE),
    P.TANH: (lambda xp, x: xp.tanh(x), ONE),
    P.ERF: (lambda xp, x: ops.erf(x), ONE),
    P.SIN: (lambda xp, x: xp.sin(x), ONE),
    P.COS: (lambda xp, x: xp.cos(x), ONE),
    P.ADD: (lambda xp, a, b: a + b, TWO),
    P.SUBTRACT: (lambda xp, a, b: a - b, TWO),
    P.MULTIPLY: (lambda xp, a, b: a * b, TWO),
    P.DIVIDE: (lambda xp, a, b: a / (b + 4), TWO),
    P.FMOD: (lambda xp, a, b: (a / 8 + 7.5) % (b / 16 + 3), TWO),
    P.POW: (lambda xp, a, b: (a / 4 + 1) ** b + (a / 2) ** 5, TWO),
    P.MAXIMUM: (lambda xp, a, b: xp.maximum(a, b), TWO),
    P.MINIMUM: (lambda xp, a, b: xp.minimum(a, b), TWO),
    P.WHERE: (lambda xp, a, b: xp.where(a > 0, a, b), TWO),
    P.BROADCAST: (lambda xp, x: xp.broadcast_to(x, (2, 3, 4, 5)), [(3, 1, 5)]),
    P.RESHAPE: (lambda xp, x: xp.reshape(x, (5, 3)), ONE),
    P.TRANSPOSE: (lambda xp, x: xp.permute_dims(x, (1, 2, 0)), [(2, 3, 4)]),
    P.SLICE: (lambda xp, x: x[1:, ::-2], ONE),
    P.PAD: (raw(P.PAD, (7, 6), (range(1, 7, 2), range(4, -1, -1))), ONE),
    P.CONCAT: (lambda xp, a, b: xp.concat([a, b, a], axis=1), [(3, 5), (3, 2)]),
    P.SUM: (lambda xp, x: xp.sum(x, axis=(0, 2)), [(2, 3, 4)]),
    P.PROD: (lambda xp, x: xp.prod(x, axis=(0, 2)), [(2, 3, 2)]),
    P.MAX: (lambda xp, x: xp.max(x, axis=(0, 2)), [(2, 3, 4)]),
    P.MIN: (lambda xp, x: xp.min(x, axis=1), [(2, 3, 4)]),
    P.TAKE: (lambda xp, x: xp.take(x, ROWS, axis=0), ONE),
    P.SCATTER_ADD: (lambda xp, x: raw(P.SCATTER_ADD, (4, 5))(xp, x, xp.asarray(ROWS)), [(4, 5)]),
    P.MATMUL: (lambda xp, a, b: a @ b, [(2, 3, 4), (2, 4, 5)]),
    P.CONV: (raw(P.CONV, MAPS, WINDOWS), [IMAGES, KERNEL]),
    P.CONV_INPUT_GRAD: (raw(P.CONV_INPUT_GRAD, IMAGES, WINDOWS), [MAPS, KERNEL]),
    P.CONV_KERNEL_GRAD: (raw(P.CONV_KERNEL_GRAD, KERNEL, WINDOWS), [IMAGES, MAPS]),
    P.MAX_POOL: (raw(P.MAX_POOL, (2, 3, 3, 2), POOL), [IMAGES]),
    P.SUM_POOL: (raw(P.SUM_POOL, (2, 3, 3, 2), POOL), [IMAGES]),
    P.UNPOOL: (unpool, [(2, 3, 3, 2)]),
}


def test_every_differentiable_primitive_has_a_rule_and_a_case():
    integral = {op for op in P if op.name.startswith("BITWISE")} | {P.FLOOR_DIVIDE, P.POOL_ARGMAX}
    differentiable = set(P) - LEAVES - COMPARISONS - NOT_DIFFERENTIABLE - integral
    differentiable -= {P.ALL_REDUCE}  # It is added to finished graphs.
    differentiable -= {P.SCAN, P.RESULT}  # They have test_loops.py.
    assert {*CASES} == differentiable == {*GRADIENTS, P.CONCAT}


def difference(function, point, direction, step=1e-6):
    ahead, behind = (
        np.asarray(function([x + sign * step * v for x, v in zip(point, direction, strict=True)]))
        for sign in (1, -1)
    )
    return (ahead - behind) / (2 * step)


@pytest.mark.parametrize("op", CASES, ids=lambda op: op.name.lower())
def test_first_and_second_derivatives(backend, op):
    function, shapes = CASES[op]
    point = [sample(shape, "float64", seed) for seed, shape in enumerate(shapes)]
    direction = [sample(shape, "float64", seed) for seed, shape in enumerate(shapes, 10)]
    assert op in primitives_in(lambda *args: function(xpnet.array_namespace(), *args), *point)

    def loss(args):
        xp = xpnet.array_namespace(*args)
        y = function(xp, *args)
        # The square makes the output gradient depend on the input, even for a linear primitive.
        return xp.sum((y + sample(y.shape, "float64", seed=20)) ** 2)

    def slope(args):
        gradients = xpnet.grad(loss)(args)
        xp = xpnet.array_namespace(*args)
        return sum(xp.sum(g * v) for g, v in zip(gradients, direction, strict=True)), gradients

    second, first = run(backend, xpnet.grad(slope, has_aux=True), point)
    value = xpnet.jit(lambda args: [loss(args), slope(args)[0]], compile=False)
    for position, shape in enumerate(shapes):
        for seed in (30, 31):
            probe = [np.zeros_like(x) for x in point]
            probe[position] = sample(shape, "float64", seed)
            actual = [np.sum(each[position] * probe[position]) for each in (first, second)]
            np.testing.assert_allclose(actual, difference(value, point, probe), 1e-6, 1e-6)


# Where finite differences cannot tell: function, argument, and the gradient of the result's sum.
CORNERS = {
    "relu at 0": (lambda xp, x: ops.relu(x), [-1, 0, 1], [0, 0, 1]),
    "abs at 0": (lambda xp, x: abs(x), [-2, 0, 2], [-1, 0, 1]),
    "maximum shares a tie": (lambda xp, x: xp.maximum(x, 1), [0, 1, 2], [0, 0.5, 1]),
    "minimum shares a tie": (lambda xp, x: xp.minimum(1, x), [0, 1, 2], [1, 0.5, 0]),
    "max shares a tie": (lambda xp, x: xp.max(x), [3, 1, 3], [0.5, 0, 0.5]),
    "clip on its bounds": (lambda xp, x: xp.clip(x, 0, 1), [-1, 0, 1, 2], [0, 1, 1, 0]),
    "prod with a zero": (lambda xp, x: xp.prod(x), [2, 0, 3], [0, 6, 0]),
    "prod with two zeros": (lambda xp, x: xp.prod(x), [0, 0, 3], [0, 0, 0]),
    "power of zero": (lambda xp, x: x**2.5, [0, 4], [0, 20]),
    "power of a negative": (lambda xp, x: x**5, [-2], [80]),
    "zeroth power": (lambda xp, x: x ** xp.zeros(2), [0, 3], [0, 0]),
    "exponent of zero": (lambda xp, x: 0.0**x, [2], [0]),
    "floor": (lambda xp, x: xp.floor(x) * x, [2.5], [2]),
    "through integers": (lambda xp, x: xp.astype(x, xp.int32) * x, [2.5], [2]),
    "through float64": (lambda xp, x: xp.astype(x, xp.float64) ** 2, [3], [6]),
    "stop_gradient": (lambda xp, x: ops.stop_gradient(x) * x, [3], [3]),
    "unused": (lambda xp, x: xp.ones(2), [3], [0]),
    "used twice": (lambda xp, x: x * x + x, [3], [7]),
    "repeated rows": (lambda xp, x: x[[1, 1, -1]], [5, 6, 7], [0, 2, 1]),
    "empty": (lambda xp, x: x[:0] * 2, [5, 6], [0, 0]),
    "saturated tanh": (lambda xp, x: xp.tanh(x), [-200, 200], [0, 0]),
    "saturated expm1": (lambda xp, x: xp.expm1(x), [-30], [np.exp(-30)]),
    "curvature of logaddexp at a tie": (
        lambda xp, x: xpnet.grad(lambda x: xp.sum(xp.logaddexp(x, 0)))(x),
        [0],
        [0.25],
    ),
}


def test_gradients_at_corners(backend):
    def gradient(function, x):
        xp = xpnet.array_namespace(x)
        return xpnet.grad(lambda x: xp.sum(function(xp, x)))(x)

    points = {name: np.float32(case[1]) for name, case in CORNERS.items()}
    results = run(backend, lambda at: {n: gradient(CORNERS[n][0], at[n]) for n in at}, points)
    for name, actual in results.items():
        assert_matches(actual, np.float32(CORNERS[name][2]), name)


def test_a_graph_deeper_than_the_recursion_limit():
    def chain(x):
        for _ in range(3000):
            x = x * 1.001
        return x

    np.testing.assert_allclose(xpnet.grad(chain)(np.array(1.0)), 1.001**3000)
