"""Comparing functions of channels-last images, and their gradients, with PyTorch."""

import math

import xpnet
from numerics import assert_matches, magnitude, require, run, sample


def with_gradients(function):
    def record(operands, dy):
        def loss(operands):
            y = function(*operands)
            return xpnet.array_namespace(y).sum(y * dy), y

        gradients, y = xpnet.grad(loss, has_aux=True)(operands)
        return [y, *gradients]

    return record


def check_against_torch(backend, ours, theirs, *operands):
    torch = require("torch")
    tensors = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in operands]
    y = theirs(tensors[0].movedim(-1, 1), *tensors[1:]).movedim(1, -1)
    dy = sample(tuple(y.shape), operands[0].dtype, seed=2)
    expected = [y.detach(), *torch.autograd.grad(y, tensors, torch.tensor(dy).double())]
    results = run(backend, with_gradients(ours), operands, dy)
    for name, actual, wanted in zip(["y", "dx", "dkernel"], results, expected, strict=False):
        wanted = wanted.numpy().astype(dy.dtype)
        assert_matches(actual, wanted, name, slack=2, scale=magnitude(wanted))


def padded(x, spans, strides, padding, fill=0.0):
    """Pad a channels-first tensor as ONNX's SAME_UPPER does."""
    widths = []
    for length, span, stride in zip(x.shape[2:], spans, strides, strict=True):
        total = max((math.ceil(length / stride) - 1) * stride + span - length, 0)
        widths = [total // 2, total - total // 2, *widths]
    return require("torch").nn.functional.pad(x, widths, value=fill) if padding == "same" else x
