"""One program serves many numbers of rows and any step counter, and gives Python's answers."""

import dataclasses
import math
import warnings

import numpy as np
import pytest

import xpnet
from nets import assert_same_weights, blobs, classifier, compiled
from xpnet import layers, ops

ROWS = (3, 4, 5, 17, 31, 6, 7, 9)


def weighted(function, weight):
    return lambda x, ids: function(xpnet.array_namespace(x), x * weight.value, ids)


# Padding is zeros, so these would all notice it: `x` is positive, and a log of it is finite.
SHARED = {
    "sum": lambda xp, x, ids: xp.sum(xp.log(x), axis=0),
    "extremes": lambda xp, x, ids: (xp.min(x), xp.max(-x, axis=0), xp.prod(x + 0.5, axis=0)),
    "argmin": lambda xp, x, ids: (xp.argmin(x, axis=0), xp.argmin(x), xp.all(x > 0)),
    "standardised": lambda xp, x, ids: (x - xp.mean(x, axis=0)) / xp.std(x, axis=0, correction=1),
    "product": lambda xp, x, ids: xp.log(x).T @ (1 / x),
    "pairs": lambda xp, x, ids: ops.softmax(x @ x.T) @ x,
    "picked": lambda xp, x, ids: xp.mean(x[xp.arange(x.shape[0]), ids]),
    "len": lambda xp, x, ids: xp.sum(x[xp.arange(len(ids)), ids]) / len(x),
    "take_along_axis": lambda xp, x, ids: xp.take_along_axis(x, ids[:, None], axis=1),
    "from the end": lambda xp, x, ids: xp.take(x, -1 - ids % 2, axis=0),
    "reshaped": lambda xp, x, ids: (
        xp.mean(xp.reshape(x, (-1, 2)), axis=0) + xp.reshape(x, (x.shape[0], 2, -1))
    ),
    "columns": lambda xp, x, ids: xp.concat([x[:, 1:], xp.ones((x.shape[0], 1))], axis=1),
    "arithmetic": lambda xp, x, ids: x * x.shape[0] ** -0.5 + (x.shape[0] - 1) // 2,
    "slices": lambda xp, x, ids: x[:, :2] * x[:, 1:3] + x[:, ::2] * x[:, 1::2],
    "two gathers": lambda xp, x, ids: (mean := xp.mean(x, axis=0))[ids] * mean[3 - ids],
    "padded and flipped": lambda xp, x, ids: xp.flip(ops.pad(x, [(0, 0), (1, 2)]), axis=1),
    "math": lambda xp, x, ids: x / math.sqrt(len(x)),
    "convolved": lambda xp, x, ids: ops.conv(
        xp.log(x)[:, :, None], xp.mean(x, axis=0)[:2, None, None]
    ),
    "looked up": lambda xp, x, ids: xp.mean(x, axis=0)[ids] * xp.log(xp.min(x, axis=1)),
    "one_hot": lambda xp, x, ids: xp.mean(ops.one_hot(ids, 4) * x, axis=0),
}
EXACT = {
    "last row": lambda xp, x, ids: x[-1],
    "differences": lambda xp, x, ids: x[1:] - x[:-1],
    "reversed": lambda xp, x, ids: xp.cumulative_sum(xp.flip(x, axis=0), axis=0),
    "stacked": lambda xp, x, ids: xp.concat([x, x]),
    "interleaved": lambda xp, x, ids: xp.reshape(x.T, (-1,)),
    "all pairs": lambda xp, x, ids: xp.reshape(x @ x.T, (-1,)),
    "sorted": lambda xp, x, ids: xp.sort(x, axis=0),
    "loop": lambda xp, x, ids: sum(x[n] * n for n in range(x.shape[0])),
    "float": lambda xp, x, ids: x / float(x.shape[0]),
    "branch": lambda xp, x, ids: x if x.shape[0] > 5 else -x,
    "one size": lambda xp, x, ids: x.T * xp.arange(17.0) if x.shape[0] == 17 else -x,
    "eye": lambda xp, x, ids: xp.eye(x.shape[0]) @ x,
    "rolled": lambda xp, x, ids: xp.roll(x, 1, axis=0),
    "tiled": lambda xp, x, ids: (xp.tile(x, (2, 1)), xp.repeat(x, 2, axis=0)),
}


