import collections
import dataclasses
import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xpnet
from numerics import assert_matches, require, run, sample
from xpnet import Variable, grad, jit, value_and_grad
from xpnet.errors import CompileError, ShapeError, TraceError
from xpnet.testing import OTHER_BACKENDS

Pair = collections.namedtuple("Pair", ["left", "right"])


def sum_of_squares(x):
    return xpnet.array_namespace(x).sum(x * x)


def counting(function):
    traces = []

    def counted(*args, **kwargs):
        traces.append(args)
        return function(*args, **kwargs)

    return jit(counted, compile=False), traces


def test_arguments_and_results_keep_their_structure(backend):
    def function(pair, options):
        return {"sum": Pair(pair.left + pair.right[0], None), "rest": [options["x"], "text", 3]}

    x = np.float32([1, 2])
    result = run(backend, function, Pair(x, [2 * x]), {"x": x, "unused": x})
    assert result["sum"].left.tolist() == [3, 6] and result["sum"].right is None
    assert result["rest"][0].tolist() == [1, 2] and result["rest"][1:] == ["text", 3]


def test_arrays_and_floats_vary_without_retracing():
    scale, traces = counting(lambda x, *, by: x * by)
    for by in (2.0, -0.5, np.sqrt(2), np.float32(3)):
        assert_matches(scale(np.float32([by, 1]), by=by), np.float32([by * by, by]))
    assert len(traces) == 1
    assert scale(np.ones(2), by=0.1).tolist() == [0.1, 0.1]


def test_shapes_dtypes_and_other_arguments_each_get_a_trace():
    identity, traces = counting(lambda x, option: (x, option))
    x = sample((2,))
    calls = [(x, 1), (x, True), (x, 2), (x, "2"), (x, [2]), (x, (2,)), (x, np.float32)]
    for array, option in 2 * [*calls, (x[:1], 1), (x.astype("f8"), 1)]:
        result, echoed = identity(array, option)
        assert_matches(result, array)
        assert repr(echoed) == repr(option)
    assert len(traces) == len(calls) + 1  # The integers 1 and 2 share theirs.


def test_methods_can_be_traced():
    class Scaler:
        def __init__(self, factor):
            self.factor = factor

        @jit
        def scale(self, x):
            """Multiply."""
            return x * self.factor

    assert [Scaler(n).scale(np.float32(3)) for n in (2, 5)] == [6, 15]
    assert Scaler.scale.__doc__ == "Multiply."


@pytest.mark.parametrize(
    "argument", [{1}, dataclasses.make_dataclass("Box", ["x"], frozen=True)(np.ones(2))]
)
def test_an_argument_that_cannot_be_compared_is_refused(argument):
    with pytest.raises(TraceError, match=f"A {type(argument).__name__} cannot be an argument"):
        jit(lambda x: x)(argument)


def test_compile_true_raises_where_there_is_no_compiler():
    x = require("array_api_strict").ones(2)
    with pytest.raises(CompileError, match="array_api_strict"):
        jit(sum_of_squares, compile=True)(x)
    assert float(jit(sum_of_squares)(x)) == 2


def test_results_are_the_kind_of_array_that_went_in(backend):
    weight = Variable([2, 3], backend=backend.backend)
    scale = backend.prepare(lambda x: x * weight.value)
    native, host = scale(backend.float32([1, 2])), scale(np.float32([1, 2]))
    assert backend.backend.owns(native) and type(host) is np.ndarray
    assert backend.to_numpy(native).tolist() == host.tolist() == [2, 6]
    assert backend.backend.owns(backend.prepare(lambda: weight.value)())


def test_foreign_arrays_meet_variables_on_the_cpu(backend):
    weight = Variable([2, 3], backend="numpy")
    result = jit(lambda x: x * weight.value, compile=False)(backend.float32([1, 2]))
    assert backend.backend.owns(result) and backend.to_numpy(result).tolist() == [2, 6]


def test_threads_trace_at_the_same_time():
    shared = jit(grad(sum_of_squares), compile=False)
    inputs = [sample((n % 7 + 1,), seed=n) for n in range(60)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda x: shared(x) + grad(sum_of_squares)(x), inputs)
    for x, actual in zip(inputs, results, strict=True):
        assert_matches(actual, 4 * x)


