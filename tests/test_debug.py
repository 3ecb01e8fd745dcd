import functools

import numpy as np

import xpnet
from nets import compiled
from xpnet import layers


def spying(backend, seen):
    def spy(x):
        xpnet.debug.callback(lambda named: seen.append(named), {"x": x, "weight": dense.kernel})
        return x

    dense = layers.Dense(1, use_bias=False, kernel_initializer="ones")
    return compiled(
        backend, [dense, layers.Lambda(spy)], lambda y, z: z, xpnet.optimizers.SGD(0.25)
    )


def test_fit_shows_each_batchs_values(backend):
    model = spying(backend, seen := [])
    model.fit(
        np.float32([[1], [1], [1], [2], [2], [2], [4], [4]]),
        np.zeros(8),
        3,
        shuffle=False,
        verbose=0,
    )
    assert [each["weight"].item() for each in seen] == [1, 0.75, 0.25]
    assert [each["x"].ravel().tolist() for each in seen] == [[1] * 3, [1.5] * 3, [1] * 2]
    assert all(type(each["x"]) is np.ndarray for each in seen)


def test_predict_shows_each_row_once(backend):
    model, x = spying(backend, seen := []), np.arange(70, dtype="float32")[:, None]
    for rows in (70, 5, 5):
        seen.clear()
        np.testing.assert_array_equal(model.predict(x[:rows]), x[:rows])
        np.testing.assert_array_equal(np.concatenate([each["x"] for each in seen]), x[:rows])


def test_print_works_with_and_without_a_trace(capsys):
    def square(x, step):
        xpnet.debug.print("step", step, x)
        return x * x

    square(np.float32(1), 1), xpnet.grad(square)(2.0, 2), xpnet.jit(square)(3.0, 3)
    assert capsys.readouterr().out == "step 1 1.0\nstep 2 2.0\nstep 3 3.0\n"


def test_a_callback_with_state_and_a_step_number_shares_one_program(programs):
    totals = {"steps": 0}

    @xpnet.jit
    def step(x, number):
        def count(n):
            totals["steps"] += n

        xpnet.debug.callback(count, number)
        return x

    for number in range(5):
        step(np.ones(2), number)
    assert (repr(totals["steps"]), len(programs)) == ("10", 1)


def test_a_partial_callback_with_state_is_not_traced_again():
    counts, traces = {"a": 0}, []

    def count(name, values):
        counts[name] += 1

    @xpnet.jit
    def step(x):
        traces.append(x)
        xpnet.debug.callback(functools.partial(count, "a"), x)
        return x

    step(np.ones(2))
    traces.clear()
    step(np.ones(2))
    assert (counts["a"], traces) == (2, [])
