"""Convolution and pooling, with their gradients, against PyTorch."""

import math
import tracemalloc

import numpy as np
import pytest

import xpnet
from numerics import assert_matches, require, run, sample
from torch_images import check_against_torch, padded, with_gradients
from xpnet import ops
from xpnet.graph import sliding

CONVOLUTIONS = [
    # images, kernel size, filters, strides, padding, dilation
    ((2, 17, 3), (3,), 5, (1,), "valid", (1,)),
    ((3, 11, 1), (4,), 1, (3,), "same", (1,)),
    ((1, 19, 9), (3,), 17, (2,), "same", (3,)),
    ((1, 1, 1, 1), (1, 1), 1, (1, 1), "valid", (1, 1)),
    ((3, 9, 7, 1), (3, 3), 8, (1, 1), "valid", (1, 1)),
    ((2, 7, 9, 3), (3, 3), 33, (1, 1), "same", (1, 1)),
    ((2, 8, 5, 17), (2, 4), 3, (1, 1), "same", (1, 1)),
    ((2, 11, 10, 5), (3, 2), 9, (2, 3), "valid", (1, 1)),
    ((2, 10, 9, 5), (5, 3), 65, (2, 2), "same", (1, 1)),
    ((2, 9, 11, 2), (3, 2), 7, (1, 1), "valid", (2, 3)),
    ((2, 9, 8, 3), (2, 3), 4, (2, 3), "same", (2, 2)),
    ((5, 6, 7, 33), (1, 1), 17, (1, 1), "valid", (1, 1)),
    ((2, 7, 8, 4), (1, 1), 5, (3, 2), "same", (1, 1)),
    ((2, 2, 3, 3), (5, 7), 2, (1, 1), "same", (1, 1)),
    ((3, 4, 5, 6), (4, 5), 7, (1, 1), "valid", (1, 1)),
    ((2, 8, 8, 32), (3, 3), 64, (1, 1), "same", (1, 1)),
    ((13, 19, 17, 35), (3, 3), 67, (1, 1), "same", (1, 1)),
    ((2, 5, 4, 6, 3), (2, 3, 2), 5, (1, 1, 1), "valid", (1, 1, 1)),
    ((1, 5, 7, 6, 1), (3, 2, 3), 9, (2, 1, 3), "same", (1, 2, 1)),
]


@pytest.mark.parametrize(
    ("dtype", "case"),
    [("float32", case) for case in CONVOLUTIONS] + [("float64", c) for c in CONVOLUTIONS[2::3]],
    ids=lambda value: str(value).replace(" ", ""),
)
def test_convolution(backend, dtype, case):
    images, size, filters, strides, padding, dilation = case

    def theirs(x, kernel):
        spans = [(n - 1) * d + 1 for n, d in zip(size, dilation, strict=True)]
        conv = getattr(require("torch").nn.functional, f"conv{len(size)}d")
        weight = kernel.movedim((-1, -2), (0, 1))
        return conv(padded(x, spans, strides, padding), weight, None, strides, 0, dilation)

    def ours(x, kernel):
        return ops.conv(x, kernel, strides, padding, None, dilation)

    kernel = sample((*size, images[-1], filters), dtype, seed=1)
    check_against_torch(backend, ours, theirs, sample(images, dtype), kernel)


POOLS = [
    # images, pool size, strides, padding, dtype
    ((2, 17, 3), (2,), (2,), "valid", "float32"),
    ((3, 10, 1), (4,), (3,), "same", "float64"),
    ((2, 8, 6, 16), (2, 2), (2, 2), "valid", "float32"),
    ((3, 11, 9, 33), (2, 2), (2, 2), "valid", "float32"),
    ((2, 7, 9, 5), (2, 2), (2, 2), "same", "float32"),
    ((2, 7, 8, 17), (3, 3), (1, 2), "same", "float32"),
    ((2, 9, 7, 9), (3, 2), (2, 1), "valid", "float64"),
    ((2, 9, 10, 2), (2, 1), (4, 3), "valid", "float32"),
    ((1, 2, 3, 3), (5, 4), (1, 1), "same", "float32"),
    ((2, 3, 3, 2), (1, 1), (1, 1), "valid", "float32"),
    ((1, 18, 17, 2), (17, 16), (1, 1), "valid", "float32"),  # Too many taps to number in a byte.
    ((2, 5, 4, 7, 3), (2, 2, 3), (2, 1, 2), "same", "float32"),
]


