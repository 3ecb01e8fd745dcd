"""Grouped and transposed convolution, and pooling's options, against PyTorch."""

import numpy as np
import pytest

from numerics import assert_matches, require, run, sample
from torch_images import check_against_torch, padded
from xpnet import ops
from xpnet.errors import ShapeError


def name(value):
    return str(value).replace(" ", "")


def functional(stem, rank):
    return getattr(require("torch").nn.functional, f"{stem}{rank}d")


@pytest.mark.parametrize(
    "case",
    [
        # images, kernel size, filters, groups, strides, padding, dilation
        ((2, 9, 7, 17), (3, 3), 17, 17, (1, 1), "same", (1, 1)),
        ((2, 10, 9, 5), (3, 2), 15, 5, (2, 3), "same", (1, 2)),
        ((3, 12, 3), (4,), 3, 3, (5,), "valid", (2,)),
        ((2, 4, 5, 6), (1, 1), 6, 6, (1, 1), "valid", (1, 1)),
        ((1, 4, 5, 3, 2), (2, 3, 2), 4, 2, (1, 2, 1), "same", (1, 1, 1)),
        ((2, 8, 7, 6), (3, 3), 9, 3, (2, 1), "same", (1, 1)),
        ((2, 11, 34), (3,), 2, 2, (1,), "valid", (2,)),
    ],
    ids=name,
)
def test_grouped_convolution(backend, case):
    images, size, filters, groups, strides, padding, dilation = case

    def theirs(x, kernel):
        spans = [(n - 1) * d + 1 for n, d in zip(size, dilation, strict=True)]
        x, weight = padded(x, spans, strides, padding), kernel.movedim((-1, -2), (0, 1))
        return functional("conv", len(size))(x, weight, None, strides, 0, dilation, groups)

    def ours(x, kernel):
        return ops.conv(x, kernel, strides, padding, None, dilation, groups=groups)

    x, kernel = sample(images), sample((*size, images[-1] // groups, filters), seed=1)
    check_against_torch(backend, ours, theirs, x, kernel)
    eager = backend.to_numpy(ours(backend.asarray(x), backend.asarray(kernel)))
    assert_matches(eager, run(backend, ours, x, kernel), scale=10)


def test_groups_must_divide_the_channels():
    with pytest.raises(ShapeError, match="2 groups need"):
        ops.conv(np.ones((1, 5, 4)), np.ones((3, 2, 5)), groups=2)


def test_causal_padding_never_looks_ahead(backend):
    x, kernel = np.float32([1, 2, 3, 4]).reshape(1, 4, 1), np.float32([10, 1]).reshape(2, 1, 1)
    y = run(backend, lambda x, kernel: ops.conv(x, kernel, 1, "causal", None, 2), x, kernel)
    assert y.ravel().tolist() == [1, 2, 13, 24]


@pytest.mark.parametrize(
    "case",
    [
        # length, size, stride, padding, output padding, dilation; Keras's start and length
        (5, 3, 2, "valid", None, 1, 0, 11),
        (5, 2, 3, "valid", None, 1, 0, 15),
        (5, 3, 2, "valid", 1, 2, 0, 14),
        (5, 3, 2, "same", None, 1, 0, 10),
        (5, 4, 2, "same", None, 1, 1, 10),
        (5, 2, 3, "same", None, 1, 0, 15),
        (5, 3, 1, "same", None, 2, 2, 5),
        (5, 3, 2, "same", 0, 1, 1, 9),
        (5, 4, 2, "same", 0, 1, 2, 8),
    ],
    ids=name,
)
def test_transposed_convolution(backend, case):
    length, size, stride, padding, extra, dilation, start, stop = case

    def theirs(x, kernel):
        weight = kernel.movedim((-1, -2), (0, 1))
        full = functional("conv_transpose", 2)(x, weight, None, stride, 0, 0, 1, dilation)
        whole = require("torch").nn.functional.pad(full, (0, stride, 0, stride))
        return whole[..., start : start + stop, start : start + stop]

    def ours(x, kernel):
        return ops.conv_transpose(x, kernel, stride, padding, extra, None, dilation)

    x, kernel = sample((2, length, length, 3)), sample((size, size, 17, 3), seed=1)
    check_against_torch(backend, ours, theirs, x, kernel)


@pytest.mark.parametrize(
    "case",
    [
        # images, pool size, stride, padding, ceil_mode
        ((2, 7, 8, 5), 2, 2, 0, True),
        ((2, 3, 2), 2, 2, 1, True),
        ((2, 8, 9, 3), 3, 2, 1, False),
        ((2, 8, 10, 3), 3, 2, 1, True),
        ((1, 5, 6, 7, 2), 2, 4, 0, True),
        ((2, 2, 2, 3), 3, 3, 0, True),
    ],
    ids=name,
)
@pytest.mark.parametrize("kind", ["max", "average"])
def test_pooling_with_widths_and_ceil_mode(backend, kind, case):
    images, size, stride, padding, ceil_mode = case

    def theirs(x):
        stem, extra = (
            ("max_pool", {}) if kind == "max" else ("avg_pool", {"count_include_pad": False})
        )
        return functional(stem, len(images) - 2)(
            x, size, stride, padding, ceil_mode=ceil_mode, **extra
        )

    def ours(x):
        return getattr(ops, f"{kind}_pool")(x, size, stride, padding, ceil_mode=ceil_mode)

    check_against_torch(backend, ours, theirs, sample(images) - 3)
