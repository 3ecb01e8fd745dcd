"""Sums of many terms. Equal terms are the worst case: their rounding errors do not cancel."""

import numpy as np
import pytest

import xpnet
from numerics import run
from xpnet import layers, ops
from xpnet.graph.long_sums import DEEPEST_PRODUCT

TERM = np.float32(0.7003)
C = float(TERM)
# One running float32 total is off by 1e-4 after 10,000 such terms, and by 1e-2 after a million.
CLOSE = 1e-5


def full(*shape):
    return np.full(shape, TERM)


def slope(function, position):
    """Return the gradient of the sum of `TERM * function(...)` by one argument."""

    def gradient(xp, *arrays):
        def total(x):
            return xp.sum(function(xp, *arrays[:position], x, *arrays[position + 1 :]) * TERM)

        return xpnet.grad(total)(arrays[position])

    return gradient


def conv(xp, x, kernel):
    return ops.conv(x, kernel)


N = 200_003
CASES = {
    "all axes": (lambda xp, x: xp.sum(x), [(N,)], C * N),
    "rows": (lambda xp, x: xp.mean(x, axis=0), [(N, 3)], C),
    "cropped": (lambda xp, x: xp.mean(x[:, 1:, 1:, :], axis=(0, 1, 2)), [(2, 301, 333, 3)], C),
    "outer axes": (lambda xp, x: xp.mean(x, axis=(0, 2)), [(2, 2, 3 * N)], C),
    "cumulative": (lambda xp, x: xp.cumulative_sum(x)[-1], [(50_000,)], C * 50_000),
    "norm": (lambda xp, x: xp.linalg.vector_norm(x, axis=0), [(N, 2)], C * N**0.5),
    "dot": (lambda xp, v: xp.matmul(v, v), [(N,)], C * C * N),
    "one row": (lambda xp, a, b: xp.matmul(a, b), [(1, N), (N, 4)], C * C * N),
    "short row": (lambda xp, a, b: xp.matmul(a, b), [(1, 16_000), (16_000, 2)], C * C * 16e3),
    "given dtype": (lambda xp, x: xp.sum(x, axis=0, dtype=xp.float32), [(N, 3)], C * N),
    "tensordot": (lambda xp, a, b: xp.tensordot(a, b, axes=1), [(1, N), (N, 4)], C * C * N),
    "narrow product": (lambda xp, a, b: xp.matmul(a, b), [(4, 16_000), (16_000, 2)], C * C * 16e3),
    "wide product": (lambda xp, a, b: xp.matmul(a, b), [(7, 9_000), (9_000, 70)], C * C * 9e3),
    "pool": (lambda xp, x: ops.average_pool(x, 70), [(1, 70, 70, 3)], C),
    "deep window": (conv, [(1, 8, 8, 200), (8, 8, 200, 8)], C * C * 12_800),
    "kernel gradient": (slope(conv, 1), [(2, 300, 300, 1), (1, 1, 1, 1)], C * C * 180_000),
    "volume": (slope(conv, 1), [(1, 2, 300, 300, 1), (1, 1, 1, 1, 4)], C * C * 180_000),
    "one embedding": (
        slope(lambda xp, table: xp.take(table, xp.zeros(20_000, dtype=xp.int32), axis=0), 0),
        [(1, 4)],
        C * 20_000,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_traced_sums_keep_their_digits(backend, name):
    function, shapes, expected = CASES[name]
    arrays = [full(*shape) for shape in shapes]
    found = run(backend, lambda *x: function(xpnet.array_namespace(*x), *x), *arrays)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, CLOSE)


@pytest.mark.parametrize(
    "backend", ["numpy-interpreted", "strict", "cupy-interpreted", "torch", "jax"], indirect=True
)
@pytest.mark.parametrize("name", [*CASES][: [*CASES].index("narrow product")])
def test_sums_on_real_arrays_keep_their_digits(backend, name):
    function, shapes, expected = CASES[name]
    arrays = [backend.asarray(full(*shape)) for shape in shapes]
    found = backend.to_numpy(function(xpnet.array_namespace(*arrays), *arrays))
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, CLOSE)


def test_the_librarys_own_arguments_still_work():
    x = full(1000, 2)
    xp = xpnet.array_namespace(x)
    np.testing.assert_allclose(xp.sum(x, 0, where=np.array([True, False])), [1000 * C, 0], 1e-7)
    assert xp.sum(x, dtype=xp.float64).dtype == np.float64
    assert xp.mean(x, axis=0, out=(out := np.empty(2, "f4"))) is out
    assert xp.sum([1, 2]) == 3 and xp.sum(x > 0) == 2000
    with pytest.raises(np.exceptions.AxisError):
        xp.sum(x, axis=2)