def batch(rows):
    rng = np.random.default_rng(rows)
    return rng.uniform(0.2, 1, (rows, 4)).astype("float32"), rng.integers(4, size=rows)


def assert_close(backend, actual, expected):
    for a, b in zip(*(x if isinstance(x, tuple) else [x] for x in (actual, expected)), strict=True):
        assert a.shape == np.shape(b)
        np.testing.assert_allclose(backend.to_numpy(a), b, rtol=2e-4, atol=2e-5)


@pytest.mark.parametrize("name", [*SHARED, *EXACT])
def test_any_number_of_rows_gives_what_numpy_does(backend, name, programs):
    function = (SHARED | EXACT)[name]
    fast = backend.prepare(weighted(function, xpnet.Variable(1.0, backend=backend.backend)))
    for rows in ROWS:
        x, ids = batch(rows)
        assert_close(backend, fast(x, ids), function(xpnet.array_namespace(x), x, ids))
    if backend.jit and name in SHARED:
        assert len(programs) <= 4  # For three rows, for four, for the first of more, and padded.


@pytest.mark.parametrize("name", sorted({*SHARED} - {"argmin", "extremes"}))
def test_gradients_ignore_the_padding(backend, name):
    weight = xpnet.Variable([1.0, 2.0, 0.5, 1.5], backend=backend.backend)
    function = weighted(SHARED[name], weight)

    def loss(x, ids):
        xp = xpnet.array_namespace(x)
        return xp.mean(xp.sin(function(x, ids)))

    slope = xpnet.grad(loss, wrt=weight)  # Without jit, it is interpreted at the exact size.
    fast = backend.prepare(slope)
    for rows in (5, 19):
        x, ids = batch(rows)
        assert_close(backend, fast(x, ids), slope(x, ids))


def test_a_row_past_the_last_is_nan_and_no_padding(backend):
    weight = xpnet.Variable(1.0, backend=backend.backend)
    following = backend.prepare(weighted(lambda xp, x, ids: xp.take(x, ids + 1), weight))
    found = backend.to_numpy(following(np.ones(5, "float32"), np.arange(5)))
    np.testing.assert_array_equal(found, [1, 1, 1, 1, np.nan])


def test_rows_that_equal_another_length_by_chance(backend):
    weight = xpnet.Variable(np.ones((6, 6), "float32"), backend=backend.backend)
    flat = backend.prepare(
        lambda x: xpnet.array_namespace(x).reshape(x @ weight.value, (6, -1)) + x.T
    )
    x = np.arange(36, dtype="float32").reshape(6, 6)
    assert_close(backend, flat(x), x @ np.ones((6, 6)) + x.T)


def convolutional(backend):
    stack = [
        xpnet.Input((6,), dtype="int32"),
        layers.Embedding(9, 4),
        layers.Conv1D(4, 3, padding="same"),
        layers.BatchNormalization(),
        layers.MaxPooling1D(),
        layers.Dropout(0.3),
        layers.Dense(4),
        layers.LayerNormalization(),
        layers.Flatten(),
        layers.Dense(3, "softmax", kernel_regularizer="l2"),
    ]
    # At a higher rate, rounding alone soon tips a maximum and the runs part.
    optimizer = xpnet.optimizers.SGD(0.01, gradient_accumulation_steps=2, global_clipnorm=1)
    return compiled(backend, stack, optimizer=optimizer, metrics=["accuracy", "f1_score"])


@pytest.mark.parametrize("way", ["train_on_batch", "fit", "source"])
def test_padded_steps_train_as_the_interpreter_does(backend, way, programs):
    rng = np.random.default_rng(1)
    batches = [
        (rng.integers(9, size=(n, 6)), np.arange(n) % 3, rng.random(n)) for n in range(11, 24)
    ]

    def trained(jit):
        xpnet.seed(0)
        model = convolutional(dataclasses.replace(backend, jit=jit))
        if way == "source":
            logs = [model.fit(lambda: iter(batches), verbose=0).history]
        elif way == "fit":
            logs = [model.fit(x, y, sample_weight=w, verbose=0).history for x, y, w in batches]
        else:
            logs = [model.train_on_batch(*each, return_dict=True) for each in batches]
        steps = [program for program in programs if program() and program().graph.updates]
        assert not jit or len(steps) == 1 + (way == "source")  # Its first batch is never padded.
        return [*model.get_weights(), np.array([[*each.values()] for each in logs])]

    actual = trained(backend.jit)
    for a, b in zip(actual, trained(False), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)


