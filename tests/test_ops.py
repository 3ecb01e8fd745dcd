import numpy as np
import pytest

import xpnet
from numerics import assert_matches, require, run, sample
from xpnet import ops
from xpnet.errors import ShapeError
from xpnet.testing import OTHER_BACKENDS


def line(*values):
    """Return one image with one spatial axis and one channel."""
    return np.float32(values).reshape(1, -1, 1)


def gradient_of_sum(function):
    return xpnet.grad(lambda x: xpnet.array_namespace(x).sum(function(x)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_activations_and_their_gradients_match_torch(backend, dtype):
    torch = require("torch")
    pairs = [
        (ops.relu, torch.relu),
        (ops.erf, torch.erf),
        (ops.sigmoid, torch.sigmoid),
        (ops.softplus, lambda x: torch.logaddexp(x, torch.zeros_like(x))),
        (ops.softmax, lambda x: torch.softmax(x, -1)),
        (lambda x: ops.softmax(x, axis=0), lambda x: torch.softmax(x, 0)),
        (ops.log_softmax, lambda x: torch.log_softmax(x, -1)),
        (lambda x: ops.logsumexp(x, 0), lambda x: torch.logsumexp(x, 0)),
        (lambda x: ops.logsumexp(x, -1, keepdims=True), lambda x: torch.logsumexp(x, -1, True)),
    ]
    x, dy = 3 * sample((5, 17), dtype), sample((5, 17), dtype, seed=1)
    x[0, :5] = [0, 30, -30, 1000, -1000]

    def both(x, dy):
        return [(f(x), gradient_of_sum(lambda x, f=f: f(x) * dy)(x)) for f, _ in pairs]

    for number, (value, gradient) in enumerate(run(backend, both, x, dy)):
        tensor = torch.tensor(x, dtype=torch.float64, requires_grad=True)
        expected = pairs[number][1](tensor)
        (expected * torch.tensor(dy)).sum().backward()
        assert_matches(value, expected.detach().numpy().astype(dtype), number, scale=1)
        assert_matches(gradient, tensor.grad.numpy().astype(dtype), number, scale=4)


def test_tails_keep_their_relative_precision(backend):
    x = np.float32([-80, -20, -np.inf, np.inf])
    sigmoid, softplus = run(backend, lambda x: (ops.sigmoid(x), ops.softplus(x)), x)
    assert_matches(sigmoid, np.float32([np.exp(-80), np.exp(-20), 0, 1]))
    assert_matches(softplus, np.float32([np.exp(-80), np.exp(-20), 0, np.inf]))


def test_extreme_logits(backend):
    def function(large, apart, masked):
        loss = xpnet.value_and_grad(lambda x: -ops.log_softmax(x)[0])(apart)
        return ops.softmax(large), *loss, ops.softmax(masked[0]), ops.logsumexp(masked, -1)

    masked = [[0, -np.inf], [-np.inf, -np.inf], [np.inf, 1]]
    results = run(backend, function, *map(np.float32, ([800, 799, 0], [0, 40], masked)))
    expected = [[0.7310586, 0.2689414, 0], 40, [-1, 1], [1, 0], [0, -np.inf, np.inf]]
    for actual, wanted in zip(results, expected, strict=True):
        assert_matches(actual, np.float32(wanted))


# Function, input, and the output worked out by hand.
BY_HAND = {
    "extra padding goes last": (
        lambda x: ops.conv(x, np.ones((3, 1, 1), "f4"), 2, "same"),
        [1, 2, 3, 4, 5, 6],
        [6, 12, 11],
    ),
    "the kernel is not flipped": (
        lambda x: ops.conv(x, [[[1]], [[10]]], padding="same"),
        [1, 2, 3],
        [21, 32, 3],
    ),
    "padding never wins": (lambda x: ops.max_pool(x, 2, 2, "same"), [-4, -2, -7], [-2, -7]),
    "padding never counts": (lambda x: ops.average_pool(x, 2, 2, "same"), [-4, -2, -7], [-3, -7]),
    "the first maximum wins": (
        gradient_of_sum(lambda x: ops.max_pool(x, 4)),
        [5] * 4,
        [1, 0, 0, 0],
    ),
    "overlaps add": (gradient_of_sum(lambda x: ops.max_pool(x, 2, 1)), [1, 9, 2], [0, 2, 0]),
    "relu keeps NaN": (ops.relu, [-1, np.nan, 2], [0, np.nan, 2]),
    "max_pool keeps NaN": (
        lambda x: ops.max_pool(x, 2),
        [np.nan, 1, 2, np.nan, 3, 4],
        [np.nan, np.nan, 4],
    ),
    "pad": (lambda x: ops.pad(x, [(0, 0), (1, 2), (0, 0)]), [1, 2], [0, 1, 2, 0, 0]),
    "stop_gradient": (ops.stop_gradient, [1, 2], [1, 2]),
}


def test_results_worked_out_by_hand(backend):
    inputs = {name: line(*case[1]) for name, case in BY_HAND.items()}
    traced = run(backend, lambda given: {n: BY_HAND[n][0](x) for n, x in given.items()}, inputs)
    for name, (function, _, expected) in BY_HAND.items():
        assert_matches(traced[name], line(*expected), name)
        eager = function(backend.asarray(inputs[name]))
        assert_matches(backend.to_numpy(eager), line(*expected), name)


def test_one_hot(backend):
    labels = [np.int64([[2, -1], [0, 2**32]]), np.uint8([255, 43]), np.float32(1)]
    small, large, single = run(backend, lambda x: list(map(ops.one_hot, x, (3, 300, 2))), labels)
    assert_matches(small, np.float32([[[0, 0, 1], [0, 0, 0]], [[1, 0, 0], [0, 0, 0]]]))
    assert_matches(large, np.eye(300, dtype="f4")[[255, 43]])
    assert_matches(single, np.float32([0, 1]))


def everything(x, kernel):
    """Use every function of `ops`."""
    y = ops.conv(ops.pad(x, [(0, 0), (1, 0), (0, 2), (0, 0)]), kernel, (1, 2), "same") / 300
    y = ops.max_pool(ops.relu(y) + ops.erf(y), 2, padding="same")
    y = ops.average_pool(ops.sigmoid(y) * ops.softplus(y), 3, 1, "same")
    y = ops.softmax(y) + ops.log_softmax(y, axis=1) * ops.stop_gradient(y)
    return ops.logsumexp(y + ops.one_hot(x[:, :1, :1, 0] % 5, 5), -1)


def check_eager_and_traced_agree_with_numpy(backend):
    x, kernel = sample((2, 6, 7, 3), "uint8"), sample((3, 2, 3, 5))
    expected = everything(x, kernel)
    eager = everything(backend.asarray(x), backend.asarray(kernel))
    assert backend.backend.owns(eager)
    assert_matches(backend.to_numpy(eager), expected, scale=4)
    both = xpnet.value_and_grad(lambda k, x: xpnet.array_namespace(x).sum(everything(x, k)))
    value, gradient = run(backend, both, kernel, x)
    assert_matches(value, expected.sum(), scale=40)
    assert_matches(gradient, both(kernel, x)[1], scale=4)


def test_eager_and_traced_agree(backend):
    check_eager_and_traced_agree_with_numpy(backend)


@pytest.mark.parametrize("backend", OTHER_BACKENDS, indirect=True)
def test_eager_and_traced_agree_on_other_libraries(backend):
    check_eager_and_traced_agree_with_numpy(backend)


def test_lists_and_numbers_are_float32():
    assert_matches(ops.softmax([0, 0]), np.float32([0.5, 0.5]))
    assert_matches(ops.relu(-2.0), np.float32(0))
    assert_matches(ops.one_hot([1], 2), np.float32([[0, 1]]))


@pytest.mark.parametrize("prepare", [lambda f: f, xpnet.jit], ids=["eager", "traced"])
@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda x: ops.conv(x, sample((4, 4, 2, 1))), ShapeError, "4x4 window.*3x3 input"),
        (lambda x: ops.conv(x, sample((2, 2, 2, 1)), dilation_rate=3), ShapeError, "4x4 window"),
        (lambda x: ops.max_pool(x, 4), ShapeError, "4x4 window.*3x3 input"),
        (lambda x: ops.average_pool(x, (1, 4)), ShapeError, "1x4 window.*3x3 input"),
        (lambda x: ops.conv(x, sample((2, 2, 3, 1))), ShapeError, r"\(2, 2, 3, 1\) does not fit"),
        (lambda x: ops.max_pool(x[0, 0], 2), ShapeError, r"not \(3, 2\)"),
        (lambda x: ops.max_pool(x, 2, padding="full"), ValueError, "'full'"),
        (lambda x: ops.max_pool(x, 2, strides=0), ValueError, "strides must be"),
        (lambda x: ops.max_pool(x, (2, 2, 2)), ValueError, "size must be"),
        (lambda x: ops.max_pool(x, 1.5), ValueError, "size must be"),
        (lambda x: ops.pad(x, [(1, 1)] * 2), ShapeError, "4 .before, after. pairs"),
        (lambda x: ops.pad(x, -1), ShapeError, "pairs"),
        (ops.logsumexp, ShapeError, r"logsumexp\(x, axis=-1\).*logsumexp\(x, axis=None\)"),
        (lambda x: ops.conv(x, x, 1, "same", 2), ValueError, "data_format=2.*dilation_rate="),
        (lambda x: ops.max_pool(x, 2, data_format="channels_first"), ValueError, "come last"),
        (lambda x: ops.pad(x, [(0, -1)] * 4), ShapeError, "non-negative"),
        (lambda x: ops.one_hot(x, 0), ValueError, "classes must be"),
    ],
)
def test_mistakes_are_explained(prepare, mistake, error, message):
    with pytest.raises(error, match=message):
        prepare(mistake)(sample((1, 3, 3, 2)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_erf_reaches_one_exactly(backend, dtype):
    assert run(backend, ops.erf, np.array([-1e30, -7, 7, np.inf], dtype)).tolist() == [-1, -1, 1, 1]


def test_batch_mean_in_one_process_is_the_mean():
    x = np.random.default_rng(0).normal(size=(5, 3, 2)).astype(np.float32)
    np.testing.assert_allclose(ops.batch_mean(x, (0, -1)), x.mean(axis=(0, 2)), rtol=1e-6)
    assert ops.batch_size(x) == 5
    with pytest.raises(ValueError, match="axis 0"):
        ops.batch_mean(x, 1)


def test_the_batch_size_serves_as_a_length_in_any_form(backend):
    class Token(xpnet.Layer):
        def build(self, input_shape):
            self.token = self.add_weight((1, 1, 2), "ones")

        def call(self, x):
            rows = ops.shape(x)[0]
            repeats = ops.concatenate([ops.expand_dims(rows, -1), ops.convert_to_tensor([1, 1])])
            tokens = ops.tile(self.token, repeats) + ops.ones((rows, 1, 2)) + ops.arange(2.0)
            return ops.concatenate([tokens, x + ops.cast(np.eye(1), "float32")], axis=1)

    model = xpnet.Sequential([xpnet.Input((1, 2)), Token()], backend=backend.backend)
    model.compile("sgd", "mse", jit=backend.jit)
    for rows in 3, 7, 9:
        x = np.zeros((rows, 1, 2), "float32")
        for call in model, model.predict, backend.prepare(model):
            assert backend.to_numpy(call(x)).tolist() == [[[2, 3], [1, 1]]] * rows


def test_lists_may_hold_arrays_variables_and_numbers(backend):
    weight = xpnet.Variable(3.0, backend=backend.backend)

    def function(x):
        return ops.sum([[x, 1], [weight, x * x]], axis=0), ops.maximum(weight, [1, 5])

    for call in function, backend.prepare(function):
        found = map(backend.to_numpy, call(backend.float32(2)))
        assert [(y.tolist(), y.dtype) for y in found] == [([5, 5], "f4"), ([3, 5], "f4")]


def test_bytes_do_not_wrap_around():
    pixels = np.broadcast_to(np.uint8(255), (9_000_000,))
    assert ops.sum(pixels) == 255 * 9_000_000
    assert ops.cumsum(pixels[:2]).tolist() == [255, 510]
    assert not ops.equal(pixels[0], -1)
    assert ops.saturate_cast([3e9, -3e9], "int32").tolist() == [2**31 - 128, -(2**31)]


def test_only_the_chosen_branch_has_any_effect(backend):
    roots = xpnet.Variable(0, backend=backend.backend)

    def function(x):
        def root():
            roots.assign_add(1)
            return ops.cond(x > 9, lambda: ops.log(x - 9), lambda: ops.sqrt(x))

        return ops.cond(x > 0, root, lambda: -3 * x)

    run = backend.prepare(xpnet.value_and_grad(function))
    found = [[float(y) for y in run(backend.float32(x))] for x in (4, -4, 10)]
    assert found == [[2, 0.25], [12, -3], [0, 1]]
    assert roots.numpy() == 2
    with pytest.raises(xpnet.errors.TraceError, match="same shapes"):
        xpnet.jit(lambda x: ops.cond(x > 0, lambda: x, lambda: x[None]))(1.0)


def test_a_vectorized_map_is_recorded_once(backend):
    calls, x = [], sample((40, 3))

    def outer(row):
        calls.append(row)
        return {"outer": ops.outer(row[0], row[1])}

    found = backend.prepare(lambda x: ops.vectorized_map(outer, (x, -x)))(backend.float32(x))
    assert_matches(backend.to_numpy(found["outer"]), -x[:, :, None] * x[:, None, :])
    assert len(calls) < 10


@pytest.mark.parametrize(("dtype", "error"), [("float32", 2e-5), ("float64", 1e-11)])
def test_special_functions_are_accurate_in_the_tails(dtype, error):
    special, near_one = require("scipy.special"), 1 - np.logspace(-7, 0, 50)
    for ours, theirs, points in [
        (ops.erfc, special.erfc, np.linspace(-4, 9, 200)),
        (ops.erfinv, special.erfinv, [*near_one, *-near_one, 1e-20, 1, -1, 2]),
        (ops.lgamma, special.gammaln, [1e-6, 0.3, 4, 7.9, 8, 1e6, -0.5, -7.3, -2, 0]),
    ]:
        x = np.array(points, dtype)
        np.testing.assert_allclose(ours(x), theirs(x.astype(float)), rtol=error)


@pytest.mark.parametrize("method", ["nearest", "bilinear", "bicubic", "lanczos3", "lanczos5"])
def test_resizing_matches_jax(method):
    jax, x = require("jax"), (sample((7, 12, 2)) * 40 + 128).astype("uint8")
    for antialias in False, True:
        expected = np.asarray(jax.image.resize(x, (11, 5, 2), method, antialias))
        found = ops.image.resize(x, (11, 5), method, antialias)
        assert found.dtype == expected.dtype
        np.testing.assert_allclose(found, expected, atol=1e-3)


def test_a_tilted_image_is_read_where_the_formula_says():
    columns = np.broadcast_to(np.arange(5, dtype="float32")[:, None], (2, 5, 1))
    found = ops.image.affine_transform(columns, [1, 0, 0, 0, 1, 0, 0.25, 0])
    np.testing.assert_allclose(found[0, :, 0], [x / (0.25 * x + 1) for x in range(5)], rtol=1e-6)


def test_a_block_may_start_at_a_traced_place_and_take_the_rest(backend):
    run = backend.prepare(lambda x, at: ops.slice(x, (at, 1), (1, -1)))
    x = backend.float32([[1, 2, 3], [4, 5, 6]])
    for start in 1, -1, 5:
        assert backend.to_numpy(run(x, backend.backend.asarray(start))).tolist() == [[5, 6]]


def test_a_name_that_is_left_out_says_so():
    for name, advice in ("while_loop", "ops.scan"), ("imag", "complex"), ("sofmax", "'softmax'"):
        with pytest.raises(AttributeError, match=f"has no attribute '{name}'.*{advice}"):
            getattr(ops, name)


def test_a_new_epsilon_reaches_compiled_code():
    run = xpnet.jit(lambda x: ops.normalize(x))
    assert run(np.float32([0.25])) == 1
    try:
        xpnet.backend.set_epsilon(0.5)
        assert run(np.float32([0.25])) == 0.5
    finally:
        xpnet.backend.set_epsilon(1e-7)


def test_settings_that_xpnet_lacks_are_refused():
    with pytest.raises(ValueError, match="float32, not 'float16'"):
        xpnet.backend.set_floatx("float16")
    with pytest.raises(ValueError, match="always come last"):
        xpnet.backend.set_image_data_format("channels_first")


def test_masks_are_multiplied_and_added_as_in_numpy(backend):
    run = backend.prepare(lambda x: ((x > 0) * (x < 2), (x < 1) + (x < 2)))
    found = [backend.to_numpy(y).tolist() for y in run(backend.float32([0, 1, 2]))]
    assert found == [[False, True, False], [True, True, False]]


def test_arguments_that_are_no_arrays_or_shapes_are_explained():
    with pytest.raises(TypeError, match="x must be an array, not None"):
        ops.sum(None)
    with pytest.raises(TypeError, match="write -1 for the batch"):
        ops.reshape(x := xpnet.Input((2, 2)), (ops.shape(x)[0], 4))
    with pytest.raises(xpnet.errors.TraceError, match="a count would depend on the values"):
        xpnet.jit(ops.bincount)(np.int32([1, 2]))


def test_only_the_chosen_branch_adds_a_loss():
    class Choosy(xpnet.Layer):
        def call(self, x):
            self.add_loss(1.0)
            ops.cond(x[0] > 0, lambda: self.add_loss(10 * x[0]), lambda: self.add_loss(100.0))
            return x

    layer = Choosy()
    total = xpnet.jit(lambda x: (layer(x), sum(layer.losses))[1])
    assert [total(np.float32([x])) for x in (2, -2)] == [21, 101]


def test_a_row_of_a_vectorized_map_cannot_assign():
    total = xpnet.Variable(0.0)
    with pytest.raises(xpnet.errors.TraceError, match=r"use ops\.map"):
        xpnet.jit(lambda x: ops.vectorized_map(total.assign_add, x))(np.float32([1, 2]))
    assert xpnet.jit(lambda x: ops.map(total.assign_add, x))(np.float32([1, 2])).tolist() == [1, 3]


def test_tracebacks_can_keep_our_frames(monkeypatch):
    monkeypatch.setenv("XPNET_TRACEBACK", "")
    for switch, kept in [
        (xpnet.config.disable_traceback_filtering, True),
        (xpnet.config.enable_traceback_filtering, False),
    ]:
        switch()
        with pytest.raises(ShapeError) as caught:
            ops.split([1, 2, 3], 2)
        assert any(entry.name == "split" for entry in caught.traceback) == kept


def test_a_score_of_nan_is_not_among_the_top():
    scores = [[np.nan, np.nan, np.nan], [1.0, 2.0, 0.0]]
    assert ops.in_top_k([0, 0], scores, 2).tolist() == [False, True]


def test_boolean_weights_are_counted():
    assert ops.bincount([0, 0, 1], np.array([True, True, False])).tolist() == [2, 0]


def test_padding_may_be_in_capitals():
    sums = ops.conv(np.ones((1, 3, 1)), np.ones((2, 1, 1)), padding="SAME")
    assert sums.ravel().tolist() == [2, 2, 1]


@pytest.mark.parametrize(("name", "args"), [("tril", ()), ("triu", (1,)), ("roll", ((1, 3), 0))])
def test_a_traced_vector_is_rearranged_as_by_numpy(name, args):
    x = np.arange(1.0, 6.0)
    found = xpnet.jit(lambda x: getattr(ops, name)(x, *args))(x)
    np.testing.assert_array_equal(found, getattr(np, name)(x, *args))