@pytest.mark.parametrize("case", POOLS, ids=lambda value: str(value).replace(" ", ""))
@pytest.mark.parametrize("kind", ["max", "average"])
def test_pooling(backend, kind, case):
    images, size, strides, padding, dtype = case

    def theirs(x):
        name = f"{'max' if kind == 'max' else 'avg'}_pool{len(size)}d"
        pool = getattr(require("torch").nn.functional, name)
        if kind == "max":
            return pool(padded(x, size, strides, padding, -math.inf), size, strides)
        total, count = (padded(y, size, strides, padding) for y in (x, x.new_ones(x.shape)))
        return pool(total, size, strides) / pool(count, size, strides)

    def ours(x):
        return getattr(ops, f"{kind}_pool")(x, size, strides, padding)

    # Rounding makes ties, and negative values would lose to padding with zeros.
    check_against_torch(backend, ours, theirs, np.round(2 * sample(images, dtype)) - 3)


def test_max_pool_sends_the_gradient_to_the_first_nan_and_never_to_padding(backend):
    x = np.array([-np.inf, -np.inf, 1, np.nan, np.nan, 5, np.inf], "f4").reshape(1, 7, 1)
    dy = np.array([1, 2, 4, 8], "f4").reshape(1, 4, 1)
    y, dx = run(backend, with_gradients(lambda x: ops.max_pool(x, 3, 2, "same")), [x], dy)
    np.testing.assert_array_equal(y.ravel(), [-np.inf, np.nan, np.nan, np.inf])
    np.testing.assert_array_equal(dx.ravel(), [1, 0, 0, 6, 0, 0, 8])


def test_an_infinite_gradient_reaches_only_the_maximum(backend):
    x, dy = np.array([[[1], [2]]], "f4"), np.array([[[np.inf]]], "f4")
    _, dx = run(backend, with_gradients(lambda x: ops.max_pool(x, 2)), [x], dy)
    assert dx.ravel().tolist() == [0, np.inf]


def test_nan_spreads_through_a_convolution_only_as_far_as_the_kernel(backend):
    x = sample((2, 6, 7, 3))
    x[1, 0, 6, 2] = np.nan
    y = run(backend, lambda x, k: ops.conv(x, k, padding="same"), x, sample((3, 3, 3, 5)))
    expected = np.zeros(y.shape, bool)
    expected[1, :2, 5:] = True
    assert_matches(np.isnan(y), expected)


def test_an_empty_batch(backend):
    def network(x, kernel):
        return ops.average_pool(ops.max_pool(ops.conv(x, kernel, padding="same"), 2), 2)

    operands = [sample((0, 4, 4, 3)), sample((3, 3, 3, 2))]
    y, dx, dkernel = run(backend, with_gradients(network), operands, sample((0, 1, 1, 2)))
    assert (y.shape, dx.shape) == ((0, 1, 1, 2), (0, 4, 4, 3))
    assert_matches(dkernel, np.zeros_like(operands[1]))


def test_the_interpreter_never_holds_all_of_a_batchs_patches(monkeypatch):
    monkeypatch.setitem(sliding._BLOCK, "numpy", 2**14)
    x, kernel = sample((64, 16, 16, 4)), sample((7, 7, 4, 4))
    step = xpnet.jit(with_gradients(lambda x, k: ops.conv(x, k, padding="same")), compile=False)
    tracemalloc.start()
    step([x, kernel], x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 49 * x.nbytes / 4