def test_bits_do_not_depend_on_earlier_calls(backend, tmp_path):
    model, (x, y) = classifier(backend), blobs()
    sizes = (37, 90, 5, 64, 37, 50, 90, 21)
    for rows in sizes[:4]:
        model.train_on_batch(x[-rows:], y[-rows:])
    model.save(tmp_path / "model.xpnet")
    resumed = xpnet.load(tmp_path / "model.xpnet")
    for each in (model, resumed):
        for rows in sizes[4:]:
            each.train_on_batch(x[-rows:], y[-rows:])
    assert_same_weights(model.get_weights(), resumed.get_weights())


def test_a_costly_step_gets_little_padding(programs):
    weight = xpnet.Variable(np.ones((1000, 1000), "float32"))
    product, capacities = xpnet.jit(lambda x: x @ weight.value), []
    for rows in (70, 100):
        assert (product(np.ones((rows, 1000), "float32")) == 1000).all()
        capacities.append(programs[-1]().graph.inputs[0].shape[0])
    assert capacities == [80, 100]


COUNTING = {
    "added": lambda xp, x, t: x + t,
    "Adam": lambda xp, x, t: x * (1 - 0.9 ** (t + 1)) / (1 - 0.999 ** (t + 1)) ** 0.5,
    "power of an array": lambda xp, x, t: (x / 4) ** t,
    "whole numbers": lambda xp, x, t: xp.astype(x, xp.int32) * (t // 3) - t % 7 + (t * 10**30) % 11,
    "NumPy's functions": lambda xp, x, t: x * np.cos(t / 10),
    "math": lambda xp, x, t: x * math.cos(math.pi * t / 7) * math.log(t + 1, 2),
    "compared with an array": lambda xp, x, t: xp.where(x < t, x, xp.sqrt(xp.asarray(t + 0.5))),
    "filled": lambda xp, x, t: xp.full((2,), t) if isinstance(t, int) else x,
}
DECIDING = {
    "branch": (lambda xp, x, t: x * t if t % 4 else -x, 2),
    "warm-up": (lambda xp, x, t: x * min(1, t / 5), 2),
    "shape": (lambda xp, x, t: xp.ones(t) * x[0], 12),
    "index": (lambda xp, x, t: x * [3, 5][t % 2], 2),
    "float": (lambda xp, x, t: x * float(t), 12),
    "text": (lambda xp, x, t: x * len(f"{t}"), 12),
}


@pytest.mark.parametrize("name", [*COUNTING, *DECIDING])
def test_a_step_counter_is_compiled_once_unless_python_needs_it(backend, name, programs):
    function, count = DECIDING.get(name) or (COUNTING[name], 1)
    fast = backend.prepare(lambda x, t: function(xpnet.array_namespace(x), x, t))
    x = np.float32([1, 2.5])
    for t in 2 * [*range(12)]:
        assert_close(backend, fast(x, t), function(np, x, t))
    assert len(programs) == count
    assert type(len) is type(math.cos) is type(abs)  # Their stand-ins are gone.


def test_integers_come_back_as_python_would_return_them():
    State = dataclasses.make_dataclass("State", ["step"])
    plain, boxed = xpnet.jit(lambda t: [t + 1, t / 2, t > 1]), xpnet.jit(lambda t: State(t + 1))
    for t in range(4):
        assert repr(plain(t)) == repr([t + 1, t / 2, t > 1])
        assert boxed(t).step == t + 1


def test_errors_of_an_integer_are_pythons():
    divide = xpnet.jit(lambda x, t: x * (1 / t) + xpnet.array_namespace(x).asarray(t))
    x = np.float32([1])
    assert divide(x, 2).tolist() == divide(x, 2).tolist() == [2.5]
    with pytest.raises(ZeroDivisionError):
        divide(x, 0)
    with pytest.raises(OverflowError):
        divide(x, 2**40)


def test_integers_for_axes_windows_and_sizes(backend):
    def pooled(x, size, axis):
        return xpnet.array_namespace(x).sum(ops.max_pool(x, size), axis=axis)

    fast, x = backend.prepare(pooled), np.random.default_rng(0).random((2, 6, 3), np.float32)
    for size, axis in [(2, 0), (3, 0), (3, 1), (2, -1)]:
        assert_close(backend, fast(x, size, axis), x.reshape(2, -1, size, 3).max(2).sum(axis))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda f, n: f(np.ones(n + 1), n), "shape of `x`"),
        (lambda f, n: f(np.ones(1), n, size=n), "value of the argument `size`"),
        (lambda f, n: f(np.ones(1), n, label=str(n)), "argument `label`"),
        (lambda f, n: (f.options.update(scale=n), f(np.ones(1), n)), "options['scale']"),
    ],
)
def test_a_function_that_keeps_being_traced_warns_once_and_says_why(call, words):
    options = {"scale": 1}

    def function(x, step, size=1, label=""):
        return x * step * options["scale"] * xpnet.array_namespace(x).ones((size, 1))

    fast = xpnet.jit(function, compile=False)
    fast.options = options
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        for n in range(40):
            call(fast, n)
    assert [(words in str(each.message), each.filename) for each in said] == [(True, __file__)]


