import copy

import numpy as np
import pytest

import xpnet
from numerics import assert_matches, require, sample
from xpnet import Variable
from xpnet.errors import BackendError, ShapeError, TraceError


def variables(backend, *values):
    return [Variable(value, backend=backend.backend) for value in values]


def test_dtypes():
    assert Variable([1, 2]).dtype == Variable(1.0).dtype == np.float32
    assert Variable(np.zeros(2, ">f8")).dtype == Variable([1], dtype=">f8").dtype == np.float64
    with pytest.raises(TraceError, match="float16"):
        Variable(np.zeros(2, "float16"))


def test_no_array_is_shared_with_the_caller(backend):
    given = [backend.float32([1, 2]), backend.float32([1, 2])]
    made, assigned = Variable(given[0]), Variable([0, 0], backend=backend.backend)
    assigned.assign(given[1])
    read = backend.prepare(lambda: made.value)()
    for array in [*given, read, made.value, made.numpy()]:
        array[...] = 9
    assert made.numpy().tolist() == assigned.numpy().tolist() == [1, 2]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_is_independent(backend, duplicate):
    (original,) = variables(backend, [1, 2])
    twin = duplicate(original)
    backend.prepare(lambda: twin.assign(twin.value + 1))()
    assert (original.numpy().tolist(), twin.numpy().tolist()) == ([1, 2], [2, 3])


def test_a_step_reads_every_old_value_before_it_writes(backend):
    start = [sample((33, 33), seed=seed) for seed in range(7)]
    held = variables(backend, *start)

    def advance(xp, a, b, c, d, e, f, g):
        return [b, a, c.T, xp.flip(d) + a, e @ e / 8, f - f[:1], xp.roll(g, 1, axis=0) * b]

    def step():
        old = [variable.value for variable in held]
        for variable, value in zip(held, advance(xpnet.array_namespace(), *old), strict=True):
            variable.assign(value)
        return old

    run, expected = backend.prepare(step), start
    for _ in range(2):
        before, expected = expected, advance(np, *expected)
        for variable, old, was, now in zip(held, run(), before, expected, strict=True):
            assert_matches(backend.to_numpy(old), was, scale=4)
            assert_matches(variable.numpy(), now, scale=4)


def test_variables_given_one_value_stay_apart(backend):
    a, b, c = variables(backend, [0, 0], [0, 0], [0, 0])

    def step(x):
        twice = 2 * x
        a.assign(twice)
        b.assign(twice)
        c.assign(x)
        return twice

    x = backend.float32([1, 2])
    result = backend.prepare(step)(x)
    a.assign([7, 7])
    x[...] = 8
    assert backend.to_numpy(result).tolist() == b.numpy().tolist() == [2, 4]
    assert c.numpy().tolist() == [1, 2]


def test_a_read_after_an_assignment_sees_it_cast_to_the_variables_dtype(backend):
    count = Variable(0, dtype="int32", backend=backend.backend)

    def step():
        count.assign(count.value + 1.5)
        count.assign(count.value * 2)
        return count.value

    run = backend.prepare(step)
    assert [int(run()) for _ in range(3)] == [2, 6, 14]
    count.assign(10)
    assert int(run()) == 22


def test_a_wrong_shape_changes_nothing(backend):
    first, second = Variable([1, 2], name="first"), Variable([3, 4], name="second")

    def step():
        first.assign([5, 6])
        second.assign(0.0)

    for attempt in (backend.prepare(step), lambda: second.assign([[0, 0]])):
        with pytest.raises(ShapeError, match=r"'second' has shape \(2,\)"):
            attempt()
    assert (first.numpy().tolist(), second.numpy().tolist()) == ([1, 2], [3, 4])


def test_a_traced_function_follows_a_variable_that_moves(backend):
    strict = require("array_api_strict")
    elsewhere = xpnet.get_backend(strict, strict.Device("device2"))
    (total,) = variables(backend, 0)
    step = xpnet.jit(lambda: total.assign(total.value + 1), compile=backend.jit and "auto")
    for expected, route in enumerate([[], [elsewhere, backend.backend], [elsewhere]], 1):
        for stop in route:
            total.move(stop)
        step()
        assert total.numpy() == expected
    assert total.value.device == strict.Device("device2")


def test_variables_on_two_backends_are_refused():
    here, there = Variable(1), Variable(2, backend=require("array_api_strict"))
    with pytest.raises(BackendError, match="one backend"):
        xpnet.jit(lambda: here.value + there.value)()


def test_operators_act_on_the_value(backend):
    kernel, bias = xpnet.Variable(backend.float32([[2], [3]])), xpnet.Variable(backend.float32([4]))

    def function(x):
        return x @ kernel + bias * 2 - 1 / bias + (bias - bias) + -(kernel[0, 0] ** 2)

    x = backend.float32([[1, 10]])
    assert backend.to_numpy(backend.prepare(function)(x)).tolist() == [[32 + 8 - 0.25 - 4]]
    with pytest.raises(TypeError, match=r"\.assign"):
        bias += 1


def test_it_is_added_to_compared_and_reduced_as_in_keras(backend):
    total, count = variables(backend, [1, 5], 0)

    def step(x):
        total.assign_sub(x)
        count.assign_add(1)
        return total.assign_add([2, 2]), total > count, total == 5, abs(-total) % 2, total // 2

    found = backend.prepare(step)(backend.float32([2, 2]))
    expected = [[1, 5], [False, True], [False, True], [1, 1], [0, 2]]
    assert [backend.to_numpy(x).tolist() for x in found] == expected
    assert (float(count), int(count), total.ndim) == (1.0, 1, 1)
    assert (f"{count:.1f}", bool(count), bool(Variable(0))) == ("1.0", True, False)
    assert [total, count].index(count) == 1


def test_an_initializer_fills_a_shape():
    assert Variable("ones", (2,)).numpy().tolist() == [1, 1]
    made = Variable(initializer=xpnet.initializers.Constant(3), shape=(1,), dtype="int32")
    assert (made.numpy().tolist(), made.dtype) == ([3], "int32")
    with pytest.raises(TypeError, match="needs shape="):
        Variable("ones")
    with pytest.raises(ShapeError, match=r"shape=\(3,\)"):
        Variable([1, 2], (3,))