def test_a_model_that_is_called_directly_averages_a_large_image():
    images = np.full((1, 1024, 1024, 3), 201, "uint8")
    images[0, :512, :, 2] = 1
    np.testing.assert_allclose(layers.GlobalAveragePooling2D()(images), [[201, 201, 101]], 1e-6)
    normalization = layers.BatchNormalization()
    normalization(images, training=True)
    np.testing.assert_allclose(normalization.moving_variance.numpy(), [0, 0, 1e4], 1e-5)
    np.testing.assert_allclose(layers.AveragePooling2D(70)(full(1, 70, 70, 2)), C, 1e-6)
    dense = xpnet.Sequential([layers.Flatten(), layers.Dense(4, kernel_initializer="ones")])
    np.testing.assert_allclose(dense(images), images.sum(dtype=float), 1e-6)


@pytest.mark.parametrize(
    ("left", "right"), [((3,), (5,)), ((1,), (1,)), ((2, 3), (2, 1)), ((70,), (80,))], ids=str
)
def test_each_term_of_a_deep_product_counts_once(backend, left, right):
    """Small integers make every sum exact."""
    rng, depth = np.random.default_rng(0), DEEPEST_PRODUCT + 1234
    a = rng.integers(-3, 4, (*left, depth)).astype("f4")
    b = rng.integers(-3, 4, (*right, depth)).astype("f4")
    np.testing.assert_array_equal(run(backend, lambda a, b: a @ b.mT, a, b), a @ b.mT)


@pytest.mark.parametrize(
    ("left", "right"), [((), ()), ((), (3,)), ((2, 1, 1), (3, 2)), ((2, 3), ())], ids=str
)
def test_a_deep_product_of_real_arrays_broadcasts_as_numpys_does(left, right):
    rng = np.random.default_rng(0)
    a = rng.integers(-3, 4, (*left, 2501)).astype("f4")
    b = rng.integers(-3, 4, (*right[:-1], 2501, *right[-1:])).astype("f4")
    np.testing.assert_array_equal(xpnet.array_namespace(a).matmul(a, b), a @ b, strict=True)


def test_busy_rows_of_a_large_table_get_each_value_and_keep_their_digits(backend):
    rng = np.random.default_rng(0)
    ids = np.repeat([7, 0, 19_999, 500, 501, 9], [9000, 256, 512, 255, 257, 1]).astype("i4")
    gradient = slope(lambda xp, table, ids: xp.take(table, ids, axis=0), 0)
    arrays = full(20_000, 19), rng.permutation(ids)
    found = run(backend, lambda *x: gradient(xpnet.array_namespace(*x), *x), *arrays)
    np.testing.assert_allclose(found, np.bincount(ids)[:, None] * np.full(19, C), CLOSE)


@pytest.mark.parametrize("axes", [(0,), (1, 2), (0, 2), (0, 1, 3), (0, 1, 2, 3)], ids=str)
def test_each_term_of_a_long_reduction_counts_once(backend, axes):
    x = np.random.default_rng(0).integers(-99, 100, (3, 38, 301, 19)).astype("f4")

    def reduce(x):
        xp = xpnet.array_namespace(x)
        return [function(x[:, 1:, 1:, :], axis=axes) for function in (xp.sum, xp.max)]

    for found, function in zip(run(backend, reduce, x), (np.sum, np.max), strict=True):
        np.testing.assert_array_equal(found, function(x[:, 1:, 1:], axis=axes))


@pytest.mark.parametrize(
    ("name", "dtype", "value", "count"),
    [
        ("sum", "uint16", 65_535, 40_000),
        ("sum", "int16", -32_768, 70_000),
        ("sum", "int32", 2**31 - 1, 3),
        ("sum", "uint32", 2**32 - 1, 3),
        ("cumulative_sum", "int32", 2**30, 5),
        ("prod", "uint8", 255, 7),
        ("cumulative_prod", "int8", -100, 9),
    ],
)
def test_integers_get_room_for_their_total(backend, name, dtype, value, count):
    x = np.full(count, value, dtype)
    found = run(backend, lambda x: getattr(xpnet.array_namespace(x), name)(x), x)
    assert found.ravel()[-1] == (value**count if "prod" in name else value * count)


def test_counts_past_two_billion_do_not_wrap():
    def counts(row):
        xp = xpnet.array_namespace(row)
        x = xp.broadcast_to(row, (2**21 + 1, 1024))
        return xp.all(x > 0), xp.any(x > 0), xp.count_nonzero(x), xp.sum(x)

    size = 2**31 + 1024
    found = xpnet.jit(counts, compile=True)(np.full(1024, 255, "uint8"))
    assert list(found) == [True, True, size, 255 * size]


def test_direct_calls_take_and_give_what_numpy_does():
    v = np.ones(N, "float32")
    xp = xpnet.array_namespace(v)
    assert type(xp.matmul(v, v)) is type(v @ v)
    assert xp.tensordot(v, v, axes=np.int64(1)) == N