def test_a_step_works_without_jit(backend):
    def trained(wrap):
        xpnet.seed(0)
        model, optimizer = (
            xpnet.Sequential([xpnet.Input((4,)), layers.Dense(4)]),
            xpnet.optimizers.Adam(),
        )

        def step(x, ids, t):
            xp, weights = xpnet.array_namespace(x), model.trainable_weights

            def loss():
                chances = xp.astype(ops.log_softmax(model(xp.tanh(x))), xp.float32)
                return -xp.mean(chances[xp.arange(x.shape[0]), ids]) / t

            value, gradients = xpnet.value_and_grad(loss, wrt=weights)()
            optimizer.apply(gradients, weights)
            return xp.exp(value)

        run = wrap(step)
        return [
            *(run(*map(backend.backend.asarray, each), 2) for each in batches),
            *model.get_weights(),
        ]

    batches = [batch(5), batch(7)]
    for a, b in zip(trained(lambda step: step), trained(backend.prepare), strict=True):
        np.testing.assert_allclose(backend.to_numpy(a), backend.to_numpy(b), rtol=1e-4, atol=1e-6)


def test_a_step_without_jit_may_index_numpy_arrays_with_traced_indices(backend):
    weight = xpnet.Variable(np.float32([1, 3, 2]), backend=backend.backend)

    def step(rewards):
        xp = xpnet.array_namespace(rewards)

        def loss(x):
            best = xp.argmax(x * weight.value, axis=1)
            return xp.sum(rewards[xp.arange(len(x)), best] * x[:, 0])

        return xpnet.grad(loss)(np.float32([[1, 1, 1], [4, 1, 1]]))

    for run in (step, backend.prepare(step)):
        slopes = run(np.float32([[1, 2, 3], [4, 5, 6]]))
        assert backend.to_numpy(slopes).tolist() == [[2, 0, 0], [4, 0, 0]]


def test_floats_under_grad_never_become_numpy_arrays_which_have_no_gradient():
    with pytest.raises(xpnet.errors.TraceError, match="Converting to NumPy"):
        xpnet.grad(lambda x: (x * np.asarray(x))[0])(np.float32([1, 2]))


def test_a_number_of_rows_that_a_layer_keeps_is_a_plain_int(programs):
    class Remembering(xpnet.Layer):
        def call(self, x):
            self.rows, self.shape = x.shape[0], x.shape
            return x / self.rows

    model = xpnet.Sequential([xpnet.Input((4,)), layer := Remembering(), layers.Dense(1)])
    model.compile("sgd", "mse")
    for rows in (7, 9):
        model.train_on_batch(np.ones((rows, 4), "float32"), np.ones(rows))
    assert {type(n) for n in (layer.rows, *layer.shape)} == {int}
    assert len(programs) == 1