def test_the_gradient_has_the_first_arguments_structure(backend):
    def loss(weights, x):
        return weights["a"] * x + weights["b"][0] ** 2, "note"

    x = np.float32(3)
    weights = {"a": x, "b": (x, x)}
    (value, note), gradient = run(backend, value_and_grad(loss, has_aux=True), weights, x)
    assert (value, note, gradient) == (18, "note", {"a": 3, "b": (6, 0)})


def test_nested_gradients_keep_their_arguments_apart(backend):
    def outer(x):
        return x * grad(lambda y: x * y * y)(x)  # x * 2 x y at y = x

    assert run(backend, grad(outer), np.float32(2)) == 24
    assert grad(grad(grad(lambda x: x**4)))(2.0) == 48


def test_a_variable_used_twice_has_one_gradient(backend):
    weight, unused = (Variable(3, backend=backend.backend) for _ in range(2))
    step = value_and_grad(lambda x: x * weight.value * weight.value, wrt={"w": weight, "u": unused})
    assert run(backend, step, np.float32(2)) == (18, {"w": 12, "u": 0})
    assert weight.numpy() == 3


def test_a_differentiated_function_may_assign(backend):
    weight, calls = (Variable(n, backend=backend.backend) for n in (3, 0))

    def loss():
        calls.assign(calls.value + 1)
        weight.assign(weight.value * 2)
        return weight.value**2

    assert run(backend, grad(loss, wrt=weight)) == 24
    assert (weight.numpy(), calls.numpy()) == (6, 1)


def check_descent_reaches_least_squares(backend):
    x, y = sample((40, 3)), sample((40,))
    weight = Variable(np.zeros(3, "f4"), backend=backend.backend)

    def step(x, y, rate):
        gradient = grad(lambda: sum_of_squares(x @ weight.value - y), wrt=weight)()
        weight.assign(weight.value - rate * gradient)

    train = backend.prepare(step)
    for _ in range(60):
        train(backend.float32(x), backend.float32(y), 0.01)
    np.testing.assert_allclose(weight.numpy(), np.linalg.lstsq(x, y)[0], atol=1e-5)


def test_a_loop_of_ones_own(backend):
    check_descent_reaches_least_squares(backend)


@pytest.mark.parametrize("backend", OTHER_BACKENDS, indirect=True)
def test_a_loop_of_ones_own_on_other_libraries(backend):
    check_descent_reaches_least_squares(backend)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda x: grad(lambda x: x)(x), ShapeError, "xp.mean or xp.sum"),
        (lambda x: grad(lambda x: x[0] > 0)(x), ShapeError, "one float"),
        (lambda x: grad(lambda x: (x[0], x))(x), TraceError, "has_aux=True"),
        (lambda x: grad(lambda x: x, has_aux=True)(x), TraceError, "must return"),
        (lambda x: grad(sum_of_squares)(x.astype("i4")), TraceError, "Only floats"),
        (lambda x: grad(sum_of_squares)(Variable(x)), TypeError, "pass it as wrt="),
        (lambda x: grad(sum_of_squares, wrt=[x]), TypeError, "takes Variables"),
        (lambda x: grad(sum_of_squares)(x=x), TypeError, "Pass the array"),
        (lambda x: jit(sum_of_squares)(x.astype("f2")), TraceError, "float16"),
        (lambda x: jit(sum_of_squares, compile="yes")(x), ValueError, "'yes'"),
    ],
)
def test_mistakes_are_explained(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(sample((2,)))


@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.rand(3),
        np.random.rand,
        functools.partial(np.random.default_rng(0).random, 3),
    ],
    ids=["global array", "global number", "generator"],
)
def test_a_numpy_draw_is_refused_rather_than_frozen(backend, draw):
    with pytest.raises(TraceError, match=r"Draw from xpnet\.random"):
        backend.prepare(lambda x: x * draw())(backend.float32([1, 2, 3]))


def test_second_derivatives_of_a_product_at_zero(backend):
    def first(x):
        return xpnet.grad(xpnet.array_namespace(x).prod)(x)[1]  # x[0] * x[2]

    second = backend.prepare(xpnet.grad(first))(backend.float32([0, 2, 3]))
    assert backend.to_numpy(second).tolist() == [3, 0, 0]
